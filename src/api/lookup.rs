//! Looks for connections in the whole cloud.

use std::collections::BTreeMap;

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::client::Api;
use crate::model::{ConnectionId, Description, RouterId, ServiceId};

/// A project may have thousands of connections, and each service's id goes into a URL.
const MAX_FOUND: usize = 50;

#[derive(Deserialize)]
struct Connection {
    id: ConnectionId,
    name: Option<String>,
    peer_address: String,
    project_id: String,
    vpnservice_id: ServiceId,
}

#[derive(Deserialize)]
struct Service {
    id: ServiceId,
    router_id: RouterId,
}

impl Api {
    /// Returns up to `MAX_FOUND` connections. `text` must equal a connection's name, peer address or id, or the id of
    /// its project, service or router.
    pub async fn find_connections(&self, text: &str) -> Result<Vec<Description>> {
        let value = utf8_percent_encode(text, NON_ALPHANUMERIC);
        let mut filters =
            ["name", "peer_address", "project_id"].map(|field| format!("{field}={value}")).to_vec();
        if text.parse::<RouterId>().is_ok() {
            filters.extend(["id", "vpnservice_id"].map(|field| format!("{field}={value}")));
            let of_router = self.services(&format!("router_id={value}")).await?;
            filters.extend(of_router.iter().map(|service| format!("vpnservice_id={}", service.id)));
        }
        let mut found = BTreeMap::new();
        for filter in filters {
            let fields = "fields=id&fields=name&fields=peer_address&fields=project_id&fields=vpnservice_id";
            let path = format!("vpn/ipsec-site-connections?{filter}&{fields}");
            let listed: Vec<Connection> = self.list(&path, "ipsec_site_connections").await?;
            found.extend(listed.into_iter().map(|connection| (connection.id, connection)));
        }
        let found: Vec<_> = found.into_values().take(MAX_FOUND).collect();
        if found.is_empty() {
            return Ok(Vec::new());
        }
        let filter =
            Vec::from_iter(found.iter().map(|connection| format!("id={}", connection.vpnservice_id)))
                .join("&");
        let services = self.services(&filter).await?;
        let describe = |connection: Connection| {
            Some(Description {
                id: connection.id,
                name: connection.name.unwrap_or_default(),
                peer: Some(connection.peer_address),
                project: connection.project_id,
                service: connection.vpnservice_id,
                router: services.iter().find(|service| service.id == connection.vpnservice_id)?.router_id,
            })
        };
        Ok(found.into_iter().filter_map(describe).collect())
    }

    async fn services(&self, filter: &str) -> Result<Vec<Service>> {
        self.list(&format!("vpn/vpnservices?{filter}&fields=id&fields=router_id"), "vpnservices").await
    }
}
