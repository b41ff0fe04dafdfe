//! The nftables rules that count each connection's traffic, and what the firewall drops. No I/O.
//!
//! Named counters in a table that is never deleted outlive every SA, daemon and agent.

use std::{collections::BTreeSet, fmt::Write};

use ipnet::IpNet;

use super::boundary::{Boundary, address_family, family, set};
use crate::model::{ConnectionId, Discard, Job, Tunnel, is_any_peer, overlap};

/// A later format of the counters' names must take another table.
pub const TABLE: &str = "neutron_vpn_count";
pub const REMOVAL: &str = "table inet neutron_vpn_count\ndelete table inet neutron_vpn_count\n";

/// Each way has a chain, and a counter for each connection, that bear its name.
struct Way {
    name: &'static str,
    local: &'static str,
    peer: &'static str,
}

const WAYS: [Way; 2] =
    [Way { name: "in", local: "daddr", peer: "saddr" }, Way { name: "out", local: "saddr", peer: "daddr" }];

/// Returns a counter's connection, and whether it counts what comes in.
pub fn counted_by(counter: &str) -> Option<(ConnectionId, bool)> {
    let (way, id) = counter.split_once('_')?;
    Some((id.parse().ok()?, way == WAYS[0].name))
}

/// Returns the rules, and further ones for connections that only the peer's address tells apart.
pub fn rules(job: &Job, boundary: &Boundary) -> [String; 2] {
    let running: Vec<_> = job.running().collect();
    let overlapping = overlapping(&running);
    // On the L3 agent's router, another local subnet can reach a peer's subnet without the tunnel.
    let has_one_side =
        running.windows(2).all(|two| two[0].1.settings.subnets.local() == two[1].1.settings.subnets.local());
    let is_known_by_peer = matches!(boundary, Boundary::Everything) || has_one_side;
    let (mut shared, alone): (Vec<_>, Vec<_>) =
        running.into_iter().partition(|(id, _)| overlapping.contains(id) || !is_known_by_peer);
    // The kernel prefers the narrowest policy, and a packet counts for the first rule that it meets.
    let widest = |subnets: &[IpNet]| subnets.iter().map(IpNet::prefix_len).min().map_or(0, i32::from);
    shared.sort_by_key(|(_, tunnel)| {
        -widest(tunnel.settings.subnets.peer()) - widest(tunnel.settings.subnets.local())
    });

    let (mut counters, mut chains, mut by_gateway) = (String::new(), String::new(), String::new());
    for way in &WAYS {
        let name = way.name;
        for id in job.router.connections.keys() {
            let _ = writeln!(counters, "    counter {name}_{id} {{}}");
        }
        let listed: String =
            shared.iter().map(|&(id, tunnel)| format!("        {}\n", way.rule(id, tunnel, ""))).collect();
        let _ = write!(chains, "    chain count_{name} {{\n{listed}    }}\n");
        // The chains are numbered, so that those of deleted connections do not pile up.
        for (number, (id, _)) in alone.iter().enumerate() {
            let _ = writeln!(chains, "    chain {name}_{number} {{ counter name \"{name}_{id}\" accept; }}");
        }
        for &(id, tunnel) in
            shared.iter().rev().filter(|(id, tunnel)| overlapping.contains(id) && !is_any_peer(tunnel.peer))
        {
            let outer = address_family(tunnel.peer);
            let gateway = format!("ipsec {name} {outer} {} {} ", way.peer, tunnel.peer);
            let _ = writeln!(
                by_gateway,
                "insert rule inet {TABLE} count_{name} {}",
                way.rule(id, tunnel, &gateway)
            );
        }
    }
    // This hook comes just before the firewall's, whose two conditions it repeats.
    let (clear_in, clear_out) = (Discard::ClearIn, Discard::ClearOut);
    let count = |counter| format!("counter name \"{counter}\" accept");
    let sorting = boundary.shortcuts("goto count_out", "goto count_in")
        + &boundary.clear_out(&count(clear_out))
        + &boundary.clear_in(&count(clear_in))
        + &boundary.tunnelled("goto count_out", "goto count_in");
    let maps: String = WAYS.iter().map(|way| way.maps(&alone)).collect();
    let rules = format!(
        r#"table inet {TABLE}
flush table inet {TABLE}
table inet {TABLE} {{
    counter {clear_in} {{}}
    counter {clear_out} {{}}
{counters}{chains}    chain forward {{
        type filter hook forward priority -1; policy accept;
{sorting}    }}
}}
{maps}"#
    );
    [rules, by_gateway]
}

