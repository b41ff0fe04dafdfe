//! Has the kernel end a TCP connection whose other end has gone silent.
//!
//! The server's kernel answers these probes however busy the server is. Ending the connection also discards what
//! waits to be sent, such as a status that would be stale on arrival.

use std::{io, os::fd::AsFd, time::Duration};

use socket2::{SockRef, TcpKeepalive};

const IDLE: Duration = Duration::from_secs(3);
const INTERVAL: Duration = Duration::from_secs(1);
/// A write starts this time again, so a silence can last almost twice as long.
const LONGEST_SILENCE: Duration = Duration::from_secs(6);

pub fn enable(socket: &impl AsFd) -> io::Result<()> {
    let socket = SockRef::from(socket);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(IDLE).with_interval(INTERVAL))?;
    socket.set_tcp_user_timeout(Some(LONGEST_SILENCE))
}
