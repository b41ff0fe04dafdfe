//! One blocking netlink request, for the families that rtnetlink does not cover.

use std::io;

use rtnetlink::{
    packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NlasIterator},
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
    check(&reply)?;
    Ok(reply)
}

/// Asks for a list in the calling thread's namespace, and returns each message without its header.
pub fn dump(protocol: isize, kind: u16, payload: &[u8]) -> io::Result<Vec<Vec<u8>>> {
    let socket = Socket::new(protocol)?;
    socket.send_to(&request(kind, NLM_F_DUMP, payload), &SocketAddr::new(0, 0), 0)?;
    let mut messages = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            if check(rest)? == NLMSG_DONE {
                return Ok(messages);
            }
            let length = u32::from_ne_bytes(field(rest, 0)?) as usize;
            messages.push(rest.get(HEADER..length).ok_or(io::ErrorKind::UnexpectedEof)?.to_vec());
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// Returns a message's kind, unless it tells of an error.
fn check(message: &[u8]) -> io::Result<u16> {
    let kind = u16::from_ne_bytes(field(message, 4)?);
    let code = if kind == NLMSG_ERROR { i32::from_ne_bytes(field(message, HEADER)?) } else { 0 };
    if code == 0 { Ok(kind) } else { Err(io::Error::from_raw_os_error(-code)) }
}

/// Returns the value of the first attribute of this kind.
pub fn attribute(attributes: &[u8], kind: u16) -> Option<Vec<u8>> {
    NlasIterator::new(attributes)
        .map_while(Result::ok)
        .find(|each| each.kind() == kind)
        .map(|found| found.value().to_vec())
}

/// Takes `N` bytes from a message, starting at the offset `at`.
pub fn field<const N: usize>(message: &[u8], at: usize) -> io::Result<[u8; N]> {
    message.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(io::ErrorKind::UnexpectedEof.into())
}
