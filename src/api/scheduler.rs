//! The requests that say where a router is, and change that.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::client::Api;
use crate::model::{PortId, RouterId};

/// A router's ports are known by their names, which anyone could give to a port, and by these owners.
const OWNERS: &str = "device_owner=network:vpn_router_gateway&device_owner=network:vpn_namespace";

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct VpnAgent {
    pub id: Uuid,
    pub host: String,
    /// A drained agent is not alive.
    pub alive: bool,
    #[serde(rename = "configurations", deserialize_with = "chassis_name")]
    pub chassis: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct VpnPort {
    pub id: PortId,
    /// The policy hides this field from all but administrators.
    #[serde(rename = "binding:host_id")]
    pub host: String,
}

fn chassis_name<'de, D: serde::Deserializer<'de>>(configurations: D) -> Result<String, D::Error> {
    Ok(Value::deserialize(configurations)?["chassis_name"].as_str().unwrap_or_default().into())
}

/// Neutron keeps a router's owner and the hosts of its two ports apart, and they can disagree.
pub trait Scheduler {
    async fn agents(&self) -> Result<Vec<VpnAgent>>;
    async fn routers_of(&self, agent: &VpnAgent) -> Result<Vec<RouterId>>;
    async fn owner(&self, router: RouterId) -> Result<Option<VpnAgent>>;
    /// This does nothing if the agent is not the owner.
    async fn unbind(&self, router: RouterId, agent: &VpnAgent) -> Result<()>;
    /// This also moves the ports, one after the other, unless the agent already is the owner.
    async fn bind(&self, router: RouterId, agent: &VpnAgent) -> Result<()>;
    async fn ports(&self, router: RouterId) -> Result<Vec<VpnPort>>;
    async fn move_port(&self, port: PortId, host: &str) -> Result<()>;
}

impl Api {
    pub async fn routers_with_ports_on(&self, host: &str) -> Result<BTreeSet<RouterId>> {
        let host = utf8_percent_encode(host, NON_ALPHANUMERIC);
        let ports: Vec<Value> =
            self.list(&format!("ports?{OWNERS}&binding:host_id={host}&fields=name"), "ports").await?;
        // The names are `vpn-gw-<router>` and `vpn-ns-<router>`.
        let router = |port: &Value| port["name"].as_str()?.splitn(3, '-').nth(2)?.parse().ok();
        Ok(ports.iter().filter_map(router).collect())
    }

    /// Neutron shows an empty list, and no error, to a user who may not see agents.
    pub async fn check(&self) -> Result<()> {
        let agents: Vec<serde::de::IgnoredAny> = self.list("agents?fields=id", "agents").await?;
        ensure!(!agents.is_empty(), "Neutron shows these credentials no agent; they need the admin role");
        Ok(())
    }
}

impl Scheduler for Api {
    async fn agents(&self) -> Result<Vec<VpnAgent>> {
        self.list("agents?binary=neutron-ovn-vpn-agent", "agents").await
    }

    async fn routers_of(&self, agent: &VpnAgent) -> Result<Vec<RouterId>> {
        #[derive(Deserialize)]
        struct Router {
            id: RouterId,
        }
        let routers: Vec<Router> = self.list(&format!("agents/{}/vpn-routers", agent.id), "routers").await?;
        Ok(routers.into_iter().map(|router| router.id).collect())
    }

    async fn owner(&self, router: RouterId) -> Result<Option<VpnAgent>> {
        Ok(self.list(&format!("routers/{router}/vpn-agents"), "agents").await?.pop())
    }

    async fn unbind(&self, router: RouterId, agent: &VpnAgent) -> Result<()> {
        self.request(Method::DELETE, &format!("agents/{}/vpn-routers/{router}", agent.id), None)
            .await
            .map(drop)
    }

    async fn bind(&self, router: RouterId, agent: &VpnAgent) -> Result<()> {
        let path = format!("agents/{}/vpn-routers", agent.id);
        self.request(Method::POST, &path, Some(json!({"router_id": router}))).await.map(drop)
    }

    async fn ports(&self, router: RouterId) -> Result<Vec<VpnPort>> {
        let names = format!("name=vpn-gw-{router}&name=vpn-ns-{router}");
        self.list(&format!("ports?{names}&{OWNERS}&fields=id&fields=binding:host_id"), "ports").await
    }

    async fn move_port(&self, port: PortId, host: &str) -> Result<()> {
        let body = json!({"port": {"binding:host_id": host}});
        self.request(Method::PUT, &format!("ports/{port}"), Some(body)).await.map(drop)
    }
}