/// Returns the connections that have some of their peer's addresses in common with another.
fn overlapping(running: &[(ConnectionId, &Tunnel)]) -> BTreeSet<ConnectionId> {
    let subnets = running
        .iter()
        .flat_map(|&(id, tunnel)| tunnel.settings.subnets.peer().iter().map(move |&net| (net, id)));
    let mut subnets: Vec<_> = subnets.collect();
    // In this order each subnet is followed by those inside it.
    subnets.sort();
    let mut found = BTreeSet::new();
    let mut rest = &subnets[..];
    while let Some(&(outer, owner)) = rest.first() {
        let (group, later) = rest.split_at(rest.iter().take_while(|(net, _)| overlap(outer, *net)).count());
        if group.iter().any(|&(_, id)| id != owner) {
            found.extend(group.iter().map(|&(_, id)| id));
        }
        rest = later;
    }
    found
}

impl Way {
    /// Returns each family's map, which leads to each connection's chain. One lookup finds the counter,
    /// however many there are.
    ///
    /// The maps are named and use `typeof`, because any other map from nft 1.1.2 or later crashes an older nft.
    fn maps(&self, connections: &[(ConnectionId, &Tunnel)]) -> String {
        let (name, peer) = (self.name, self.peer);
        let mut script = String::new();
        for ip in ["ip", "ip6"] {
            let mut elements = Vec::new();
            for (number, (_, tunnel)) in connections.iter().enumerate() {
                let subnets = &tunnel.settings.subnets;
                if family(subnets) == ip {
                    let peers = IpNet::aggregate(&subnets.peer().to_vec());
                    elements.extend(peers.iter().map(|subnet| format!("{subnet} : goto {name}_{number}")));
                }
            }
            // nft 1.0.6 sends a new map with its elements, so their chains must come first.
            let map = format!("inet {TABLE} {name}_by_{ip}");
            let _ = writeln!(script, "add map {map} {{ typeof {ip} {peer} : verdict; flags interval; }}");
            let _ = writeln!(script, "flush map {map}");
            if !elements.is_empty() {
                let _ = writeln!(script, "add element {map} {{ {} }}", elements.join(", "));
                let _ = writeln!(
                    script,
                    "insert rule inet {TABLE} count_{name} {ip} {peer} vmap @{name}_by_{ip}"
                );
            }
        }
        script
    }

    fn rule(&self, id: ConnectionId, tunnel: &Tunnel, condition: &str) -> String {
        let subnets = &tunnel.settings.subnets;
        let (ip, local, peer) = (family(subnets), set(subnets.local()), set(subnets.peer()));
        format!(
            "{ip} {} {local} {ip} {} {peer} {condition}counter name \"{}_{id}\" accept",
            self.local, self.peer, self.name
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Settings, Subnets, examples::*};

    #[test]
    fn only_connections_whose_peer_subnets_meet_need_rules_of_their_own() {
        let table: [(&[&str], &[u8]); 4] = [
            (&["10.8.0.0/24", "10.8.1.0/24"], &[]),
            (&["10.8.0.0/16 10.8.1.0/24", "10.9.0.0/16"], &[]),
            (&["10.8.0.0/24", "10.9.0.0/24", "10.8.0.0/24"], &[0, 2]),
            (&["10.8.1.0/24", "10.8.200.0/24", "10.9.0.0/24", "10.8.0.0/16"], &[0, 1, 3]),
        ];
        for (peers, expected) in table {
            let with = |peer| {
                tunnel(Settings {
                    subnets: Subnets::new(nets("10.1.0.0/24"), nets(peer)).unwrap(),
                    ..settings(1)
                })
            };
            let tunnels: Vec<_> = peers.iter().copied().map(with).collect();
            let running: Vec<_> = (0..).map(connection_id).zip(&tunnels).take(peers.len()).collect();
            assert_eq!(
                overlapping(&running),
                expected.iter().copied().map(connection_id).collect(),
                "{peers:?}"
            );
        }
    }
}
