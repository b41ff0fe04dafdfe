//! What is wrong with a connection that its status does not show.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{ConnectionId, Subnets, Transit, words};

words!(WarningKind, "kind of warning" {
    InTheClear = "in-the-clear",
    Overlap = "overlap",
    MissingPair = "missing-pair",
    Narrowed = "narrowed",
    OutsidePolicy = "outside-policy",
    OneWay = "one-way",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: WarningKind,
    /// A peer may have chosen a part of this text.
    pub detail: String,
}

/// A connection that has no warning has no entry.
pub type Warnings = BTreeMap<ConnectionId, Vec<Warning>>;

impl WarningKind {
    /// Describes the first of several cases, and counts the others. Returns `None` if there is no case.
    pub fn of_first(self, mut cases: impl Iterator<Item = String>) -> Option<Warning> {
        let first = cases.next()?;
        let detail = match cases.count() {
            0 => first,
            more => format!("{first} (and {more} more like it)"),
        };
        Some(Warning { kind: self, detail })
    }
}

/// Returns the faults in how the tenant's router routes these subnets, whether or not the tunnel is up.
///
/// Neutron gives the router a static route to each peer subnet. OVN prefers the longest prefix, then a connected
/// network, and balances over whatever still ties.
pub fn route_warnings(subnets: &Subnets, transit: Option<&Transit>) -> Vec<Warning> {
    // The halves of the default route mean "all that has no better route", so a better one is no fault.
    let specific = || subnets.peer().iter().filter(|peer| peer.prefix_len() > 1);

    let ties = subnets.peer().iter().filter(|peer| peer.prefix_len() == 0).map(|peer| {
        let halves = if subnets.is_ipv6() { "::/1 and 8000::/1" } else { "0.0.0.0/1 and 128.0.0.0/1" };
        format!(
            "the route to the peer subnet {peer} ties with the router's default route, so some traffic leaves \
             in the clear; use {halves} instead"
        )
    });
    let external = transit.into_iter().flat_map(|transit| &transit.external.addresses).map(IpNet::trunc);
    let bypasses = external.flat_map(|external| {
        specific().filter(move |peer| peer.contains(&external)).map(move |peer| {
            format!("the peer subnet {peer} holds the external network {external}, and traffic to that leaves in the clear")
        })
    });
    let overlaps = specific().flat_map(|peer| {
        subnets.local().iter().filter_map(move |local| {
            let loser = match (peer.contains(local), local.contains(peer)) {
                (true, _) => "the peer's",
                (false, true) => "the local",
                (false, false) => return None,
            };
            Some(format!(
                "the peer subnet {peer} overlaps the local subnet {local}, so {loser} hosts in both cannot be reached"
            ))
        })
    });
    let all =
        [WarningKind::InTheClear.of_first(ties.chain(bypasses)), WarningKind::Overlap.of_first(overlaps)];
    all.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::{WarningKind::*, *};
    use crate::model::examples::{nets, transit};

    #[test]
    fn routes_that_tie_or_lose_are_named() {
        type Expected = &'static [(WarningKind, &'static str)];
        let table: [(&str, &str, Expected); 10] = [
            ("10.1.0.0/24", "10.9.0.0/24", &[]),
            ("10.1.0.0/24", "0.0.0.0/1 128.0.0.0/1", &[]),
            ("10.1.0.0/24", "198.18.7.0/24", &[]),
            ("10.1.0.0/24", "10.9.0.0/0", &[(InTheClear, "in the clear; use 0.0.0.0/1 and 128.0.0.0/1")]),
            ("fd00:1::/64", "::/0", &[(InTheClear, "in the clear; use ::/1 and 8000::/1")]),
            ("10.1.0.0/24", "198.18.0.0/16", &[(InTheClear, "external network 198.18.0.0/16")]),
            ("10.1.0.0/24", "198.0.0.0/8 0.0.0.0/0", &[(InTheClear, "(and 1 more like it)")]),
            ("10.1.0.0/24", "10.1.0.0/24", &[(Overlap, "the peer's hosts")]),
            ("10.1.0.0/24", "10.0.0.0/8", &[(Overlap, "the peer's hosts")]),
            ("10.1.0.0/24", "10.1.0.128/25", &[(Overlap, "the local hosts")]),
        ];
        for (local, peer, expected) in table {
            let found = route_warnings(&Subnets::new(nets(local), nets(peer)).unwrap(), Some(&transit(1)));
            assert_eq!(found.len(), expected.len(), "{peer}: {found:?}");
            for (warning, (kind, words)) in found.iter().zip(expected) {
                assert!(warning.kind == *kind && warning.detail.contains(words), "{peer}: {warning:?}");
            }
        }
    }
}
