//! A socket that takes ESP out of UDP. The kernel does that only for a socket, and the daemon's ends with the daemon.
//!
//! charon does not share port 4500. So this socket has another, to which the firewall steers ESP while it is open.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::{AsRawFd, OwnedFd},
};

use anyhow::{Context, Result};
use nix::{
    getsockopt_impl, libc, setsockopt_impl, sockopt_impl,
    sys::socket::{AddressFamily, SockFlag, SockType, SockaddrStorage, bind, setsockopt, socket, sockopt},
};

use super::socket::Xfrm;
use crate::namespace::Namespace;

pub const ADDRESSES: [SocketAddr; 2] = [
    SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 4501),
    SocketAddr::new(IpAddr::V6(Ipv6Addr::LOCALHOST), 4501),
];
const UDP_ENCAP_ESPINUDP: usize = 2;

sockopt_impl!(UdpEncapsulation, Both, libc::SOL_UDP, libc::UDP_ENCAP, usize);

/// The port is held, and the namespace kept alive, until this is dropped.
pub struct NatPort {
    _sockets: Vec<OwnedFd>,
    namespace: u64,
}

impl NatPort {
    /// Returns `None` unless the kernel has an SA in UDP. A daemon that does ESP itself must get the packets.
    pub async fn hold(namespace: &Namespace) -> Result<Option<Self>> {
        let hold = |xfrm: &Xfrm| {
            if !xfrm.sas()?.iter().any(|sa| sa.is_in_udp) {
                return Ok(None);
            }
            // A kernel may have no IPv6.
            Ok(Some([open(ADDRESSES[0])?].into_iter().chain(open(ADDRESSES[1])).collect()))
        };
        let sockets = namespace.with_xfrm(hold).await.context("cannot open a socket for ESP in UDP")?;
        Ok(sockets.map(|sockets| Self { _sockets: sockets, namespace: namespace.inode() }))
    }

    pub fn is_of(&self, namespace: &Namespace) -> bool {
        self.namespace == namespace.inode()
    }
}

fn open(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv6() { AddressFamily::Inet6 } else { AddressFamily::Inet };
    let socket = socket(family, SockType::Datagram, SockFlag::SOCK_CLOEXEC, None)?;
    // `hold-nat-ports` may have the same port open.
    setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    setsockopt(&socket, sockopt::IpTransparent, &true)?;
    setsockopt(&socket, UdpEncapsulation, &UDP_ENCAP_ESPINUDP)?;
    bind(socket.as_raw_fd(), &SockaddrStorage::from(address))?;
    Ok(socket)
}
