//! Brings a namespace's network to what its router needs, or takes it apart.

mod apply;
mod arp;
mod boundary;
pub(super) mod counters;
mod counting;
mod drift;
mod echo;
mod exemption;
mod external_port;
mod firewall;
mod listing;
mod mtu;
mod observe;
mod optional_rules;
mod packet_socket;
mod path;
mod plan;
mod ports;
mod prober;
mod rtnl;
mod shared;
mod sysctl;

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv6Addr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use rtnetlink::{Handle, LinkUnspec};

use super::{
    netns::{Namespace, with_own_runtime},
    nft,
    xfrm::early_packets,
};
use crate::{
    config::PortOptions,
    model::{Job, RouterId, Transit},
    ovsdb::Switch,
};
use boundary::Boundary;
pub use drift::DriftWatch;
pub(crate) use external_port::ExternalPort;
use plan::Link;
use ports::Ports;
pub(crate) use prober::{Answerer, Prober};
pub(crate) use shared::SharedNetwork;

#[derive(Clone)]
pub struct Network {
    switch: Switch,
    options: PortOptions,
    nft: PathBuf,
}

pub struct Converged {
    /// Whether anything in the namespace depends on IPv6.
    pub ipv6: bool,
    /// What is left for a later pass. The daemon can run without it.
    pub unfinished: Option<anyhow::Error>,
}

impl Network {
    pub fn new(switch: Switch, options: PortOptions) -> Result<Self> {
        Ok(Self { switch, options, nft: nft::find()? })
    }

    pub async fn converge(&self, namespace: &Namespace, job: &Job, transit: &Transit) -> Result<Converged> {
        let network = self.clone();
        let namespace = namespace.clone();
        let job = job.clone();
        let transit = transit.clone();
        with_own_runtime(async move || {
            let host = observe::connect()?;
            namespace.enter()?;
            let inside = observe::connect()?;
            let switch = &network.switch;
            let options = &network.options;
            let ports = Ports { switch, options, namespace: &namespace, host: &host, inside: &inside };
            network.converge_inside(&ports, &job, &transit).await
        })
        .await
    }

    async fn converge_inside(&self, ports: &Ports<'_>, job: &Job, transit: &Transit) -> Result<Converged> {
        let subnets = job.subnets();
        let local_subnets: BTreeSet<IpNet> =
            subnets.iter().flat_map(|subnets| subnets.local()).copied().collect();
        let local_subnets = Vec::from_iter(local_subnets);
        let forwards_ipv6 = local_subnets.iter().any(|subnet| subnet.addr().is_ipv6());
        let internal_mtu = self.internal_mtu(ports.host, transit, job.encap_ip).await?;
        let links = observe::links(ports.inside).await?;

        // The firewall comes before forwarding, so that no packet ever leaves in the clear.
        let tunnels = job.tunnels();
        let changing = firewall::rules(&tunnels, &Boundary::Everything, transit.external_mtu, internal_mtu)
            + &firewall::quoting_errors(&subnets);
        let optional = optional_rules::all(job, &Boundary::Everything, &["iifname \"vg*\"".into()]);
        let rules = firewall::Rules { lasting: String::new(), changing, optional };
        // The record is the alias of `lo`, which lives and dies with the namespace.
        let lo = named(&links, "lo")?;
        let record = firewall::ensure(&self.nft, ports.namespace, &lo.alias, &rules, &job.router);
        if let Some(record) = record.await? {
            let alias = LinkUnspec::new_with_index(lo.index).alias(record).build();
            ports.inside.link().set(alias).execute().await?;
        }
        sysctl::enable("ipv4/ip_forward").await?;
        sysctl::enable("ipv4/conf/all/forwarding").await?;
        if forwards_ipv6 {
            sysctl::enable("ipv6/conf/all/forwarding").await?;
        }

        let names = [(ports::EXTERNAL, &transit.external), (ports::INTERNAL, &transit.internal)]
            .map(|(prefix, port)| ports::device_name(prefix, port.id));
        let plugged = self.plug(ports, &links, &names, transit, internal_mtu).await;
        let mut observed = observe::everything(ports.inside).await?;
        let index = |name| named(&observed.links, name).map(|link| link.index);
        let (external, internal, mut unfinished) = match (index(&names[0]), index(&names[1]), plugged) {
            // Devices that are already in place go on working while Open vSwitch's database is away.
            (Ok(external), Ok(internal), plugged) => (external, internal, plugged.err()),
            (_, _, Err(error)) | (Err(error), ..) | (_, Err(error), _) => return Err(error),
        };
        for name in &names {
            sysctl::enable(&format!("ipv4/conf/{name}/forwarding")).await?;
        }

        // Otherwise each router would send neighbour discovery to every port of the external network.
        let external_has_ipv6 = transit.external.addresses.iter().any(|address| address.addr().is_ipv6());
        if !external_has_ipv6 && !named(&observed.links, &names[0])?.up {
            apply::suppress_link_local(ports.inside, external).await;
        }

        let mut wanted = plan::Wanted {
            transit,
            external,
            internal,
            internal_mtu,
            ipv6_gateway: None,
            local_subnets: &local_subnets,
            keep_routes: job.has_unknown_subnets(),
        };
        apply_until_stable(ports.inside, &mut observed, &wanted).await?;
        if forwards_ipv6 {
            match router_link_local(ports.inside, internal, transit).await {
                Ok(gateway) => wanted.ipv6_gateway = Some(gateway),
                Err(error) => unfinished = unfinished.or(Some(error)),
            }
            apply_until_stable(ports.inside, &mut observed, &wanted).await?;
        }
        // A restarted ovs-vswitchd makes the device anew in the host's namespace, and no event says when.
        if let Some(link) = observed.links.iter().find(|link| names.contains(&link.name) && !link.has_carrier)
        {
            unfinished = unfinished
                .or(Some(anyhow::anyhow!("{} has no carrier; is ovs-vswitchd running?", link.name)));
        }
        Ok(Converged { ipv6: forwards_ipv6 || external_has_ipv6, unfinished })
    }

