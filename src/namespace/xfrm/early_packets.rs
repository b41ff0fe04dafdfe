//! Holds the packets that arrive for an SA which the daemon is still installing.
//!
//! An IKEv2 peer sends through a new SA as soon as it has answered, and the kernel drops what comes before the daemon
//! has read that answer. Beside an inherited SA that would be the only loss. So for a while the first packets of each
//! new SPI pass through the agent, and wait there if the kernel has only reserved their SPI.

use std::{
    collections::BTreeMap,
    io,
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use netlink_packet_xfrm::{IPPROTO_ESP, IPPROTO_UDP};
use tokio::time::timeout;

use super::{MARKS, socket::Xfrm};
use crate::namespace::{
    Namespace, nft,
    packet_queue::{Packet, PacketQueue},
};

/// The firewall lets an SPI pass once a packet of it has returned with this mark.
const INSTALLED: u32 = MARKS | 2;
pub const REMOVAL: &str = "table inet neutron_vpn_early\ndelete table inet neutron_vpn_early\n";
/// The attempts that follow a daemon's start are made within this time, unless they have failed.
const DURATION: Duration = Duration::from_secs(30);
/// This is long enough for the daemon to ask again twice, if the peer's answer is lost.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(2);

/// With `bypass`, the rules do nothing once the agent has gone.
///
/// An earlier daemon's table is flushed and not deleted, because the kernel drops what is queued when a hook goes.
fn rules(installed: &[u32]) -> String {
    let add = |spi| format!("add element inet neutron_vpn_early installed {{ {spi} }}\n");
    let known: String = installed.iter().map(add).collect();
    format!(
        r#"table inet neutron_vpn_early
flush table inet neutron_vpn_early
table inet neutron_vpn_early {{
    set installed {{
        typeof esp spi; flags dynamic; size 65535;
    }}
    chain hold {{
        type filter hook input priority filter + 10; policy accept;
        esp spi != @installed queue num 0 bypass
        udp dport 4500 @th,64,32 != 0 @th,64,32 != @installed queue num 0 bypass
    }}
    chain learn {{
        type filter hook input priority filter + 11; policy accept;
        meta mark {INSTALLED} meta l4proto esp add @installed {{ esp spi }}
        meta mark {INSTALLED} meta l4proto udp add @installed {{ @th,64,32 }}
        meta mark {INSTALLED} meta mark set 0
    }}
}}
{known}"#
    )
}

impl Namespace {
    /// Returns once packets are queued. The future that it gives serves the queue, and ends by itself.
    pub(crate) async fn hold_early_packets(&self) -> Result<impl Future<Output = Result<()>> + use<>> {
        let open = || {
            let xfrm = Xfrm::open()?;
            let installed = xfrm.sas()?.into_iter().filter(|sa| !sa.algorithms.is_empty());
            let installed: Vec<_> = installed.map(|sa| sa.info.id.spi).collect();
            Ok((PacketQueue::open(0)?, xfrm, installed))
        };
        let (queue, xfrm, installed) = self.run(open).await.context("cannot open a packet queue")?;
        let program = nft::find()?;
        nft::load(&program, self, &rules(&installed)).await?;
        let namespace = self.clone();
        Ok(async move {
            let served = serve(queue, &xfrm).await;
            nft::load(&program, &namespace, REMOVAL).await?;
            Ok(served?)
        })
    }
}

async fn serve(queue: PacketQueue, xfrm: &Xfrm) -> io::Result<()> {
    let (end, mut held) = (Instant::now() + DURATION, Vec::<(Packet, Instant)>::new());
    while Instant::now() < end || !held.is_empty() {
        let pause = if held.is_empty() { end.saturating_duration_since(Instant::now()) } else { POLL };
        let backlog = held.len();
        if let Ok(packets) = timeout(pause, queue.receive()).await {
            held.extend(packets?.into_iter().map(|packet| (packet, Instant::now())));
        }
        let may_wait = Instant::now() < end;
        // One look for each SA keeps its packets in order.
        let mut states = BTreeMap::new();
        for (place, (packet, since)) in std::mem::take(&mut held).into_iter().enumerate() {
            let look =
                |&(destination, spi): &_| xfrm.sa(destination, spi).ok().map(|sa| !sa.algorithms.is_empty());
            match sa_of(&packet.start).and_then(|sa| *states.entry(sa).or_insert_with_key(look)) {
                Some(false) if may_wait && since.elapsed() < LONGEST_WAIT => held.push((packet, since)),
                // The mark lets newer packets overtake, which would leave a backlog behind the replay window.
                Some(true) if place >= backlog => queue.accept(&packet, INSTALLED)?,
                _ => queue.accept(&packet, 0)?,
            }
        }
    }
    Ok(())
}

/// Returns the destination and the SPI of an IP packet that holds ESP, bare or in UDP.
fn sa_of(packet: &[u8]) -> Option<(IpAddr, u32)> {
    let (destination, protocol, header) = match packet.first()? >> 4 {
        4 => (
            IpAddr::from(*packet.get(16..)?.first_chunk::<4>()?),
            packet[9],
            4 * usize::from(packet[0] & 0xf),
        ),
        _ => (IpAddr::from(*packet.get(24..)?.first_chunk::<16>()?), packet[6], 40),
    };
    let esp = match protocol {
        IPPROTO_ESP => header,
        IPPROTO_UDP => header + 8,
        _ => return None,
    };
    Some((destination, u32::from_be_bytes(*packet.get(esp..)?.first_chunk()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sa_is_found_behind_each_kind_of_header() {
        let (v4, v6) = ("c6120001 c6120101", "00".repeat(31) + "01");
        let table = [
            (format!("45000000 00000000 40320000 {v4} 0000abcd"), Some("198.18.1.1")),
            (
                format!("46000000 00000000 40110000 {v4} 00000000 11941194 00000000 0000abcd"),
                Some("198.18.1.1"),
            ),
            (format!("60000000 00003240 {v6} 0000abcd"), Some("::1")),
            (format!("60000000 00002c40 {v6} 0000abcd"), None),
            (format!("45000000 00000000 40320000 {v4} 0000"), None),
            (String::new(), None),
        ];
        for (text, destination) in table {
            let expected = destination.map(|address| (address.parse().unwrap(), 0xabcd));
            assert_eq!(sa_of(&hex::decode(text.replace(' ', "")).unwrap()), expected, "{text}");
        }
    }
}
