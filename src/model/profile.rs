//! The two kinds of cloud. They differ in where routers come from, and in what is ours in their namespaces.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Profile {
    /// Neutron schedules routers to this agent, which gives each a namespace.
    #[default]
    Ovn,
    /// The routers and their namespaces are the L3 agent's, and only IPsec and its rules are ours.
    L3,
}

/// What the L3 agent has made of a router's external side on this host.
#[derive(Clone, Debug, PartialEq)]
pub enum Gateway {
    /// There is no namespace, or no port in it yet.
    Absent,
    /// The router is highly available, and its address is on another host or on none.
    Standby,
    /// The router has no other host, and its external port is down or lacks the address.
    Unready,
    Ready {
        is_ha: bool,
        next_hops: Vec<IpAddr>,
    },
}
