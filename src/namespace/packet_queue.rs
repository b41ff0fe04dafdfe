//! The packets that an nftables `queue` statement hands to the agent.
//!
//! The nfq crate's socket can only be polled, and would stay open in the daemons.

use std::{fs, io};

use nix::libc;
use rtnetlink::{
    packet_core::{DefaultNla, Emitable, NetlinkBuffer},
    sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket, protocols::NETLINK_NETFILTER},
};

use super::netlink;

/// This is enough for any IP header, and for UDP's and ESP's behind it.
const START_LENGTH: u32 = 80;
/// Each message begins with a family, a version and the queue's number.
const QUEUE_HEADER: usize = 4;

pub struct PacketQueue {
    socket: TokioSocket,
    number: u16,
}

pub struct Packet {
    id: [u8; 4],
    pub start: Vec<u8>,
}

/// Whether some program serves a queue in the calling thread's namespace.
pub fn is_any_open() -> bool {
    fs::read("/proc/thread-self/net/netfilter/nfnetlink_queue").is_ok_and(|queues| !queues.is_empty())
}

fn kind(message: i32) -> u16 {
    (libc::NFNL_SUBSYS_QUEUE << 8 | message) as u16
}

impl PacketQueue {
    /// The queue is that of the calling thread's namespace. When it is full, packets pass it by.
    pub fn open(number: u16) -> io::Result<Self> {
        let queue = Self { socket: TokioSocket::new(NETLINK_NETFILTER)?, number };
        let fail_open = libc::NFQA_CFG_F_FAIL_OPEN.to_be_bytes().to_vec();
        let settings = [
            (libc::NFQA_CFG_CMD, vec![libc::NFQNL_CFG_CMD_BIND as u8, 0, 0, 0]),
            (
                libc::NFQA_CFG_PARAMS,
                [&START_LENGTH.to_be_bytes()[..], &[libc::NFQNL_COPY_PACKET as u8]].concat(),
            ),
            (libc::NFQA_CFG_MASK, fail_open.clone()),
            (libc::NFQA_CFG_FLAGS, fail_open),
        ];
        queue.socket.socket_ref().set_no_enobufs(true)?;
        queue.send(libc::NFQNL_MSG_CONFIG, settings)?;
        Ok(queue)
    }

    /// This is safe to cancel.
    pub async fn receive(&self) -> io::Result<Vec<Packet>> {
        let (datagram, _) = self.socket.recv_from_full().await?;
        let (mut rest, mut packets) = (&datagram[..], Vec::new());
        while let Ok(message) = NetlinkBuffer::new_checked(rest) {
            if message.message_type() == kind(libc::NFQNL_MSG_PACKET) {
                packets.extend(read_packet(message.payload()));
            }
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(packets)
    }

    pub fn accept(&self, packet: &Packet, mark: u32) -> io::Result<()> {
        let verdict = [libc::NF_ACCEPT.to_be_bytes(), packet.id].concat();
        self.send(
            libc::NFQNL_MSG_VERDICT,
            [(libc::NFQA_VERDICT_HDR, verdict), (libc::NFQA_MARK, mark.to_be_bytes().into())],
        )
    }

    fn send<const N: usize>(&self, message: i32, attributes: [(i32, Vec<u8>); N]) -> io::Result<()> {
        let attributes = attributes.map(|(kind, value)| DefaultNla::new(kind as u16, value));
        let mut payload = vec![0; QUEUE_HEADER + attributes.as_slice().buffer_len()];
        payload[2..QUEUE_HEADER].copy_from_slice(&self.number.to_be_bytes());
        attributes.as_slice().emit(&mut payload[QUEUE_HEADER..]);
        let request = netlink::request(kind(message), 0, &payload);
        self.socket.socket_ref().send_to(&request, &SocketAddr::new(0, 0), 0).map(drop)
    }
}

fn read_packet(payload: &[u8]) -> Option<Packet> {
    let attributes = payload.get(QUEUE_HEADER..)?;
    let attribute = |wanted: i32| netlink::attribute(attributes, wanted as u16);
    let id = *attribute(libc::NFQA_PACKET_HDR)?.first_chunk()?;
    Some(Packet { id, start: attribute(libc::NFQA_PAYLOAD).unwrap_or_default() })
}
