//! Which of the packets that cross the external port belong to IPsec, in nftables' words. No I/O.
//!
//! Comparing a port's name costs more than comparing an address, so it comes after the addresses in a rule.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use crate::model::Subnets;

pub enum Boundary {
    /// The namespace is ours, and nothing may cross in the clear.
    Everything,
    /// The namespace is the L3 agent's. Each side's conditions match between the connections' subnets alone.
    Pairs { outward: Vec<String>, inward: Vec<String> },
}

impl Boundary {
    /// Connections with the same local subnets share a condition, since the router's other traffic meets each.
    pub fn of_pairs<'a>(all: impl IntoIterator<Item = &'a Subnets>) -> Self {
        let mut groups: BTreeMap<_, BTreeSet<IpNet>> = BTreeMap::new();
        for subnets in all {
            groups.entry((family(subnets), set(subnets.local()))).or_default().extend(subnets.peer());
        }
        let conditions = |((ip, local), peers): ((&str, String), BTreeSet<IpNet>)| {
            let peers = set(&Vec::from_iter(peers));
            (
                format!("{ip} saddr {local} {ip} daddr {peers}"),
                format!("{ip} saddr {peers} {ip} daddr {local}"),
            )
        };
        let (outward, inward) = groups.into_iter().map(conditions).unzip();
        Self::Pairs { outward, inward }
    }

    /// Returns rules that apply `action` to what would leave in the clear.
    pub fn clear_out(&self, action: &str) -> String {
        match self {
            Self::Everything => format!("        rt ipsec missing oifname \"vg*\" {action}\n"),
            Self::Pairs { outward, .. } => {
                rules(outward, &format!("oifname \"qg-*\" rt ipsec missing {action}"))
            }
        }
    }

    /// Returns rules that apply `action` to what has arrived in the clear.
    pub fn clear_in(&self, action: &str) -> String {
        match self {
            Self::Everything => format!("        meta ipsec missing iifname \"vg*\" {action}\n"),
            Self::Pairs { inward, .. } => {
                rules(inward, &format!("iifname \"qg-*\" meta ipsec missing {action}"))
            }
        }
    }

    /// Returns rules like `tunnelled` for packets that cannot be in the clear, so that they need meet no other rule.
    pub fn shortcuts(&self, action_out: &str, action_in: &str) -> String {
        match self {
            Self::Everything => format!(
                "        rt ipsec exists iifname \"vr*\" {action_out}\n        meta ipsec exists oifname \"vr*\" {action_in}\n"
            ),
            Self::Pairs { .. } => String::new(),
        }
    }

    /// Returns rules that apply one action to the tunnels' traffic towards the peers, and one to that from them.
    pub fn tunnelled(&self, action_out: &str, action_in: &str) -> String {
        match self {
            Self::Everything => {
                format!("        iifname \"vr*\" {action_out}\n        oifname \"vr*\" {action_in}\n")
            }
            Self::Pairs { outward, inward } => rules(outward, action_out) + &rules(inward, action_in),
        }
    }
}

pub fn rules(conditions: &[String], rest: &str) -> String {
    conditions.iter().map(|condition| format!("        {condition} {rest}\n")).collect()
}

pub fn family(subnets: &Subnets) -> &'static str {
    if subnets.is_ipv6() { "ip6" } else { "ip" }
}

pub fn address_family(address: IpAddr) -> &'static str {
    if address.is_ipv6() { "ip6" } else { "ip" }
}

/// nft refuses a set whose members overlap.
pub fn set(subnets: &[IpNet]) -> String {
    let members: Vec<_> = IpNet::aggregate(&subnets.to_vec()).iter().map(IpNet::to_string).collect();
    format!("{{ {} }}", members.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::nets;

    #[test]
    fn no_condition_joins_one_connections_local_subnets_to_anothers_peer() {
        let all =
            [("10.1.0.0/24", "10.8.0.0/24"), ("10.2.0.0/24", "10.9.0.0/24"), ("10.1.0.0/24", "10.8.1.0/24")]
                .map(|(local, peer)| Subnets::new(nets(local), nets(peer)).unwrap());
        let rules = Boundary::of_pairs(&all).tunnelled("out", "in");
        assert_eq!(
            rules.lines().map(str::trim).collect::<Vec<_>>(),
            [
                "ip saddr { 10.1.0.0/24 } ip daddr { 10.8.0.0/23 } out",
                "ip saddr { 10.2.0.0/24 } ip daddr { 10.9.0.0/24 } out",
                "ip saddr { 10.8.0.0/23 } ip daddr { 10.1.0.0/24 } in",
                "ip saddr { 10.9.0.0/24 } ip daddr { 10.2.0.0/24 } in",
            ]
        );
    }
}
