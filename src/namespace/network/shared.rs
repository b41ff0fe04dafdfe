//! What is ours in the L3 agent's namespaces: nftables tables. Their ports, routes and sysctls are only read.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    path::PathBuf,
    thread,
};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::{
    boundary::{Boundary, address_family},
    counters, exemption, firewall, observe, optional_rules,
    plan::{Link, Observed},
};
use crate::{
    model::{Gateway, Job, RouterId},
    namespace::{
        netns::{Namespace, with_own_runtime},
        nft,
    },
};

const EXTERNAL: &str = "qg-";
const VRRP: &str = "ha-";
/// A distributed router's `snat-` namespace has the second kind.
const INTERNAL: [&str; 2] = ["qr-", "sg-"];
/// This stands in until the ports are there.
const USUAL_MTU: u32 = 1500;

pub struct SharedNetwork {
    nft: PathBuf,
    /// The firewall's record for each router, with the namespace that it is true of.
    records: Mutex<HashMap<RouterId, (u64, String)>>,
}

impl SharedNetwork {
    pub fn new() -> Result<Self> {
        Ok(Self { nft: nft::find()?, records: Mutex::default() })
    }

    /// Returns the routers in whose namespaces an earlier run has left rules. It blocks.
    pub fn routers_with_rules() -> Result<BTreeSet<RouterId>> {
        let search = || {
            let mut found = BTreeSet::new();
            for router in Namespace::list_shared()? {
                for namespace in Namespace::open_shared(router)? {
                    namespace.enter()?;
                    found.extend(counters::exist()?.then_some(router));
                }
            }
            Ok(found)
        };
        thread::spawn(search).join().map_err(|_| anyhow!("a thread ended without a result"))?
    }

    /// Returns how the gateway stands, and whether the rules are in place.
    ///
    /// A standby gets them too, and so does a namespace that has no port yet, so that no first packet is in the clear.
    pub async fn converge(&self, namespace: &Namespace, job: &Job) -> Result<(Gateway, Result<()>)> {
        let is_current = |(inode, _): &(u64, String)| *inode == namespace.inode();
        let last = self.records.lock().get(&job.id).cloned().filter(is_current).unwrap_or_default().1;
        let (nft, inside, own_job) = (self.nft.clone(), namespace.clone(), job.clone());
        let (gateway, record) = with_own_runtime(async move || {
            inside.enter()?;
            let (job, observed) = (&own_job, observe::everything(&observe::connect()?).await?);
            let addresses = external_addresses(job);
            let rules = rules(job, &observed.links, &addresses);
            let record = firewall::ensure(&nft, &inside, &last, &rules, &job.router).await;
            Ok((gateway(&observed, &addresses), record))
        })
        .await?;
        let keep = |record: Option<_>| {
            self.records.lock().extend(record.map(|record| (job.id, (namespace.inode(), record))));
        };
        Ok((gateway, record.map(keep)))
    }

    pub fn forget(&self, router: RouterId) {
        self.records.lock().remove(&router);
    }
}

fn external_addresses(job: &Job) -> BTreeSet<IpAddr> {
    let valid = job.router.connections.values().filter_map(|connection| connection.settings.as_ref().ok());
    let named = valid.flat_map(|each| [each.external.v4.map(IpAddr::V4), each.external.v6.map(IpAddr::V6)]);
    named.flatten().chain(job.tunnels().iter().map(|tunnel| tunnel.local)).collect()
}

fn rules(job: &Job, links: &[Link], addresses: &BTreeSet<IpAddr>) -> firewall::Rules {
    let mtu = |prefixes: &[&str]| {
        let named = links.iter().filter(|link| prefixes.iter().any(|prefix| link.name.starts_with(prefix)));
        named.map(|link| link.mtu).min().unwrap_or(USUAL_MTU)
    };
    let matching = |field| {
        let one = |address: &IpAddr| format!("{} {field} {address}", address_family(*address));
        addresses.iter().map(one).collect::<Vec<_>>()
    };
    // A connection whose settings have become invalid runs on with the last valid ones.
    let (known, tunnels) = (job.subnets(), job.tunnels());
    let boundary = Boundary::of_pairs(known.iter().chain(tunnels.iter().map(|each| &each.settings.subnets)));
    let changing = firewall::rules(&tunnels, &boundary, mtu(&[EXTERNAL]), mtu(&INTERNAL))
        + &exemption::rules(&boundary, &matching("saddr"));
    let optional = optional_rules::all(job, &boundary, &matching("daddr"));
    firewall::Rules { lasting: exemption::zone_chain(), changing, optional }
}

/// Without a valid connection the router's `addresses` are unknown, and any will do.
fn gateway(observed: &Observed, addresses: &BTreeSet<IpAddr>) -> Gateway {
    let named = |prefix| observed.links.iter().filter(move |link| link.name.starts_with(prefix));
    let is_ours = |address: IpAddr| addresses.is_empty() || addresses.contains(&address);
    let at_work =
        named(EXTERNAL).find(|link| link.up && link.addresses.iter().any(|each| is_ours(each.addr())));
    let is_ha = named(VRRP).next().is_some();
    match at_work {
        Some(link) => {
            let routes = observed.routes.iter().filter(|route| route.link == link.index);
            Gateway::Ready { is_ha, next_hops: routes.map(|route| route.via).collect() }
        }
        None if is_ha => Gateway::Standby,
        None if named(EXTERNAL).next().is_some() => Gateway::Unready,
        None => Gateway::Absent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::nets;

    #[test]
    fn the_ports_say_whether_this_host_has_the_router() {
        let link = |name: &str, up, addresses| Link {
            name: name.into(),
            up,
            addresses: nets(addresses),
            ..Link::default()
        };
        let vrrp = link("ha-1", true, "169.254.192.1/18");
        let ready = |is_ha| Gateway::Ready { is_ha, next_hops: Vec::new() };
        let table = [
            (vec![link("qr-1", true, "10.1.0.1/24")], Gateway::Absent),
            (vec![link("qg-1", true, "198.18.0.5/16")], ready(false)),
            (vec![link("qg-1", false, "198.18.0.5/16")], Gateway::Unready),
            (vec![link("qg-1", true, "198.18.0.6/32")], Gateway::Unready),
            (vec![link("qg-1", true, "198.19.0.5/16"), link("qg-2", true, "198.18.0.5/16")], ready(false)),
            (vec![vrrp.clone()], Gateway::Standby),
            (vec![vrrp.clone(), link("qg-1", false, "198.18.0.5/16")], Gateway::Standby),
            (vec![vrrp, link("qg-1", true, "198.18.0.5/16")], ready(true)),
        ];
        for (links, expected) in table {
            let observed = Observed { links, routes: Vec::new() };
            assert_eq!(gateway(&observed, &["198.18.0.5".parse().unwrap()].into()), expected, "{observed:?}");
        }
    }
}
