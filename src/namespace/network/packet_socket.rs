//! Sockets that send and receive whole frames on a link.

use std::{io, os::fd::AsRawFd};

use anyhow::{Context, Result};
use nix::{ifaddrs::getifaddrs, libc, sys::socket::bind};
use socket2::{Domain, Socket, Type};
use tokio::net::UdpSocket;

use crate::namespace::Namespace;

/// Frames wait here while a capture writes its file.
const RECEIVE_BUFFER: usize = 4 << 20;

impl Namespace {
    /// Opens a packet socket on the external port. tokio has no type for one, and UDP's sends and receives on any.
    pub(super) async fn packet_socket(&self, ether_type: i32) -> Result<UdpSocket> {
        let port = self.external_prefix();
        let socket =
            self.run(move || open(port, ether_type).context("cannot listen on the external port")).await?;
        Ok(UdpSocket::from_std(socket.into())?)
    }

    /// The socket receives every frame that crosses the external port, either way.
    pub(crate) async fn tap(&self) -> Result<UdpSocket> {
        let socket = self.packet_socket(libc::ETH_P_ALL).await?;
        socket2::SockRef::from(&socket).set_recv_buffer_size(RECEIVE_BUFFER)?;
        Ok(socket)
    }
}

fn open(port_prefix: &str, ether_type: i32) -> io::Result<Socket> {
    let mut addresses = getifaddrs()?
        .filter(|each| each.interface_name.starts_with(port_prefix))
        .filter_map(|each| each.address);
    let address =
        addresses.find_map(|address| address.as_link_addr().copied()).ok_or(io::ErrorKind::NotFound)?;
    // Until it is bound, the socket hears every link.
    let protocol = i32::from((ether_type as u16).to_be());
    let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol.into()))?;
    bind(socket.as_raw_fd(), &address)?;
    Ok(socket)
}
