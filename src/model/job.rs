//! One pass over one router: what it is given and what it finds.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use super::{
    ids::{ConnectionId, RouterId},
    router::Router,
    subnets::Subnets,
    transit::Transit,
    tunnel::{Observed, Order, Tunnel, Wanted},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub id: RouterId,
    pub router: Arc<Router>,
    /// The router's ports, which the L3 profile does not use. In the OVN profile, a pass without them only looks
    /// after a daemon that already runs.
    pub transit: Option<Arc<Transit>>,
    /// The chassis's Geneve endpoint.
    pub encap_ip: Option<IpAddr>,
    /// The server is within reach, and `router` is still what it last said.
    pub is_confirmed: bool,
    /// The enabled connections.
    pub wanted: BTreeMap<ConnectionId, Wanted>,
    pub depth: Depth,
    /// The orders for the daemon, which are carried out from first to last.
    pub orders: Vec<(ConnectionId, Order)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Nothing has changed since a full pass: carry out the orders and list the SAs.
    Tunnels,
    /// Also converge the namespace, the daemon and its configuration.
    Full,
}

impl Job {
    pub fn tunnels(&self) -> Vec<Tunnel> {
        self.running().map(|(_, tunnel)| tunnel.clone()).collect()
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = (ConnectionId, &Tunnel)> {
        self.wanted.iter().filter_map(|(&id, wanted)| match wanted {
            Wanted::Run(tunnel) => Some((id, tunnel)),
            Wanted::Keep => None,
        })
    }

    /// Returns the connections that have a pair of subnets in common with another, the most preferred first.
    ///
    /// The order is by name and then by id, so it is the same on every chassis, and a tenant can choose it.
    pub(crate) fn redundant(&self) -> Vec<(ConnectionId, &Tunnel)> {
        let all: Vec<_> = self.running().collect();
        let has_rival = |&(id, tunnel): &(ConnectionId, &Tunnel)| {
            let subnets = &tunnel.settings.subnets;
            all.iter().any(|(other, its)| *other != id && its.settings.subnets.shares_pair_with(subnets))
        };
        let mut redundant: Vec<_> = all.iter().copied().filter(has_rival).collect();
        redundant.sort_by_key(|(id, _)| self.router.connections.get(id).map(|each| &each.labels.name));
        redundant
    }

    /// Returns the subnets of every valid connection, enabled or not.
    pub fn subnets(&self) -> Vec<Subnets> {
        let valid =
            self.router.connections.values().filter_map(|connection| connection.settings.as_ref().ok());
        valid.map(|settings| settings.subnets.clone()).collect()
    }

    pub fn has_unknown_subnets(&self) -> bool {
        self.router.connections.values().any(|connection| connection.settings.is_err())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// Each wanted connection as the daemon has it, or `None` if no daemon could be asked.
    pub tunnels: Option<BTreeMap<ConnectionId, Observed>>,
    /// The failure that calls for another pass.
    pub failure: Option<String>,
}
