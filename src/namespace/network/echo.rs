//! Finds the largest ping that a peer answers. It blocks, and works in the calling thread's namespace.
//!
//! The kernel forbids fragmenting until a router tells it of a smaller MTU. So only a silent limit shows here, which
//! is also the only kind that stalls a tunnel.

use std::{
    io::{self, Read},
    net::{IpAddr, SocketAddr},
    time::{Duration, Instant},
};

use etherparse::{IcmpEchoHeader, Icmpv4Header, Icmpv4Type, Icmpv6Header, Icmpv6Type, Ipv4HeaderSlice};
use socket2::{Domain, Protocol, Socket, Type};

const SMALLEST: u32 = 68;
const FIRST_TIMEOUT: Duration = Duration::from_millis(500);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(80);
const TRIES: u32 = 3;

/// Sizes are those of whole IP packets. Returns `None` if the peer answers no ping at all.
pub fn largest_answered(peer: IpAddr, at_most: u32) -> io::Result<Option<u32>> {
    let (domain, protocol) =
        if peer.is_ipv4() { (Domain::IPV4, Protocol::ICMPV4) } else { (Domain::IPV6, Protocol::ICMPV6) };
    let pinger =
        Pinger { socket: Socket::new(domain, Type::RAW, Some(protocol))?, peer, id: fastrand::u16(..) };
    pinger.socket.connect(&SocketAddr::new(peer, 0).into())?;
    let Some(round_trip) = pinger.ping(SMALLEST, FIRST_TIMEOUT) else { return Ok(None) };
    let timeout = (3 * round_trip).max(SHORTEST_TIMEOUT);
    let (mut passes, mut fails, mut next) = (SMALLEST, at_most + 1, at_most);
    while passes + 1 < fails {
        match pinger.ping(next, timeout) {
            Some(_) => passes = next,
            None => fails = next,
        }
        next = passes.midpoint(fails);
    }
    Ok(Some(passes))
}

struct Pinger {
    socket: Socket,
    peer: IpAddr,
    id: u16,
}

impl Pinger {
    /// Returns the round trip's time. An error of the socket comes from ICMP, and counts as a lost ping.
    fn ping(&self, size: u32, timeout: Duration) -> Option<Duration> {
        let echo = IcmpEchoHeader { id: self.id, seq: size as u16 };
        let request = if self.peer.is_ipv4() {
            let payload = vec![0; size as usize - 28];
            [&Icmpv4Header::with_checksum(Icmpv4Type::EchoRequest(echo), &payload).to_bytes()[..], &payload]
                .concat()
        } else {
            // For IPv6 the kernel fills in the checksum.
            [&Icmpv6Header::new(Icmpv6Type::EchoRequest(echo)).to_bytes()[..], &vec![0; size as usize - 48]]
                .concat()
        };
        (0..TRIES).find_map(|_| {
            let (sent, mut packet) = (Instant::now(), [0; 128]);
            self.socket.send(&request).ok()?;
            loop {
                let left = timeout.checked_sub(sent.elapsed()).filter(|left| left.as_micros() > 0)?;
                self.socket.set_read_timeout(Some(left)).ok()?;
                let length = (&self.socket).read(&mut packet).ok()?;
                if self.is_reply(&packet[..length], echo) {
                    return Some(sent.elapsed());
                }
            }
        })
    }

    /// Only IPv4's raw sockets deliver the IP header.
    fn is_reply(&self, packet: &[u8], echo: IcmpEchoHeader) -> bool {
        if self.peer.is_ipv6() {
            return Icmpv6Header::from_slice(packet)
                .is_ok_and(|(icmp, _)| icmp.icmp_type == Icmpv6Type::EchoReply(echo));
        }
        let icmp = Ipv4HeaderSlice::from_slice(packet).map_or(&[][..], |ip| &packet[ip.slice().len()..]);
        Icmpv4Header::from_slice(icmp).is_ok_and(|(icmp, _)| icmp.icmp_type == Icmpv4Type::EchoReply(echo))
    }
}
