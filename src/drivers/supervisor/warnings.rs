//! How the SAs of a connection that is up fall short of its settings. No I/O.

use ipnet::IpNet;

use super::memory::Memory;
use crate::{
    drivers::{
        selection::{Running, Selection},
        state::{Child, State},
    },
    model::{ConnectionId, Settings, Subnets, Warning, WarningKind, Warnings, overlap},
};

pub fn all(
    selection: &Selection,
    state: &State,
    memory: &Memory,
    follows_policy: impl Fn(&Child, &Settings) -> bool,
) -> Warnings {
    let of_connection = |id, settings: &Settings| -> Vec<Warning> {
        let strays = state.carriers_of(id).filter(|child| !follows_policy(child, settings)).map(|child| {
            let mode = if child.is_transport { "transport" } else { "tunnel" };
            let (ike, ipsec) = (&child.ike_algorithms.text, &child.algorithms.text);
            format!("the policies do not say what was negotiated: IKE {ike}, IPsec {ipsec}, {mode} mode")
        });
        let one_way = memory.counters.one_way(id).map(|traffic| {
            let (local, peer) = (list(&traffic.local), list(&traffic.remote));
            format!("traffic from {local} to {peer} gets no answer, and a renewal has not helped")
        });
        let found = [
            missing(&selection.running[&id], state, memory, id),
            narrowed(&settings.subnets, state, id),
            WarningKind::OutsidePolicy.of_first(strays),
            WarningKind::OneWay.of_first(one_way),
        ];
        found.into_iter().flatten().collect()
    };
    let up = selection.tunnels().filter(|&(id, _)| state.is_up(id));
    let all = up.map(|(id, tunnel)| (id, of_connection(id, &tunnel.settings)));
    all.filter(|(_, warnings)| !warnings.is_empty()).collect()
}

fn missing(running: &Running, state: &State, memory: &Memory, id: ConnectionId) -> Option<Warning> {
    let pairs = state.uncovered(id, &running.tunnel.settings.subnets);
    let failures = state.definitions_of(id).filter_map(|definition| {
        let pair = definition.pair().filter(|pair| pairs.contains(pair))?;
        Some((pair, memory.pairs.failure(&definition.name)?))
    });
    let first_failure = failures.min_by_key(|&(pair, _)| pair);
    if first_failure.is_none() && memory.pairs.asking_for(&running.ike_name).is_some() {
        // The pairs are still being negotiated.
        return None;
    }
    let (local, peer) = first_failure.map(|(pair, _)| pair).or(pairs.first().copied())?;
    let why = first_failure.map_or(String::new(), |(_, why)| format!(": {} ({})", why.reason, why.words));
    let others = pairs[1..].iter().map(|_| String::new());
    WarningKind::MissingPair.of_first([format!("{local} to {peer} has no SA{why}")].into_iter().chain(others))
}

/// Finds the pairs that SAs cover only in part.
pub fn narrowed(subnets: &Subnets, state: &State, id: ConnectionId) -> Option<Warning> {
    let holds = |selectors: &[IpNet], subnet: &IpNet| selectors.iter().any(|each| each.contains(subnet));
    let children: Vec<_> = state.carriers_of(id).collect();
    let has_all = |child: &&Child| {
        !child.is_restricted
            && subnets.local().iter().all(|subnet| holds(&child.definition.local, subnet))
            && subnets.peer().iter().all(|subnet| holds(&child.definition.remote, subnet))
    };
    if children.iter().any(has_all) {
        return None;
    }
    let cases = subnets.pairs().filter_map(|(local, peer)| {
        let serving: Vec<_> =
            children.iter().filter(|child| child.definition.covers((local, peer))).collect();
        let first = serving.first()?;
        // Several SAs may share one side of the pair among them.
        let (mut locals, mut peers) = (Vec::new(), Vec::new());
        for definition in serving.iter().filter(|child| !child.is_restricted).map(|child| &child.definition) {
            if holds(&definition.local, &local) {
                peers.extend(&definition.remote);
            }
            if holds(&definition.remote, &peer) {
                locals.extend(&definition.local);
            }
        }
        if holds(&IpNet::aggregate(&locals), &local) || holds(&IpNet::aggregate(&peers), &peer) {
            return None;
        }
        let within = |selectors: &[IpNet], subnet: IpNet| {
            let overlapping = selectors.iter().filter(|&&each| overlap(each, subnet));
            list(&overlapping.copied().collect::<Vec<_>>())
        };
        let (near, far) = (within(&first.definition.local, local), within(&first.definition.remote, peer));
        let ports = if first.is_restricted { ", and only for some protocols or ports" } else { "" };
        Some(format!("of {local} to {peer}, the peer takes only {near} to {far}{ports}"))
    });
    WarningKind::Narrowed.of_first(cases)
}

fn list(subnets: &[IpNet]) -> String {
    const SHOWN: usize = 4;
    let shown: Vec<_> = subnets.iter().take(SHOWN).map(IpNet::to_string).collect();
    shown.join(", ") + if subnets.len() > SHOWN { " and others" } else { "" }
}
