//! What is known of the connections and daemons beyond the released `Observed` and `Snapshot`, which can gain no field.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ConnectionId, FenceCause, RouterId, Warnings, words};

/// Each connection that stands by, with the one that sends in its place.
pub type Standbys = BTreeMap<ConnectionId, ConnectionId>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub warnings: Warnings,
    pub standbys: Standbys,
    /// These connections depend on an SA of an earlier daemon.
    pub inherited: BTreeMap<ConnectionId, Successor>,
    pub daemons: BTreeMap<RouterId, DaemonDetails>,
    pub fences: BTreeMap<RouterId, FenceCause>,
    pub is_drained: bool,
    /// How many routers have come from another chassis.
    pub arrived: u64,
}

words!(Successor, "successor" { Negotiating = "negotiating", AwaitsPeer = "waiting-for-peer" });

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
    /// Adds those of another router.
    pub fn include(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.standbys.extend(other.standbys);
        self.inherited.extend(other.inherited);
        self.daemons.extend(other.daemons);
    }
}
