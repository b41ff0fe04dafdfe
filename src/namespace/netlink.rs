//! One blocking netlink request, for the families that rtnetlink does not cover.

use std::io;

use rtnetlink::{
    packet_core::{NLM_F_REQUEST, NLMSG_ERROR},
    sys::{Socket, SocketAddr},
};

/// The length of the header that starts each netlink message.
pub const HEADER: usize = 16;

pub fn request(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let (length, flags) = ((HEADER + payload.len()) as u32, NLM_F_REQUEST | flags);
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], payload].concat()
}

/// Sends a request in the calling thread's namespace, and returns the whole reply.
pub fn exchange(protocol: isize, kind: u16, flags: u16, payload: &[u8]) -> io::Result<Vec<u8>> {
    let socket = Socket::new(protocol)?;
    socket.send_to(&request(kind, flags, payload), &SocketAddr::new(0, 0), 0)?;
    let (reply, _) = socket.recv_from_full()?;
    if u16::from_ne_bytes(field(&reply, 4)?) == NLMSG_ERROR {
        let code = i32::from_ne_bytes(field(&reply, HEADER)?);
        if code != 0 {
            return Err(io::Error::from_raw_os_error(-code));
        }
    }
    Ok(reply)
}

/// Takes `N` bytes from a message, starting at the offset `at`.
pub fn field<const N: usize>(message: &[u8], at: usize) -> io::Result<[u8; N]> {
    message.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(io::ErrorKind::UnexpectedEof.into())
}
