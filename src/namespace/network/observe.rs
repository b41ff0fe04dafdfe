//! Reads links, addresses and routes through rtnetlink.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::{
    Handle, RouteMessageBuilder,
    packet_route::{
        AddressFamily,
        address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope},
        link::{InfoKind, LinkAttribute, LinkFlags, LinkInfo, LinkMessage},
        neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState},
        route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol},
    },
};

use super::plan::{Link, Observed, Route};
use crate::model::MacAddress;

/// Opens a socket in the calling thread's namespace. It closes with the current runtime.
pub fn connect() -> Result<Handle> {
    let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
    tokio::spawn(connection);
    Ok(handle)
}

pub async fn everything(netlink: &Handle) -> Result<Observed> {
    let mut links = links(netlink).await?;
    let addresses: Vec<_> =
        netlink.address().get().execute().try_collect().await.context("cannot list addresses")?;
    for (index, address) in addresses.iter().filter_map(configured_address) {
        if let Some(link) = links.iter_mut().find(|link| link.index == index) {
            link.addresses.push(address);
        }
    }
    Ok(Observed { links, routes: routes(netlink).await?.iter().filter_map(AnyRoute::managed).collect() })
}

pub async fn routes(netlink: &Handle) -> Result<Vec<AnyRoute>> {
    let every_family = RouteMessageBuilder::<IpAddr>::new().build();
    let all: Vec<_> =
        netlink.route().get(every_family).execute().try_collect().await.context("cannot list routes")?;
    Ok(all.iter().filter_map(parse_route).collect())
}

/// Lists the links, without their addresses.
pub async fn links(netlink: &Handle) -> Result<Vec<Link>> {
    netlink.link().get().execute().map_ok(parse_link).try_collect().await.context("cannot list links")
}

/// Looks up one link, without its addresses.
pub async fn link(netlink: &Handle, name: &str) -> Result<Option<Link>> {
    match netlink.link().get().match_name(name).execute().try_next().await {
        Err(rtnetlink::Error::NetlinkError(error)) if error.raw_code() == -nix::libc::ENODEV => Ok(None),
        found => Ok(found.with_context(|| format!("cannot look up {name}"))?.map(parse_link)),
    }
}

/// The MTU of the link that has `address`.
pub async fn mtu_at(netlink: &Handle, address: IpAddr) -> Result<Option<u32>> {
    let Some(found) = netlink.address().get().set_address_filter(address).execute().try_next().await? else {
        return Ok(None);
    };
    let link = netlink.link().get().match_index(found.header.index).execute().try_next().await?;
    Ok(link.map(|link| parse_link(link).mtu))
}

/// Looks up an address in the kernel's neighbour cache.
pub async fn neighbour_entry(
    netlink: &Handle,
    link: u32,
    address: IpAddr,
) -> Result<Option<NeighbourMessage>> {
    let destination = NeighbourAttribute::Destination(match address {
        IpAddr::V4(address) => NeighbourAddress::Inet(address),
        IpAddr::V6(address) => NeighbourAddress::Inet6(address),
    });
    let all: Vec<_> = netlink.neighbours().get().execute().try_collect().await?;
    Ok(all.into_iter().find(|entry| entry.header.ifindex == link && entry.attributes.contains(&destination)))
}

/// A neighbour's MAC address. If it is unknown, the kernel is made to ask for it.
pub async fn neighbour(netlink: &Handle, link: u32, address: Ipv4Addr) -> Result<Option<MacAddress>> {
    let entry = neighbour_entry(netlink, link, address.into()).await?;
    let known = entry.iter().flat_map(|entry| &entry.attributes).find_map(|attribute| match attribute {
        NeighbourAttribute::LinkLayerAddress(bytes) => bytes[..].try_into().ok().map(MacAddress),
        _ => None,
    });
    if known.is_none() {
        let request = netlink.neighbours().add(link, address.into()).state(NeighbourState::None);
        request.flags(NeighbourFlags::Use).replace().execute().await?;
    }
    Ok(known)
}

fn parse_link(message: LinkMessage) -> Link {
    let up = message.header.flags.contains(LinkFlags::Up);
    let has_carrier = message.header.flags.contains(LinkFlags::LowerUp);
    let mut link = Link { index: message.header.index, up, has_carrier, ..Link::default() };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::IfAlias(alias) => link.alias = alias,
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            LinkAttribute::Address(bytes) => link.mac = bytes.try_into().ok().map(MacAddress),
            LinkAttribute::LinkInfo(info) => link.veth = info.contains(&LinkInfo::Kind(InfoKind::Veth)),
            _ => {}
        }
    }
    link
}

/// Leaves out link-local and autoconfigured IPv6 addresses, which are the kernel's business.
fn configured_address(message: &AddressMessage) -> Option<(u32, IpNet)> {
    let header = &message.header;
    let is_automatic =
        header.scope == AddressScope::Link || !header.flags.contains(AddressHeaderFlags::Permanent);
    if header.family == AddressFamily::Inet6 && is_automatic {
        return None;
    }
    message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Address(address) => {
            Some((header.index, IpNet::new(*address, header.prefix_len).ok()?))
        }
        _ => None,
    })
}

pub struct AnyRoute {
    pub destination: IpNet,
    pub via: Option<IpAddr>,
    pub link: Option<u32>,
    pub metric: u32,
    pub table: u8,
    /// The kernel has made it for an address.
    pub is_automatic: bool,
    protocol: RouteProtocol,
}

impl AnyRoute {
    /// The agent manages the main table's default routes and `proto static` routes through a gateway.
    fn managed(&self) -> Option<Route> {
        let is_default = self.destination.prefix_len() == 0 && self.protocol == RouteProtocol::Boot;
        if self.table != RouteHeader::RT_TABLE_MAIN || !(is_default || self.protocol == RouteProtocol::Static)
        {
            return None;
        }
        Some(Route { destination: self.destination, via: self.via?, link: self.link?, metric: self.metric })
    }
}

fn parse_route(message: &RouteMessage) -> Option<AnyRoute> {
    let RouteHeader { address_family, destination_prefix_length, table, protocol, .. } = message.header;
    let ip = |address: &RouteAddress| match *address {
        RouteAddress::Inet(address) => Some(IpAddr::from(address)),
        RouteAddress::Inet6(address) => Some(IpAddr::from(address)),
        _ => None,
    };
    let mut destination = None;
    let mut via = None;
    let mut link = None;
    let mut metric = 0;
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address),
            RouteAttribute::Gateway(address) => via = ip(address),
            RouteAttribute::Oif(index) => link = Some(*index),
            RouteAttribute::Priority(priority) => metric = *priority,
            _ => {}
        }
    }
    let anywhere = match address_family {
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    let destination = IpNet::new(destination.unwrap_or(anywhere), destination_prefix_length).ok()?;
    Some(AnyRoute {
        destination,
        via,
        link,
        metric,
        table,
        is_automatic: protocol == RouteProtocol::Kernel,
        protocol,
    })
}
