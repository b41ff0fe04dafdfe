//! The few netlink exchanges outside the routing family, which rtnetlink does not cover.
//! Each acts on the calling thread's namespace.

use std::io;

use rtnetlink::{
    packet_core::{NLM_F_ACK, NLM_F_REQUEST, NLMSG_ERROR},
    sys::{
        Socket, SocketAddr,
        protocols::{NETLINK_NETFILTER, NETLINK_XFRM},
    },
};

const HEADER: usize = 16;
const XFRM_MSG_FLUSHSA: u16 = 0x1c;
const XFRM_MSG_FLUSHPOLICY: u16 = 0x1d;
const IPSEC_PROTO_ANY: u8 = 255;
const NFT_MSG_GETGEN: u16 = 10 << 8 | 16;

pub fn flush_xfrm() -> io::Result<()> {
    exchange(NETLINK_XFRM, XFRM_MSG_FLUSHSA, NLM_F_ACK, &[IPSEC_PROTO_ANY, 0, 0, 0])?;
    exchange(NETLINK_XFRM, XFRM_MSG_FLUSHPOLICY, NLM_F_ACK, &[])?;
    Ok(())
}

/// A number that every change to the nftables rule set increases.
pub fn nftables_generation() -> io::Result<u32> {
    // The reply is an nfgenmsg and then the NFTA_GEN_ID attribute, each with four bytes of header.
    let reply = exchange(NETLINK_NETFILTER, NFT_MSG_GETGEN, 0, &[0; 4])?;
    field(&reply, HEADER + 8).map(u32::from_be_bytes)
}

fn exchange(protocol: isize, kind: u16, flags: u16, payload: &[u8]) -> io::Result<Vec<u8>> {
    let length = (HEADER + payload.len()) as u32;
    let flags = NLM_F_REQUEST | flags;
    let request =
        [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], payload].concat();
    let socket = Socket::new(protocol)?;
    socket.send_to(&request, &SocketAddr::new(0, 0), 0)?;
    let (reply, _) = socket.recv_from_full()?;
    if u16::from_ne_bytes(field(&reply, 4)?) == NLMSG_ERROR {
        let code = i32::from_ne_bytes(field(&reply, HEADER)?);
        if code != 0 {
            return Err(io::Error::from_raw_os_error(-code));
        }
    }
    Ok(reply)
}

fn field<const N: usize>(message: &[u8], at: usize) -> io::Result<[u8; N]> {
    message.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(io::ErrorKind::UnexpectedEof.into())
}
