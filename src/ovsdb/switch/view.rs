//! What the replica says of the switch, and which operations would make a port as requested. It does no I/O.

use std::net::IpAddr;

use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    model::{MacAddress, PortId, RouterId},
    ovsdb::{
        error::Error,
        replica::{Interest, Replica, Row, set_external_ids},
    },
};

const ROUTER_KEY: &str = "neutron-vpn-router";
/// These prefixes mark a gateway port, a transit port, and the switch's end of a veth pair.
const PREFIXES: [&str; 3] = ["vg", "vr", "tap"];

/// An interface with one of our prefixes, whose `iface-id` is a UUID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SwitchPort {
    pub name: String,
    pub id: PortId,
    /// The router is `None` on a port that the Python agent made, and on an instance's.
    pub router: Option<RouterId>,
    pub internal: bool,
    /// The port is on the integration bridge.
    pub on_bridge: bool,
    /// ovs-vswitchd has set the port up.
    pub attached: bool,
    /// ovn-controller has installed its flows.
    pub bound: bool,
    /// Why ovs-vswitchd cannot use the port.
    pub failed: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlugRequest {
    pub name: String,
    pub id: PortId,
    pub mac: MacAddress,
    pub router: RouterId,
    /// ovs-vswitchd makes the device. Otherwise it attaches the one of this name.
    pub internal: bool,
    pub mtu: u32,
    /// An existing port is removed first, and the new one waits until ovs-vswitchd has let go of its device.
    pub replace: bool,
}

pub enum PortChange {
    Plugged(PlugRequest),
    Unplugged(String),
}

impl PortChange {
    pub fn name(&self) -> &str {
        match self {
            Self::Plugged(PlugRequest { name, .. }) | Self::Unplugged(name) => name,
        }
    }
}

pub type SharedView = Mutex<View>;

pub struct View {
    pub replica: Replica,
    pub connected: bool,
    bridge: String,
}

impl View {
    pub fn new(bridge: &str) -> Self {
        Self { replica: Replica::default(), connected: false, bridge: bridge.to_owned() }
    }

    pub fn interests(&self) -> Vec<Interest> {
        let all = |table, columns| Interest { table, columns, named: None };
        vec![
            all("Open_vSwitch", &["external_ids", "next_cfg", "cur_cfg"]),
            all("Port", &["name", "interfaces"]),
            all("Interface", &["name", "type", "external_ids", "mtu_request", "ofport", "error"]),
            Interest { table: "Bridge", columns: &["name", "ports"], named: Some(self.bridge.clone()) },
        ]
    }

    pub fn current(&self) -> Result<&Self, Error> {
        self.connected.then_some(self).ok_or(Error::Disconnected)
    }

    fn root(&self) -> Option<&Row> {
        self.replica.rows("Open_vSwitch").next()
    }

    pub fn system_id(&self) -> Option<&str> {
        self.root()?.external_id("system-id").filter(|id| !id.is_empty())
    }

    pub fn encap_ip(&self) -> Option<IpAddr> {
        self.root()?.external_id("ovn-encap-ip")?.split(',').next()?.trim().parse().ok()
    }

    /// The number of the configuration that clients last asked for.
    pub fn next_cfg(&self) -> i64 {
        self.root().and_then(|root| root.integer("next_cfg")).unwrap_or(0)
    }

    /// The number of the configuration that ovs-vswitchd last applied.
    pub fn cur_cfg(&self) -> i64 {
        self.root().and_then(|root| root.integer("cur_cfg")).unwrap_or(0)
    }

    pub fn interface_names(&self) -> impl Iterator<Item = &str> {
        self.replica.rows("Interface").map(|row| row.text("name"))
    }

    pub fn carries_segment(&self, segment: Uuid) -> bool {
        let suffix = format!("-to-provnet-{segment}");
        self.interface_names().any(|name| name.ends_with(&suffix))
    }

    pub fn ports(&self) -> Vec<SwitchPort> {
        let mut ports: Vec<_> = self.interface_names().filter_map(|name| self.port(name)).collect();
        ports.sort_by(|a, b| a.name.cmp(&b.name));
        ports
    }

    pub fn ports_of(&self, router: RouterId) -> Vec<SwitchPort> {
        let router = router.to_string();
        let own = self.replica.rows("Interface").filter(|row| row.external_id(ROUTER_KEY) == Some(&router));
        own.filter_map(|row| self.port(row.text("name"))).collect()
    }

