//! What the kernel has counted in a router's namespace.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ConnectionId, words};

/// The tenant's own packets, before encryption and after decryption.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub packets_in: u64,
    pub packets_out: u64,
}

words!(Discard, "cause of a dropped packet" {
    Replay = "replay",
    Integrity = "integrity",
    NoState = "no-state",
    NoPolicy = "no-policy",
    /// Any other of the kernel's IPsec errors.
    Other = "other",
    ClearIn = "firewall-clear-in",
    ClearOut = "firewall-clear-out",
    IkeFlood = "firewall-ike-flood",
});

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub connections: BTreeMap<ConnectionId, Totals>,
    /// The kernel counts dropped packets for the whole namespace.
    pub discards: BTreeMap<Discard, u64>,
}
