//! `capture`: one peer's IKE and ESP, as a pcap file.

use std::{io::Write, net::IpAddr, time::SystemTime};

use anyhow::{Context, Result};
use etherparse::{IpNumber, LaxNetSlice, LaxSlicedPacket, TransportSlice};
use pcap_file::pcap::{PcapHeader, PcapPacket, PcapWriter};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use super::{
    chassis::{Chassis, open_namespace},
    grammar::CaptureOptions,
    output::{self, remark},
};
use crate::model::is_any_peer;

const IKE_PORTS: [u16; 2] = [500, 4500];
/// This holds a merged packet of the greatest size, with its Ethernet header.
const FRAME: usize = 66_000;
const FILE_HEADER: u64 = 24;
const RECORD_HEADER: u64 = 16;

/// Whose packets are wanted.
enum Peer {
    At(IpAddr),
    /// A peer that has no fixed address, and no SA yet, may be anyone but the router's other peers.
    NoneOf(Vec<IpAddr>),
}

impl Peer {
    /// The kernel also shows a packet on the port once it has decrypted it, and no such packet is wanted.
    fn wants(&self, frame: &[u8]) -> bool {
        let Ok(LaxSlicedPacket { net: Some(net), transport, .. }) = LaxSlicedPacket::from_ethernet(frame)
        else {
            return false;
        };
        let (ends, payload): ([IpAddr; 2], _) = match &net {
            LaxNetSlice::Ipv4(ip) => {
                ([ip.header().source_addr().into(), ip.header().destination_addr().into()], ip.payload())
            }
            LaxNetSlice::Ipv6(ip) => {
                ([ip.header().source_addr().into(), ip.header().destination_addr().into()], ip.payload())
            }
            _ => return false,
        };
        let is_ah = match &net {
            LaxNetSlice::Ipv4(ip) => ip.header().protocol() == IpNumber::AUTHENTICATION_HEADER,
            LaxNetSlice::Ipv6(ip) => ip.header().next_header() == IpNumber::AUTHENTICATION_HEADER,
            _ => false,
        };
        let is_ipsec = is_ah
            || match transport {
                Some(TransportSlice::Udp(udp)) => {
                    [udp.source_port(), udp.destination_port()].iter().any(|port| IKE_PORTS.contains(port))
                }
                // A fragment has no port to go by, so it is taken only from a known address.
                _ if payload.fragmented && payload.ip_number == IpNumber::UDP => matches!(self, Self::At(_)),
                _ => payload.ip_number == IpNumber::ENCAPSULATING_SECURITY_PAYLOAD,
            };
        is_ipsec
            && match self {
                Self::At(peer) => ends.contains(peer),
                Self::NoneOf(others) => !ends.iter().any(|end| others.contains(end)),
            }
    }
}

pub async fn capture(chassis: &Chassis<'_>, options: &CaptureOptions) -> Result<String> {
    let overview = chassis.overview().await?;
    let target = chassis.find(&overview, &options.target.connection).await?;
    let address_of = |id| overview.details_of(id)?.known_peer();
    let peer =
        match address_of(target.id).context("the connection's peer has no address; `status` says why")? {
            address if is_any_peer(address) => {
                let siblings = overview.connections().filter(|(router, _)| router.id == target.router);
                Peer::NoneOf(siblings.filter_map(|(_, connection)| address_of(connection.id)).collect())
            }
            address => Peer::At(address),
        };
    let tap = open_namespace(target.router)?.tap().await?;
    let unwritable = || format!("cannot write {}", options.output.display());
    let header = PcapHeader { snaplen: FRAME as u32, ..PcapHeader::default() };
    let mut file =
        PcapWriter::with_header(output::create(&options.output)?, header).with_context(unwritable)?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    remark(&format!("Capturing for {:?}, or until {} MiB or Ctrl-C.", options.duration, options.max_size));

    let (mut frame, mut packets, mut size) = (vec![0; FRAME], 0u64, FILE_HEADER);
    let mut time_is_up = std::pin::pin!(sleep(options.duration));
    let ending = loop {
        let length = tokio::select! {
            biased;
            () = &mut time_is_up => break "the time is up".into(),
            _ = interrupt.recv() => break "it was interrupted".into(),
            _ = terminate.recv() => break "it was interrupted".into(),
            received = tap.recv(&mut frame) => match received {
                Ok(length) => length,
                Err(error) => break format!("the port has gone: {error}"),
            },
        };
        if !peer.wants(&frame[..length]) {
            continue;
        }
        size += RECORD_HEADER + length as u64;
        if size > u64::from(options.max_size) << 20 {
            break "the file is full".into();
        }
        file.write_packet(&PcapPacket::new(
            SystemTime::UNIX_EPOCH.elapsed()?,
            length as u32,
            &frame[..length],
        )?)
        .with_context(unwritable)?;
        packets += 1;
    };
    file.into_inner().flush().with_context(unwritable)?;
    remark(&format!("Packets captured: {packets}. The capture ended because {ending}."));
    Ok(String::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A frame from 198.18.0.`host`, whose payload begins with these two ports.
    fn frame(host: u8, protocol: u8, ports: [u16; 2], is_fragment: bool) -> Vec<u8> {
        let ip = [
            0x45,
            0,
            0,
            44,
            0,
            0,
            0,
            is_fragment.into(),
            64,
            protocol,
            0,
            0,
            198,
            18,
            0,
            host,
            198,
            18,
            1,
            1,
        ];
        [&[0; 12][..], &[8, 0], &ip, &ports[0].to_be_bytes(), &ports[1].to_be_bytes(), &[0, 24], &[0; 18]]
            .concat()
    }

    #[test]
    fn only_that_peers_ike_esp_and_ah_are_taken() {
        let address = |host| IpAddr::from([198, 18, 0, host]);
        let table = [
            (frame(1, 17, [500, 500], false), [true, true]),
            (frame(1, 17, [31_000, 4500], false), [true, true]),
            (frame(1, 50, [0, 0], false), [true, true]),
            (frame(1, 51, [4, 0], false), [true, true]),
            (frame(1, 17, [0, 0], true), [true, false]),
            (frame(1, 17, [53, 53], false), [false, false]),
            (frame(1, 6, [500, 500], false), [false, false]),
            (frame(2, 50, [0, 0], false), [false, false]),
            (vec![0; 9], [false, false]),
        ];
        for (row, (frame, expected)) in table.iter().enumerate() {
            let peers = [Peer::At(address(1)), Peer::NoneOf(vec![address(2)])];
            assert_eq!(&peers.map(|peer| peer.wants(frame)), expected, "row {row}");
        }
    }
}
