//! Blocking requests to the kernel's IPsec tables.

use std::io;

use netlink_packet_xfrm::XfrmMessage;
use rtnetlink::{
    packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload},
    sys::{Socket, SocketAddr, protocols::NETLINK_XFRM},
};

pub struct Xfrm(Socket);

impl Xfrm {
    /// The socket belongs to the calling thread's namespace.
    pub fn open() -> io::Result<Self> {
        Socket::new(NETLINK_XFRM).map(Self)
    }

    pub fn change(&self, request: XfrmMessage) -> io::Result<()> {
        self.exchange(request, NLM_F_ACK).map(drop)
    }

    pub fn get(&self, request: XfrmMessage) -> io::Result<XfrmMessage> {
        self.exchange(request, NLM_F_ACK)?.pop().ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    pub fn dump(&self, request: XfrmMessage) -> io::Result<Vec<XfrmMessage>> {
        self.exchange(request, NLM_F_DUMP)
    }

    fn exchange(&self, request: XfrmMessage, flags: u16) -> io::Result<Vec<XfrmMessage>> {
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.0.send_to(&bytes, &SocketAddr::new(0, 0), 0)?;

        let mut replies = Vec::new();
        loop {
            let (datagram, _) = self.0.recv_from_full()?;
            let mut rest = &datagram[..];
            while !rest.is_empty() {
                // The decoder's own error would quote the message, and an SA's holds keys.
                let reply = NetlinkMessage::deserialize(rest).map_err(|_| io::ErrorKind::InvalidData)?;
                rest = rest.get((reply.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
                match reply.payload {
                    NetlinkPayload::InnerMessage(inner) => replies.push(inner),
                    NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                    _ => return Ok(replies),
                }
            }
        }
    }
}
