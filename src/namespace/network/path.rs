//! Tries the path from a router's namespace to its tenant's router, and to a peer.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result};
use futures::future::OptionFuture;
use rtnetlink::{
    Handle,
    packet_route::neighbour::{NeighbourFlags, NeighbourState},
};
use tokio::time::{Instant, sleep};

use super::{echo, observe, plan::Observed, ports};
use crate::{
    model::{Hop, Path},
    namespace::netns::{Namespace, with_own_runtime},
};

/// The kernel asks three times, a second apart.
const NEIGHBOUR_TIMEOUT: Duration = Duration::from_millis(2500);

impl Namespace {
    /// `mtu` is the connection's. Only ARP, neighbour discovery and pings to `peer` are sent.
    pub(crate) async fn try_path(&self, peer: Option<IpAddr>, mtu: u32) -> Result<Path> {
        let namespace = self.clone();
        with_own_runtime(async move || {
            namespace.enter()?;
            let netlink = observe::connect()?;
            let Observed { links, routes } = observe::everything(&netlink).await?;
            let port = |prefix| links.iter().find(|link| link.name.starts_with(prefix));
            let external =
                port(namespace.external_prefix()).context("the namespace lacks its external port")?;
            // The L3 agent's namespace is the tenant's router itself.
            let internal = port(ports::INTERNAL);
            let via = |link, is_ipv4| {
                routes
                    .iter()
                    .find(|route| route.link == link && route.via.is_ipv4() == is_ipv4)
                    .map(|route| route.via)
            };
            let neighbour =
                peer.filter(|peer| external.addresses.iter().any(|network| network.contains(peer)));
            let outward = neighbour.or_else(|| via(external.index, peer.is_none_or(|peer| peer.is_ipv4())));

            let ask = |link, address: Option<IpAddr>| {
                OptionFuture::from(address.map(|address| ask(&netlink, link, address)))
            };
            let (inner, inward) = internal.map_or((0, None), |link| (link.index, via(link.index, true)));
            let (next_hop, router) = futures::join!(ask(external.index, outward), ask(inner, inward));
            let (next_hop, router) = (next_hop.transpose()?, router.transpose()?);
            let mtu = mtu.min(external.mtu);
            let reachable = peer.filter(|_| next_hop.is_some_and(|hop| hop.answers));
            let largest_ping = reachable.map(|peer| echo::largest_answered(peer, mtu)).transpose()?.flatten();
            Ok(Path { next_hop, router, mtu, largest_ping })
        })
        .await
    }
}

/// Has the kernel ask again, since its cache may be from before the neighbour fell silent. Traffic goes on meanwhile.
async fn ask(netlink: &Handle, link: u32, address: IpAddr) -> Result<Hop> {
    let request = netlink.neighbours().add(link, address).replace();
    match state(netlink, link, address).await? {
        Some(NeighbourState::Permanent | NeighbourState::Noarp) => return Ok(Hop { address, answers: true }),
        Some(
            NeighbourState::Reachable | NeighbourState::Stale | NeighbourState::Delay | NeighbourState::Probe,
        ) => {
            request.state(NeighbourState::Probe).execute().await?;
        }
        _ => request.state(NeighbourState::None).flags(NeighbourFlags::Use).execute().await?,
    }
    let deadline = Instant::now() + NEIGHBOUR_TIMEOUT;
    loop {
        let answers = state(netlink, link, address).await? == Some(NeighbourState::Reachable);
        if answers || Instant::now() > deadline {
            return Ok(Hop { address, answers });
        }
        sleep(Duration::from_millis(10)).await;
    }
}

async fn state(netlink: &Handle, link: u32, address: IpAddr) -> Result<Option<NeighbourState>> {
    Ok(observe::neighbour_entry(netlink, link, address).await?.map(|entry| entry.header.state))
}
