//! What a daemon has loaded and negotiated, and what follows from it. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::algorithms::Suite;
use crate::model::{ConnectionId, Established, Subnets, has_all, have_common, owner, selectors_cover};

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
    pub is_v1: bool,
    pub phase: Phase,
    /// An earlier daemon made it, and only the kernel has it.
    pub is_inherited: bool,
    /// It serves one CPU, beside another child that serves any.
    pub is_for_one_cpu: bool,
    /// The peer has narrowed the selectors to some protocols or ports.
    pub is_restricted: bool,
    /// The seconds since it was installed. Where the daemon does not say, the supervisor counts them.
    pub age: Option<u64>,
    /// The supervisor knows that it was not made with its IKE SA, so IKEv2 has had its chance to use PFS.
    pub had_own_exchange: bool,
    /// The smaller of its two SPIs, on which both ends agree, if the daemon says.
    pub spi: String,
    pub ike_algorithms: Algorithms,
    pub algorithms: Algorithms,
    pub is_transport: bool,
    pub nat_traversal: bool,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// The seconds until it is rekeyed, rounded down, if the daemon says.
    pub rekey_in: Option<u64>,
    /// The seconds since the last packet in and out, if the daemon says.
    pub idle: [Option<u64>; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Installed,
    Rekeying,
    /// IKEv1 keeps a rekeyed child until it expires. It receives, and it sends again if its successor goes.
    Replaced,
}

/// What a child carries. A rekeyed child and its successor have the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traffic {
    pub owner: ConnectionId,
    pub local: Vec<IpNet>,
    pub remote: Vec<IpNet>,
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

    pub fn covers(&self, pair: (IpNet, IpNet)) -> bool {
        selectors_cover(&self.local, &self.remote, pair)
    }

    pub fn shares_pair_with(&self, other: &Self) -> bool {
        have_common(&self.remote, &other.remote) && have_common(&self.local, &other.local)
    }

    /// Whether each of the other's pairs is also one of these.
    pub fn includes(&self, other: &Self) -> bool {
        has_all(&self.remote, &other.remote) && has_all(&self.local, &other.local)
    }
}

impl State {
    pub fn definitions_of(&self, id: ConnectionId) -> impl Iterator<Item = &Definition> {
        self.definitions.iter().filter(move |definition| definition.owner == Some(id))
    }

    pub fn children_of(&self, id: ConnectionId) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(move |child| child.definition.owner == Some(id))
    }

    /// The connection's children, less those that have a successor.
    pub fn carriers_of(&self, id: ConnectionId) -> impl Iterator<Item = &Child> {
        let has_successor = move |child: &Child| {
            self.children_of(id).any(|other| other.id > child.id && other.definition == child.definition)
        };
        self.children_of(id).filter(move |child| child.phase != Phase::Replaced || !has_successor(child))
    }

    pub fn by_traffic(&self) -> BTreeMap<Traffic, Vec<&Child>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for child in &self.children {
            if let Definition { owner: Some(owner), local, remote, .. } = child.definition.clone() {
                all.entry(Traffic { owner, local, remote }).or_default().push(child);
            }
        }
        all
    }

    pub fn ike(&self, id: u64) -> Option<&Ike> {
        self.ikes.iter().find(|ike| ike.id == id)
    }

    pub fn children_on(&self, ike: u64) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(move |child| child.ike == ike)
    }

    pub fn has_children(&self, ike: u64) -> bool {
        self.children_on(ike).next().is_some()
    }

    pub fn has_current_child(&self, name: &str) -> bool {
        self.children.iter().any(|child| child.phase != Phase::Replaced && child.definition.name == name)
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

    /// Whether an SA makes this definition needless. A replaced child does not, as nothing will rekey it.
    pub fn serves(&self, definition: &Definition) -> bool {
        let current = self.children.iter().filter(|child| child.phase != Phase::Replaced);
        let mut own = current.map(|child| &child.definition).filter(|sa| sa.owner == definition.owner);
        own.any(|sa| definition.pair().is_some_and(|pair| sa.covers(pair)) || sa.name == definition.name)
    }

    /// The connection's definitions of a single pair that are still to be negotiated.
    pub fn unserved_pairs(&self, id: ConnectionId) -> impl Iterator<Item = &Definition> {
        self.definitions_of(id).filter(|definition| definition.pair().is_some() && !self.serves(definition))
    }

    /// The pairs of these subnets that no SA of the connection carries any part of.
    pub fn uncovered(&self, id: ConnectionId, subnets: &Subnets) -> Vec<(IpNet, IpNet)> {
        let carried: Vec<_> = self.children_of(id).map(|child| &child.definition).collect();
        subnets.pairs().filter(|&pair| !carried.iter().any(|sa| sa.covers(pair))).collect()
    }

    /// Sums up the connection's children.
    pub fn established(
        &self,
        id: ConnectionId,
        follows_policy: impl Fn(&Child) -> bool,
    ) -> Option<Established> {
        let children: Vec<_> = self.carriers_of(id).collect();
        let newest = children.iter().max_by_key(|child| child.id)?;
        Some(Established {
            sa_count: children.len(),
            ike_algorithms: newest.ike_algorithms.text.clone(),
            ipsec_algorithms: newest.algorithms.text.clone(),
            follows_policy: children.iter().copied().all(follows_policy),
            nat_traversal: newest.nat_traversal,
            bytes_in: self.children_of(id).map(|child| child.bytes_in).sum(),
            bytes_out: self.children_of(id).map(|child| child.bytes_out).sum(),
            missing_pairs: self.unserved_pairs(id).filter_map(Definition::pair).collect(),
        })
    }
}
