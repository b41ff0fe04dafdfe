//! A router's external port, as far as a fence needs it: who else answers on its network, and whether it may send.

use std::{
    io,
    net::{IpAddr, Ipv4Addr},
    os::fd::AsRawFd,
};

use anyhow::{Context, Result};
use nix::{ifaddrs::getifaddrs, libc, sys::socket::bind};
use rtnetlink::LinkUnspec;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::UdpSocket;

use super::{arp, observe, ports};
use crate::{
    model::{FenceCause, MacAddress},
    namespace::{
        netns::{Namespace, with_own_runtime},
        nft,
    },
};

pub const UNFENCING: &str = "table inet neutron_vpn_fence\ndelete table inet neutron_vpn_fence\n\
    table arp neutron_vpn_fence\ndelete table arp neutron_vpn_fence\n";
/// Probes leave through a packet socket, which neither hook sees.
const FENCING: &str = r#"table inet neutron_vpn_fence {
    chain out {
        type filter hook postrouting priority filter; policy accept;
        oifname "vg*" drop
    }
}
table arp neutron_vpn_fence {
    chain out {
        type filter hook output priority filter; policy accept;
        oifname "vg*" drop
    }
}
"#;
/// The port's alias is this and the cause while it may be fenced, so that a later agent knows.
const RECORD: &str = "neutron_vpn 1 fenced ";

pub enum Answerer {
    OtherOwner,
    Gateway(Ipv4Addr),
}

pub struct ExternalPort {
    namespace: Namespace,
    /// This is a packet socket. tokio has no type for one, and UDP's sends and receives on any.
    socket: UdpSocket,
    index: u32,
    own: (MacAddress, Ipv4Addr),
    gateway: Option<Ipv4Addr>,
    fence: Option<FenceCause>,
}

impl ExternalPort {
    /// Returns `None` if the namespace has no such port, or the port no IPv4 address.
    pub async fn open(namespace: Namespace) -> Result<Option<Self>> {
        let inside = namespace.clone();
        let look = async move || {
            inside.enter()?;
            let observed = observe::everything(&observe::connect()?).await?;
            let link = observed.links.into_iter().find(|link| link.name.starts_with(ports::EXTERNAL));
            link.map(|link| Ok((arp_socket(&link.name)?, link, observed.routes))).transpose()
        };
        let Some((socket, link, routes)) = with_own_runtime(look).await? else { return Ok(None) };
        let ipv4 = |address| if let IpAddr::V4(address) = address { Some(address) } else { None };
        let Some(own) = link.mac.zip(link.addresses.iter().find_map(|address| ipv4(address.addr()))) else {
            return Ok(None);
        };
        Ok(Some(Self {
            namespace,
            socket: UdpSocket::from_std(socket.into())?,
            index: link.index,
            own,
            gateway: routes.iter().filter(|route| route.link == link.index).find_map(|route| ipv4(route.via)),
            fence: link
                .alias
                .strip_prefix(RECORD)
                .map(|cause| cause.parse().unwrap_or(FenceCause::OtherOwner)),
        }))
    }

    /// The socket keeps the namespace alive, so it must be dropped when this turns false.
    pub fn exists(&self) -> bool {
        Namespace::open(self.namespace.router())
            .is_ok_and(|named| named.is_some_and(|named| named.inode() == self.namespace.inode()))
    }

    pub fn gateway(&self) -> Option<Ipv4Addr> {
        self.gateway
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

    pub fn fence(&self) -> Option<FenceCause> {
        self.fence
    }

    /// The record comes before the rules and goes after them, so that no fence is ever forgotten.
    pub async fn set_fence(&mut self, fence: Option<FenceCause>) -> Result<()> {
        let program = nft::find()?;
        if let Some(cause) = fence {
            self.set_alias(format!("{RECORD}{cause}")).await?;
            nft::load(&program, &self.namespace, &[UNFENCING, FENCING].concat()).await?;
        } else {
            nft::load(&program, &self.namespace, UNFENCING).await?;
            self.set_alias(String::new()).await?;
        }
        self.fence = fence;
        Ok(())
    }

    async fn set_alias(&self, alias: String) -> Result<()> {
        let (namespace, message) =
            (self.namespace.clone(), LinkUnspec::new_with_index(self.index).alias(alias).build());
        with_own_runtime(async move || {
            namespace.enter()?;
            Ok(observe::connect()?.link().set(message).execute().await?)
        })
        .await
    }
}

fn arp_socket(link: &str) -> io::Result<Socket> {
    let protocol = i32::from((libc::ETH_P_ARP as u16).to_be());
    let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(protocol.into()))?;
    let mut addresses =
        getifaddrs()?.filter(|each| each.interface_name == link).filter_map(|each| each.address);
    let address = addresses.find_map(|address| address.as_link_addr().copied());
    bind(socket.as_raw_fd(), &address.ok_or(io::ErrorKind::NotFound)?)?;
    Ok(socket)
}
