//! A running heartbeat, and Neutron's and ovn-controller's part in the Southbound database.

use std::time::Duration;

use neutron_ovn_vpn_agent::{
    heartbeat,
    model::{Registration, SouthboundEvent},
    ovsdb::{Remote, SouthboundSettings, TlsFiles},
};
use tokio::sync::{mpsc, watch};

use crate::support::{Daemon, Events, Folder, PATIENCE, until};

pub const SCHEMA: &str = "/usr/share/ovn/ovn-sb.ovsschema";
/// The Python agent's id on chassis gw1.
pub const AGENT_ID: &str = "ffa70bcf-b618-506b-97b0-a528dc85e995";

pub fn settings(remotes: impl IntoIterator<Item = Remote>) -> SouthboundSettings {
    SouthboundSettings {
        remotes: remotes.into_iter().collect(),
        tls: TlsFiles::default(),
        timeout: 3 * PATIENCE,
        probe_interval: None,
        retry_cap: Duration::from_millis(200),
    }
}

pub fn start_heartbeat(settings: SouthboundSettings) -> Events<SouthboundEvent> {
    start_heartbeat_for(settings, watch::channel(Some("gw1".into())).1)
}

pub fn start_heartbeat_for(
    settings: SouthboundSettings,
    chassis: watch::Receiver<Option<String>>,
) -> Events<SouthboundEvent> {
    let (sender, events) = mpsc::unbounded_channel();
    tokio::spawn(heartbeat::run(settings, chassis, Default::default(), sender));
    Events(events)
}

impl Events<SouthboundEvent> {
    pub async fn registered(&mut self) -> Registration {
        match self.through(|event| matches!(event, SouthboundEvent::Registered(_))).await.pop() {
            Some(SouthboundEvent::Registered(registration)) => registration,
            _ => unreachable!(),
        }
    }

    /// Waits for an outage with this cause. A registration must not come first.
    pub async fn down(&mut self, cause: &str) {
        let seen = self
            .through(|event| matches!(event, SouthboundEvent::Disconnected(why) if why.contains(cause)))
            .await;
        assert!(!seen.iter().any(|event| matches!(event, SouthboundEvent::Registered(_))), "{seen:?}");
    }
}

impl Folder {
    /// A standalone server called sb that knows chassis gw1.
    pub async fn southbound(&self, arguments: &str) -> Daemon {
        self.run(&format!("ovsdb-tool create sb.db {SCHEMA}")).await;
        let server = self.serve("sb", &format!("sb.db {arguments}")).await;
        self.add_chassis("sb", "gw1").await;
        server
    }

    pub async fn sbctl(&self, server: &str, arguments: &str) -> String {
        self.run(&format!("ovn-sbctl --no-leader-only --db={} {arguments}", self.socket(server))).await
    }

    pub async fn add_chassis(&self, server: &str, name: &str) {
        let private = format!("create Chassis_Private name={name} chassis=@c");
        self.sbctl(server, &format!("{} -- {private}", chassis_rows(name))).await;
    }

    pub async fn key(&self, server: &str, key: &str) -> String {
        let get =
            format!(r#"--if-exists get Chassis_Private gw1 'external_ids:"neutron:ovn-vpnagent-{key}"'"#);
        self.sbctl(server, &get).await.trim_matches('"').to_owned()
    }

    pub async fn answered(&self, server: &str, nb_cfg: u32) {
        until("nb_cfg is answered", async || self.key(server, "sb-cfg").await == nb_cfg.to_string()).await;
    }

    pub async fn bump(&self, server: &str, nb_cfg: u32) {
        self.sbctl(server, &format!("set SB_Global . nb_cfg={nb_cfg}")).await;
    }
}

/// Commands that make a `Chassis` row called `@c`.
pub fn chassis_rows(name: &str) -> String {
    format!(
        "-- --id=@e create Encap type=geneve ip={name} chassis_name={name} \
         -- --id=@c create Chassis name={name} hostname={name}.example encaps=@e"
    )
}
