//! What a daemon has loaded and negotiated, and what follows from it. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use crate::model::{ConnectionId, Established, owner, selectors_cover};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub definitions: Vec<Definition>,
    /// Those that are being deleted are left out.
    pub ikes: Vec<Ike>,
    /// Only those that carry traffic.
    pub children: Vec<Child>,
    /// The connections for which the daemon is asking a peer.
    pub pending: BTreeSet<ConnectionId>,
}

/// What can be initiated: a `conn`, or one pair of its subnets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub name: String,
    pub local: Vec<IpNet>,
    pub remote: Vec<IpNet>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ike {
    pub id: u64,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Child {
    pub id: u64,
    pub ike: u64,
    pub definition: Definition,
    pub peer: Option<IpAddr>,
    pub ike_algorithms: String,
    pub algorithms: String,
    pub is_transport: bool,
    pub nat_traversal: bool,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Definition {
    fn pair(&self) -> Option<(IpNet, IpNet)> {
        match (&self.local[..], &self.remote[..]) {
            (&[local], &[remote]) => Some((local, remote)),
            _ => None,
        }
    }
}

impl State {
    pub fn definitions_of(&self, id: ConnectionId) -> impl Iterator<Item = &Definition> {
        self.definitions.iter().filter(move |definition| owner(&definition.name) == Some(id))
    }

    pub fn children_of(&self, id: ConnectionId) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(move |child| owner(&child.definition.name) == Some(id))
    }

    pub fn is_up(&self, id: ConnectionId) -> bool {
        self.children_of(id).next().is_some()
    }

    pub fn is_defined(&self, id: ConnectionId) -> bool {
        self.definitions_of(id).next().is_some()
    }

    /// The connections that have an SA of either kind.
    pub fn owners(&self) -> BTreeSet<ConnectionId> {
        let children = self.children.iter().map(|child| &child.definition.name);
        children.chain(self.ikes.iter().map(|ike| &ike.name)).filter_map(|name| owner(name)).collect()
    }

    fn missing_pairs(&self, id: ConnectionId) -> impl Iterator<Item = (&str, (IpNet, IpNet))> {
        let pairs = self.definitions_of(id).filter_map(|each| Some((each.name.as_str(), each.pair()?)));
        let covers = |Child { definition, .. }: &Child, pair| {
            selectors_cover(&definition.local, &definition.remote, pair)
        };
        pairs.filter(move |&(_, pair)| !self.children_of(id).any(|child| covers(child, pair)))
    }

    /// All subnets at once where a definition allows it, unless the peer has refused that.
    pub fn to_initiate(&self, id: ConnectionId, split: bool) -> Vec<&str> {
        let pairs: Vec<_> = self.missing_pairs(id).map(|(name, _)| name).collect();
        let combined = self.definitions_of(id).filter(|each| each.pair().is_none());
        let combined: Vec<_> = combined.map(|each| each.name.as_str()).collect();
        if self.is_up(id) || combined.is_empty() || (split && !pairs.is_empty()) { pairs } else { combined }
    }

    pub fn established(
        &self,
        id: ConnectionId,
        follows_policy: impl Fn(&Child) -> bool,
    ) -> Option<Established> {
        let newest = self.children_of(id).max_by_key(|child| child.id)?;
        Some(Established {
            sa_count: self.children_of(id).count(),
            ike_algorithms: newest.ike_algorithms.clone(),
            ipsec_algorithms: newest.algorithms.clone(),
            follows_policy: self.children_of(id).all(follows_policy),
            nat_traversal: newest.nat_traversal,
            bytes_in: self.children_of(id).map(|child| child.bytes_in).sum(),
            bytes_out: self.children_of(id).map(|child| child.bytes_out).sum(),
            missing_pairs: self.missing_pairs(id).map(|(_, pair)| pair).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::{connection_id, nets};

    #[test]
    fn subnets_are_offered_together_and_then_pair_by_pair() {
        let id = connection_id(1);
        let definition = |suffix: &str, remote: &str| Definition {
            name: format!("{id}{suffix}"),
            local: nets("10.1.0.0/24"),
            remote: nets(remote),
        };
        let (both, one, other) = ("10.8.0.0/24 10.9.0.0/24", "10.8.0.0/24", "10.9.0.0/24");
        let all = [definition("", both), definition("_0", one), definition("_1", other)];
        let table: [(&[Definition], &str, bool, &[&str]); 7] = [
            (&all, "", false, &[""]),
            (&all, "", true, &["_0", "_1"]),
            (&all, "10.8.0.0/25", false, &["_1"]),
            (&all, both, false, &[]),
            (&all[1..], "", false, &["_0", "_1"]),
            (&all[..1], "", true, &[""]),
            (&all[..1], one, false, &[]),
        ];
        for (row, (definitions, carried, split, expected)) in table.into_iter().enumerate() {
            let child = Child { definition: definition("", carried), ..Child::default() };
            let children = Vec::from_iter((!carried.is_empty()).then_some(child));
            let state = State { definitions: definitions.into(), children, ..State::default() };
            let suffixes: Vec<_> = state.to_initiate(id, split).iter().map(|name| &name[36..]).collect();
            assert_eq!(suffixes, expected, "row {row}");
        }
    }
}
