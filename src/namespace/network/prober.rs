//! Asks with ARP who answers on a router's external network.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use nix::libc;
use socket2::SockRef;
use tokio::{net::UdpSocket, task::spawn_blocking};

use super::arp;
use crate::{model::MacAddress, namespace::netns::Namespace};

pub enum Answerer {
    OtherOwner,
    Gateway(Ipv4Addr),
}

pub struct Prober {
    socket: UdpSocket,
    own: (MacAddress, Ipv4Addr),
    gateway: Option<Ipv4Addr>,
}

impl Prober {
    pub(super) async fn open(
        namespace: &Namespace,
        own: (MacAddress, Ipv4Addr),
        gateway: Option<Ipv4Addr>,
    ) -> Result<Self> {
        Ok(Self { socket: namespace.packet_socket(libc::ETH_P_ARP).await?, own, gateway })
    }

    pub fn probe_own_address(&self) {
        self.send(&arp::probe_for_owner(self.own.0, self.own.1));
    }

    pub fn probe_gateway(&self) {
        if let Some(gateway) = self.gateway {
            self.send(&arp::probe_for_gateway(self.own.0, gateway));
        }
    }

    /// A probe that cannot be sent counts like one that is lost.
    fn send(&self, probe: &[u8]) {
        let _ = SockRef::from(&self.socket).send(probe);
    }

    /// This is safe to cancel. A proxy would answer with a MAC of its own, so only ours tells of another owner.
    pub async fn next_answer(&self) -> Result<Answerer> {
        loop {
            let mut frame = [0; arp::LENGTH];
            let length = self.socket.recv(&mut frame).await.context("cannot listen for ARP")?;
            match arp::sender(&frame[..length]) {
                Some(sender) if sender == self.own => return Ok(Answerer::OtherOwner),
                Some((_, address)) if Some(address) == self.gateway => return Ok(Answerer::Gateway(address)),
                _ => {}
            }
        }
    }

    /// The kernel takes over 10 ms to close a packet socket, which would hold up every pass.
    pub fn close(self) {
        let socket = self.socket.into_std();
        spawn_blocking(|| drop(socket));
    }
}
