//! Performs a plan's steps through rtnetlink.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use rtnetlink::{
    AddressMessageBuilder, Handle, LinkUnspec, RouteMessageBuilder,
    packet_route::{
        address::{AddressHeaderFlags, AddressMessage},
        link::{AfSpecInet6, AfSpecUnspec, In6AddrGenMode, LinkAttribute},
        route::{RouteMessage, RouteProtocol},
    },
};

use super::plan::{Route, Step};

/// Operators name this logger in `default_log_levels`, so it does not follow the module's path.
const LOGGER: &str = "neutron_ovn_vpn_agent::namespace::apply";

pub async fn perform(netlink: &Handle, step: Step) -> Result<()> {
    tracing::debug!(target: LOGGER, ?step, "changing the namespace");
    try_step(netlink, step).await.with_context(|| format!("cannot {step:?}"))
}

/// Keeps a link from giving itself an IPv6 address when it comes up. A kernel without IPv6 refuses, and
/// has no need of it.
pub async fn suppress_link_local(netlink: &Handle, index: u32) {
    let mode = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
    let change =
        LinkUnspec::new_with_index(index).append_extra_attribute(LinkAttribute::AfSpecUnspec(vec![mode]));
    let _ = netlink.link().set(change.build()).execute().await;
}

async fn try_step(netlink: &Handle, step: Step) -> Result<()> {
    let link = LinkUnspec::new_with_index;
    match step {
        Step::SetMac(index, mac) => {
            netlink.link().set(link(index).address(mac.0.into()).build()).execute().await?
        }
        Step::SetMtu(index, mtu) => netlink.link().set(link(index).mtu(mtu).build()).execute().await?,
        Step::SetUp(index) => netlink.link().set(link(index).up().build()).execute().await?,
        Step::AddAddress(index, address) => {
            let mut request = netlink.address().add(index, address.addr(), address.prefix_len()).replace();
            if address.addr().is_ipv6() {
                // Neutron allocated it, and the daemon cannot use it while it is being probed.
                request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            }
            request.execute().await?;
        }
        Step::RemoveAddress(index, address) => {
            match netlink.address().del(address_message(index, address)).execute().await {
                // A secondary address goes with its primary.
                Err(rtnetlink::Error::NetlinkError(error))
                    if error.raw_code() == -nix::libc::EADDRNOTAVAIL => {}
                removed => removed?,
            }
        }
        Step::AddRoute(route) => {
            let add = |message| netlink.route().add(message).replace().execute();
            if add(route_message(route)?.build()).await.is_err() {
                // Neutron allows a gateway outside its subnet.
                add(route_message(route)?.onlink().build()).await?;
            }
        }
        Step::RemoveRoute(route) => {
            let message: RouteMessage = route_message(route)?.protocol(RouteProtocol::Unspec).build();
            netlink.route().del(message).execute().await?;
        }
    }
    Ok(())
}

fn address_message(index: u32, address: IpNet) -> AddressMessage {
    match address {
        IpNet::V4(net) => AddressMessageBuilder::<std::net::Ipv4Addr>::new()
            .index(index)
            .address(net.addr(), net.prefix_len())
            .build(),
        IpNet::V6(net) => AddressMessageBuilder::<std::net::Ipv6Addr>::new()
            .index(index)
            .address(net.addr(), net.prefix_len())
            .build(),
    }
}

fn route_message(route: Route) -> Result<RouteMessageBuilder<IpAddr>> {
    Ok(RouteMessageBuilder::<IpAddr>::new()
        .destination_prefix(route.destination.addr(), route.destination.prefix_len())?
        .gateway(route.via)?
        .output_interface(route.link)
        .priority(route.metric))
}
