//! What the tasks that hold the agent's three outside links tell it.

use std::net::IpAddr;

use super::{PortId, RouterId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RpcEvent {
    /// Calls can be made, and every request that waited in the queues has been passed on.
    Connected,
    /// The link to RabbitMQ is down. The text is the cause, which holds no password.
    Disconnected(String),
    /// The broker works, and no server takes calls.
    Unattended(String),
    Updated(Option<RouterId>),
    Added(Vec<RouterId>),
    Removed(RouterId),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SouthboundEvent {
    /// The link is down, and the text is the cause. Nothing is known of the registration until the next event.
    Disconnected(String),
    /// Our `Chassis_Private` row is missing, has no `chassis`, or lacks our keys.
    Unregistered,
    /// The agent is registered. This follows each connect and each new registration, and comes again when the host
    /// name changes.
    Registered(Registration),
    /// We caught up from two or more behind `nb_cfg`: the server may have withheld casts.
    Lapsed,
    /// An announcement that the agent asked for has been committed.
    Announced,
    /// How many `nb_cfg` bumps are unanswered, whenever that changes.
    Lag(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    pub chassis: String,
    /// The value of `Chassis.hostname`, by which Neutron knows the agent.
    pub hostname: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SwitchEvent {
    /// The replica is complete. Before this comes a `Port` event for each port that changed during the outage.
    Connected {
        /// The first address in `ovn-encap-ip`.
        encap_ip: Option<IpAddr>,
    },
    /// The link is down, and the text is the cause.
    Disconnected(String),
    /// An interface that may be ours appeared, changed its `ovn-installed` or `ofport`, or went.
    Port { id: PortId, plugged: bool, bound: bool },
}
