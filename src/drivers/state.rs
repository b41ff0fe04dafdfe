//! What a daemon has loaded and negotiated, and what follows from it. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use super::algorithms::Suite;
use crate::model::{ConnectionId, Established, owner, selectors_cover};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub definitions: Vec<Definition>,
    pub ikes: Vec<Ike>,
    /// Only the children that carry traffic are listed.
    pub children: Vec<Child>,
    /// The names under which the daemon is asking a peer for a child.
    pub pending: BTreeSet<String>,
}

/// What can be initiated: all subnets of a connection, or one pair of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub name: String,
    /// The connection whose id begins the name.
    pub owner: Option<ConnectionId>,
    pub local: Vec<IpNet>,
    pub remote: Vec<IpNet>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ike {
    pub id: u64,
    pub name: String,
    pub is_responder: bool,
    pub is_half_open: bool,
    /// The seconds since it was established, if the daemon says.
    pub age: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Child {
    pub id: u64,
    pub ike: u64,
    /// The selectors here are those that were negotiated.
    pub definition: Definition,
    pub peer: Option<IpAddr>,
    /// The seconds since it was installed, if the daemon says and no rekeying is under way.
    pub age: Option<u64>,
    /// The smaller of its two SPIs, on which both ends agree. It is known where the age is.
    pub spi: String,
    pub ike_algorithms: Algorithms,
    pub algorithms: Algorithms,
    pub is_transport: bool,
    pub nat_traversal: bool,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Algorithms {
    /// `status` shows this text.
    pub text: String,
    /// Only charon's names are taken apart.
    pub suite: Suite,
}

impl Definition {
    pub fn new(name: impl Into<String>, local: Vec<IpNet>, remote: Vec<IpNet>) -> Self {
        let name = name.into();
        Self { owner: owner(&name), name, local, remote }
    }

    pub fn pair(&self) -> Option<(IpNet, IpNet)> {
        match (&self.local[..], &self.remote[..]) {
            (&[local], &[remote]) => Some((local, remote)),
            _ => None,
        }
    }
}

impl State {
    pub fn definitions_of(&self, id: ConnectionId) -> impl Iterator<Item = &Definition> {
        self.definitions.iter().filter(move |definition| definition.owner == Some(id))
    }

    pub fn children_of(&self, id: ConnectionId) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(move |child| child.definition.owner == Some(id))
    }

    pub fn is_up(&self, id: ConnectionId) -> bool {
        self.children_of(id).next().is_some()
    }

    pub fn is_defined(&self, id: ConnectionId) -> bool {
        self.definitions_of(id).next().is_some()
    }

    pub fn is_pending(&self, id: ConnectionId) -> bool {
        self.pending.iter().any(|name| owner(name) == Some(id))
    }

    /// The connections that have an SA of either kind, or an attempt, under their own name.
    pub fn owners(&self) -> BTreeSet<ConnectionId> {
        let names = self.ikes.iter().map(|ike| &ike.name).chain(&self.pending);
        let children = self.children.iter().filter_map(|child| child.definition.owner);
        names.filter_map(|name| owner(name)).chain(children).collect()
    }

    /// The connection's definitions of a single pair that no SA makes needless.
    pub fn missing_pairs(&self, id: ConnectionId) -> impl Iterator<Item = &Definition> {
        let carried: Vec<_> = self.children_of(id).map(|child| &child.definition).collect();
        self.definitions_of(id).filter(move |definition| {
            definition.pair().is_some_and(|pair| {
                !carried
                    .iter()
                    .any(|sa| sa.name == definition.name || selectors_cover(&sa.local, &sa.remote, pair))
            })
        })
    }

    /// Sums up the connection's children.
    pub fn established(
        &self,
        id: ConnectionId,
        follows_policy: impl Fn(&Child) -> bool,
    ) -> Option<Established> {
        let children: Vec<_> = self.children_of(id).collect();
        let newest = children.iter().max_by_key(|child| child.id)?;
        Some(Established {
            sa_count: children.len(),
            ike_algorithms: newest.ike_algorithms.text.clone(),
            ipsec_algorithms: newest.algorithms.text.clone(),
            follows_policy: children.iter().copied().all(follows_policy),
            nat_traversal: newest.nat_traversal,
            bytes_in: children.iter().map(|child| child.bytes_in).sum(),
            bytes_out: children.iter().map(|child| child.bytes_out).sum(),
            missing_pairs: self.missing_pairs(id).filter_map(Definition::pair).collect(),
        })
    }
}
