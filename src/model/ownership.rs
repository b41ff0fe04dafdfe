//! What agents ask of each other when a router moves, and what the core knows of whose each router is.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
};

use serde::{Deserialize, Serialize};

use super::{RouterId, words};

/// A request from one agent to another. Agents of other versions may not know it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum PeerRequest {
    Ping,
    /// The router is about to move away, and is to carry on until its ports have gone.
    Keep(RouterId),
    /// The router has no owner. The fetch that this brings makes the agent its owner, without moving its ports.
    Prepare(RouterId),
}

words!(PeerAnswer, "answer" {
    Yes = "yes",
    NotYet = "not-yet",
    /// The agent is there, but is the Python agent or an older one.
    Unsupported = "unsupported",
    Silent = "silent",
    /// The request could not be sent.
    Unknown = "unknown",
});

words!(FenceCause, "cause of a fence" {
    /// Another chassis answers for the router's address.
    OtherOwner = "other-owner",
    /// Neither the control plane nor the external network answers.
    CutOff = "cut-off",
});

/// What the tasks beside the core need to know of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ownership {
    /// These routers are certainly ours.
    pub confirmed: BTreeSet<RouterId>,
    /// These may have moved without our hearing of it.
    pub doubted: BTreeSet<RouterId>,
    /// These are ours, and have their namespace and daemon.
    pub prepared: BTreeSet<RouterId>,
    /// These are prepared, and OVN has not given us both of their ports.
    pub unbound: BTreeSet<RouterId>,
    /// Each external gateway, with one router that can reach it.
    pub gateways: BTreeMap<Ipv4Addr, RouterId>,
    /// The Southbound database and RabbitMQ can be reached, and the chassis is not drained.
    pub can_take_routers: bool,
}

impl Ownership {
    pub fn has_done(&self, request: PeerRequest) -> bool {
        match request {
            PeerRequest::Prepare(router) => self.prepared.contains(&router),
            PeerRequest::Keep(router) => self.confirmed.contains(&router) || self.doubted.contains(&router),
            PeerRequest::Ping => true,
        }
    }
}

/// What those tasks tell the core.
#[derive(Clone, Debug, PartialEq)]
pub enum OwnershipEvent {
    Asked(PeerRequest),
    Fenced(RouterId, Option<FenceCause>),
    Drained(bool),
    /// Neutron has the router's ports on these hosts.
    PortHosts(RouterId, BTreeSet<String>),
}
