//! Everything that `status`, `health` and the metrics show. `schemas/status.json` describes its JSON.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    ids::{ConnectionId, RouterId, ServiceId},
    status::{Reason, Status},
    tunnel::Established,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub version: String,
    pub host: String,
    pub ready: bool,
    /// Why the agent is not ready.
    pub problem: Option<String>,
    pub links: LinkStates,
    pub last_sync: Option<Timestamp>,
    pub heartbeat_lag: u64,
    pub routers: Vec<RouterState>,
    /// The routers that were found on the host, and are left alone until Neutron says whose they are.
    pub unlisted_routers: Vec<RouterId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStates {
    pub ovs: LinkState,
    pub southbound: LinkState,
    pub rabbitmq: LinkState,
    pub neutron: LinkState,
}

impl LinkStates {
    pub fn named(&self) -> [(&'static str, &LinkState); 4] {
        [
            ("ovs", &self.ovs),
            ("southbound", &self.southbound),
            ("rabbitmq", &self.rabbitmq),
            ("neutron", &self.neutron),
        ]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkState {
    pub up: bool,
    pub since: Timestamp,
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouterState {
    pub id: RouterId,
    pub problem: Option<String>,
    pub connections: Vec<ConnectionState>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConnectionState {
    pub id: ConnectionId,
    pub service: ServiceId,
    pub project: String,
    pub name: String,
    pub peer: Option<String>,
    pub status: Status,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    pub advice: Option<String>,
    pub since: Timestamp,
    pub tunnel: Option<Established>,
}
