//! What trying a connection's path has shown.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path {
    /// This is the external gateway, or the peer if that is on the external network.
    pub next_hop: Option<Hop>,
    /// The tenant's router, on the transit network.
    pub router: Option<Hop>,
    /// The largest packet that the tunnel sends.
    pub mtu: u32,
    /// This is at most `mtu`, and `None` if the peer answers no ping.
    pub largest_ping: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hop {
    pub address: IpAddr,
    /// It answers ARP, or neighbour discovery.
    pub answers: bool,
}

/// One of the kernel's SAs, without its keys.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct KernelSa {
    pub source: IpAddr,
    pub destination: IpAddr,
    pub spi: String,
    pub reqid: u32,
    pub algorithms: Vec<String>,
    pub is_in_udp: bool,
    pub bytes: u64,
    pub packets: u64,
    /// These packets came twice, or too late for the window.
    pub replayed: u64,
    pub damaged: u64,
}
