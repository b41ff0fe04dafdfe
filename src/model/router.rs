//! A router's VPN services, merged, and the server's list of them.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Connection, ConnectionId, RouterId, ServiceId, Status};

/// A router's services and connections. It holds no status, or the agent's own reports would look like changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Router {
    pub services: BTreeMap<ServiceId, Service>,
    pub connections: BTreeMap<ConnectionId, Connection>,
}

impl Router {
    /// Whether both the connection and its service are administratively up.
    pub fn enables(&self, connection: &Connection) -> bool {
        connection.admin_up && self.services.get(&connection.service).is_some_and(|s| s.admin_up)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub labels: Labels,
    pub admin_up: bool,
}

/// What IPsec cannot see of an object. All of it is unchecked text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    pub project: String,
    pub name: String,
    /// The non-empty text fields that no typed field holds, less `status` and `psk`, for operators' templates,
    /// and the two identities as the server sent them. A nested one is keyed like `ikepolicy.name`.
    pub extra: Arc<BTreeMap<String, String>>,
}

/// One answer to `get_vpn_services_on_host`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listing {
    pub routers: BTreeMap<RouterId, Router>,
    /// The status that the server holds for each service and connection, unless it is pending.
    pub statuses: BTreeMap<Uuid, Status>,
    /// Some entry had no readable id or `router_id`, so absence from this listing proves nothing.
    pub partial: bool,
}

impl Listing {
    /// Adds the services, connections and statuses of `other`.
    pub fn include(&mut self, other: &Self) {
        for (&id, router) in &other.routers {
            let merged = self.routers.entry(id).or_default();
            merged.services.extend(router.services.clone());
            merged.connections.extend(router.connections.clone());
        }
        self.statuses.extend(&other.statuses);
        self.partial |= other.partial;
    }
}
