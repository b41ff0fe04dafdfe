//! What is known of the connections and daemons beyond the released `Observed` and `Snapshot`, which can gain no field.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Cause, ConnectionId, Counters, FenceCause, OvnRelease, Profile, Quote, RouterId, Warnings, words,
};

/// Each connection that stands by, with the one that sends in its place.
pub type Standbys = BTreeMap<ConnectionId, ConnectionId>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub profile: Profile,
    /// These HA routers are ready here, and at work on another host.
    pub standby_routers: Vec<RouterId>,
    pub warnings: Warnings,
    pub standbys: Standbys,
    /// These connections depend on an SA of an earlier daemon.
    pub inherited: BTreeMap<ConnectionId, Successor>,
    pub daemons: BTreeMap<RouterId, DaemonDetails>,
    pub fences: BTreeMap<RouterId, FenceCause>,
    pub is_drained: bool,
    /// How many routers have come from another chassis.
    pub arrived: u64,
    pub connections: BTreeMap<ConnectionId, ConnectionDetails>,
    pub strangers: BTreeMap<RouterId, Vec<Stranger<Timestamp>>>,
    pub counters: BTreeMap<RouterId, Counters>,
    /// The counters of these routers could not be read.
    pub uncounted: BTreeSet<RouterId>,
    /// Why the history is not being recorded.
    pub history_problem: Option<String>,
    pub ovn_release: Option<OvnRelease>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConnectionDetails {
    /// This takes the place of the snapshot's reason, which has no word for it.
    pub cause: Option<Cause>,
    pub local_subnets: Vec<IpNet>,
    pub peer_subnets: Vec<IpNet>,
    /// The peer's address as it is configured, or as its name has resolved.
    pub peer_address: Option<IpAddr>,
    pub mtu: Option<u16>,
    pub next_attempt: Option<Timestamp>,
    pub sas: Vec<SaDetails<Timestamp>>,
    /// The drops since the agent began to look after the connection.
    pub drops: BTreeMap<Cause, u64>,
    pub last_drop: Option<LastDrop<Timestamp>>,
    pub quote: Option<Quote>,
    /// The connection has had its status ever since the agent first saw it, and perhaps for longer.
    pub is_as_found: bool,
}

/// A child SA together with those that it has replaced. `T` is a kind of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SaDetails<T> {
    pub local_subnets: Vec<IpNet>,
    pub peer_subnets: Vec<IpNet>,
    pub peer_address: Option<IpAddr>,
    pub next_rekey: Option<T>,
    pub last_packet_in: Option<T>,
    pub last_packet_out: Option<T>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastDrop<T> {
    pub time: T,
    pub reason: Cause,
    pub detail: String,
}

/// An address that has tried to negotiate with a router, and matches none of its connections.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stranger<T> {
    pub address: IpAddr,
    pub attempts: u64,
    pub last_attempt: T,
}

impl ConnectionDetails {
    /// The address that the SAs have, which differs from the configured one for a peer that may be anywhere.
    pub fn real_peer(&self) -> Option<IpAddr> {
        self.sas.iter().find_map(|sa| sa.peer_address)
    }

    /// The address that the SAs have, or else the one that is tried.
    pub fn known_peer(&self) -> Option<IpAddr> {
        self.real_peer().or(self.peer_address)
    }

    pub fn next_rekey(&self) -> Option<Timestamp> {
        self.sas.iter().filter_map(|sa| sa.next_rekey).min()
    }
}

words!(
    /// How an inherited SA will be replaced: by our own negotiation, or only by the peer's.
    Successor, "successor" { Negotiating = "negotiating", AwaitsPeer = "waiting-for-peer" }
);

/// `schemas/status.json` describes these fields.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DaemonDetails {
    pub program: String,
    pub version: String,
    pub pid: i32,
    pub stale: bool,
    pub replaced_files: Vec<String>,
    pub sandboxed: bool,
    pub missing_walls: Vec<Wall>,
}

words!(Wall, "part of the sandbox" {
    Files = "files",
    Processes = "processes",
    BoundingSet = "bounding-set",
    Seccomp = "seccomp",
    Limits = "limits",
    Cgroup = "cgroup",
});

impl Details {
    /// Adds another router's warnings, standbys, inherited SAs and daemon. The other fields are left alone.
    pub fn include(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.standbys.extend(other.standbys);
        self.inherited.extend(other.inherited);
        self.daemons.extend(other.daemons);
    }
}