    async fn plug(
        &self,
        ports: &Ports<'_>,
        links: &[Link],
        names: &[String; 2],
        transit: &Transit,
        internal_mtu: u32,
    ) -> Result<()> {
        let is_stale = |link: &&Link| ports::outer_name(&link.name).is_some() && !names.contains(&link.name);
        for link in links.iter().filter(is_stale) {
            ports.unplug(link).await?;
        }
        let plug = async |name: &str, port, mtu| {
            let plugged = ports.plug(name, named(links, name).ok(), port, mtu).await;
            plugged.with_context(|| format!("cannot plug {name}"))
        };
        let (external, internal) = futures::join!(
            plug(&names[0], &transit.external, transit.external_mtu),
            plug(&names[1], &transit.internal, internal_mtu)
        );
        external.and(internal)?;
        // Rows of ports that were replaced while the host was down have no device to be found by.
        let current = [transit.external.id, transit.internal.id];
        for row in self.switch.ports_of(ports.namespace.router())? {
            if !current.contains(&row.id) {
                self.switch.unplug(&row.name).await?;
            }
        }
        Ok(())
    }

    /// The server does not send the transit network's MTU, so it is worked out as the server does.
    async fn internal_mtu(&self, host: &Handle, transit: &Transit, encap_ip: Option<IpAddr>) -> Result<u32> {
        if let Some(mtu) = self.options.transit_mtu {
            return Ok(mtu);
        }
        if transit.internal_segment.is_some_and(|segment| self.switch.carries_segment(segment)) {
            return Ok(transit.external_mtu);
        }
        let underlay = match encap_ip {
            Some(address) => observe::mtu_at(host, address).await?,
            None => None,
        };
        // A tunnel endpoint on a loopback or dummy device says nothing of the wire.
        let underlay = underlay.filter(|&mtu| mtu < 65000).unwrap_or(transit.external_mtu);
        Ok(mtu::inside_geneve(underlay, encap_ip))
    }

    /// Removes the router's ports. They are looked up in Open vSwitch too, as the namespace may be gone.
    pub async fn unplug(&self, router: RouterId, namespace: Option<Namespace>) -> Result<()> {
        let switch = self.switch.clone();
        with_own_runtime(async move || {
            let host = observe::connect()?;
            let mut names: BTreeSet<_> = switch.ports_of(router)?.into_iter().map(|row| row.name).collect();
            if let Some(namespace) = namespace {
                namespace.enter()?;
                for link in observe::links(&observe::connect()?).await? {
                    if let Some(outer) = ports::outer_name(&link.name) {
                        names.insert(if link.veth { outer } else { link.name });
                    }
                }
            }
            futures::future::try_join_all(names.iter().map(|name| switch.unplug(name))).await?;
            for name in &names {
                ports::delete_link(&host, name).await?;
            }
            Ok(())
        })
        .await
    }

    /// Removes all of the agent's nftables tables, which leaves the namespace as the Python or L3 agent expects it.
    pub async fn remove_firewall(namespace: &Namespace) -> Result<()> {
        nft::load(
            &nft::find()?,
            namespace,
            &[firewall::REMOVAL, counting::REMOVAL, early_packets::REMOVAL, external_port::UNFENCING]
                .concat(),
        )
        .await
    }
}

fn named<'a>(links: &'a [Link], name: &str) -> Result<&'a Link> {
    links.iter().find(|link| link.name == name).with_context(|| format!("{name} is missing"))
}

async fn apply_until_stable(
    netlink: &Handle,
    observed: &mut plan::Observed,
    wanted: &plan::Wanted<'_>,
) -> Result<()> {
    for _ in 0..4 {
        let steps = plan::plan(observed, wanted);
        if steps.is_empty() {
            return Ok(());
        }
        for step in steps {
            apply::perform(netlink, step).await?;
        }
        *observed = observe::everything(netlink).await?;
    }
    bail!("something keeps undoing {:?}", plan::plan(observed, wanted))
}

/// The transit network has no IPv6 subnet, but the router answers on its link-local address.
async fn router_link_local(netlink: &Handle, link: u32, transit: &Transit) -> Result<Ipv6Addr> {
    for _ in 0..10 {
        if let Some(mac) = observe::neighbour(netlink, link, transit.gateway).await? {
            return Ok(plan::link_local(mac));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    bail!("cannot route IPv6 yet: the router at {} does not answer ARP", transit.gateway)
}