    pub fn port(&self, name: &str) -> Option<SwitchPort> {
        PREFIXES.iter().find(|&prefix| name.starts_with(prefix))?;
        let interface = self.replica.named("Interface", name)?;
        let bridge = self.replica.named("Bridge", &self.bridge);
        let port = self.replica.named("Port", name);
        Some(SwitchPort {
            name: name.to_owned(),
            id: interface.external_id("iface-id")?.parse().ok()?,
            router: interface.external_id(ROUTER_KEY).and_then(|id| id.parse().ok()),
            internal: interface.text("type") == "internal",
            on_bridge: bridge.zip(port).is_some_and(|(bridge, port)| bridge.refers_to("ports", port)),
            attached: interface.integer("ofport").is_some_and(|ofport| ofport > 0),
            bound: interface.external_id("ovn-installed") == Some("true"),
            failed: match (interface.text("error"), interface.integer("ofport")) {
                ("", Some(-1)) => Some("ovs-vswitchd could not attach it".into()),
                ("", _) => None,
                (error, _) => Some(error.to_owned()),
            },
        })
    }

    /// Returns the operations that remove a port, or none if there is no such port.
    pub fn plan_unplug(&self, name: &str) -> Result<Vec<Value>, Error> {
        Ok(self.rows_of(name)?.map(|(port, _)| detach(port)).into_iter().collect())
    }

    /// Returns the operations that make a port as requested, or none if it is. `slot` tells its new rows from
    /// the others of the transaction.
    pub fn plan_plug(&self, request: &PlugRequest, slot: usize) -> Result<Vec<Value>, Error> {
        let bridge = self.replica.named("Bridge", &self.bridge);
        let bridge = bridge.ok_or_else(|| Error::NoBridge(self.bridge.clone()))?;
        let mac = request.mac.to_string();
        let ids = [
            ("iface-id", request.id.to_string()),
            ("iface-status", "active".to_owned()),
            ("attached-mac", mac.clone()),
            (ROUTER_KEY, request.router.to_string()),
        ];
        // ovs-vswitchd resets an internal device's MTU unless its row gives one. The row gives no address:
        // ovs-vswitchd would fail to set it in another namespace, and log that, at every change of any port.
        let mut columns = if request.internal {
            json!({"type": "internal", "mtu_request": request.mtu})
        } else {
            json!({"type": "", "mtu_request": ["set", []]})
        };

        let Some((port, interface)) = self.rows_of(&request.name)? else {
            let port = format!("port{slot}");
            let interface = format!("interface{slot}");
            columns["name"] = json!(request.name);
            columns["external_ids"] = json!(["map", ids]);
            let holder = json!({"name": request.name, "interfaces": ["named-uuid", interface]});
            return Ok(vec![
                json!({"op": "insert", "table": "Interface", "uuid-name": interface, "row": columns}),
                json!({"op": "insert", "table": "Port", "uuid-name": port, "row": holder}),
                mutate("Bridge", bridge, json!([["ports", "insert", ["named-uuid", port]]])),
            ]);
        };

        let mut operations = Vec::new();
        let columns_hold = match interface.text("type") {
            "internal" if request.internal => interface.integer("mtu_request") == Some(request.mtu.into()),
            "" | "system" => !request.internal,
            _ => false,
        };
        if !columns_hold {
            operations.push(
                json!({"op": "update", "table": "Interface", "where": only(interface), "row": columns}),
            );
        }
        if ids.iter().any(|(key, value)| interface.external_id(key) != Some(value)) {
            operations.push(mutate("Interface", interface, set_external_ids(&ids)));
        }
        if !bridge.refers_to("ports", port) {
            operations.push(detach(port));
            operations.push(mutate("Bridge", bridge, json!([["ports", "insert", ["uuid", port.uuid]]])));
        }
        Ok(operations)
    }

    fn rows_of(&self, name: &str) -> Result<Option<(&Row, &Row)>, Error> {
        match (self.replica.named("Port", name), self.replica.named("Interface", name)) {
            (None, None) => Ok(None),
            (Some(port), Some(interface)) if port.refers_to("interfaces", interface) => {
                Ok(Some((port, interface)))
            }
            _ => Err(Error::NameTaken(name.to_owned())),
        }
    }
}

/// Asks ovs-vswitchd to say, in `cur_cfg`, when it has acted on this transaction.
pub fn increment_next_cfg() -> Value {
    json!({"op": "mutate", "table": "Open_vSwitch", "where": [], "mutations": [["next_cfg", "+=", 1]]})
}

/// The server deletes a port that no bridge refers to, and then its interface.
fn detach(port: &Row) -> Value {
    let port = json!(["uuid", port.uuid]);
    json!({
        "op": "mutate",
        "table": "Bridge",
        "where": [["ports", "includes", port]],
        "mutations": [["ports", "delete", port]],
    })
}

fn mutate(table: &str, row: &Row, mutations: Value) -> Value {
    json!({"op": "mutate", "table": table, "where": only(row), "mutations": mutations})
}

fn only(row: &Row) -> Value {
    json!([["_uuid", "==", ["uuid", row.uuid]]])
}
