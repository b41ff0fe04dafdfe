//! The far end: one charon that answers at an address for each connection, and is a witness of the SAs.

use std::{collections::BTreeSet, fs, time::Duration};

use ipnet::IpNet;
use tokio::time::{Instant, sleep};

use super::{
    PATIENCE,
    host::{CHARON_PLUGINS, Host},
};
use crate::{
    drivers::charon::Installation,
    model::{IkeVersion, Settings, examples::tunnel},
    namespace::Launch,
    vici::{Client, Request},
};

/// These are the policies of `super::settings`, as strongSwan spells them.
pub const IKE_PROPOSAL: &str = "aes128-sha256-ecp256";
pub const ESP_PROPOSAL: &str = "aes128-sha256-modp2048";
const POLL: Duration = Duration::from_millis(100);

pub struct Peer {
    client: Client,
    _host: Host,
}

/// An installed child SA. Any new negotiation changes one of these numbers.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sa {
    ike: String,
    spi_in: String,
    spi_out: String,
}

impl Peer {
    pub async fn start(host: Host) -> Self {
        let run = &host.directory;
        let plugins = CHARON_PLUGINS.join(" ");
        let configuration = format!(
            "charon {{
                load = {plugins} vici
                threads = 8
                install_routes = no
                # All connections come from one address at once, which is no attack here.
                dos_protection = no
                filelog {{
                    stderr {{
                        default = 1
                        ike_name = yes
                        time_format = %T
                    }}
                }}
            }}\n"
        );
        fs::create_dir(run).unwrap();
        fs::write(run.join("charon.conf"), configuration).unwrap();
        let charon = Launch::new(Installation::find().unwrap().programs.join("charon"))
            .mount(run, "/var/run")
            .env("STRONGSWAN_CONF", "/var/run/charon.conf");
        charon.start_daemon(&host.namespace, run, &run.join("charon.log")).await.unwrap();

        let deadline = Instant::now() + PATIENCE;
        loop {
            match Client::connect(run).await {
                Ok(client) => return Self { client, _host: host },
                Err(error) => assert!(Instant::now() < deadline, "the peer does not start: {error}"),
            }
            sleep(POLL).await;
        }
    }

    /// Loads the mirror image of the router's settings as connection `n`.
    pub async fn accept(&mut self, n: u8, settings: &Settings) {
        self.accept_only(n, settings, IKE_PROPOSAL, ESP_PROPOSAL).await;
    }

    pub async fn accept_only(&mut self, n: u8, settings: &Settings, ike: &str, esp: &str) {
        let ends = tunnel(settings.clone());
        let key = Request::default()
            .with("id", n)
            .with("type", "IKE")
            .with_bytes("data", settings.psk.expose())
            .with_list("owners", [ends.peer_id()]);
        self.command("load-shared", key).await;

        let child = |routers: &[IpNet], own: &[IpNet]| {
            Request::default()
                .with_list("local_ts", own)
                .with_list("remote_ts", routers)
                .with_list("esp_proposals", [esp])
        };
        let is_v1 = settings.ike.version == IkeVersion::V1;
        let mut children = Request::default();
        if is_v1 {
            for (index, (routers, own)) in settings.subnets.pairs().enumerate() {
                children = children.with_section(&format!("{n}-{index}"), child(&[routers], &[own]));
            }
        } else {
            let all = child(settings.subnets.local(), settings.subnets.peer());
            children = children.with_section(&format!("{n}-0"), all);
        }
        let end = |identity| Request::default().with("auth", "psk").with("id", identity);
        let connection = Request::default()
            .with("version", if is_v1 { 1 } else { 2 })
            .with_list("local_addrs", [ends.peer])
            .with_list("remote_addrs", [ends.local])
            .with_list("proposals", [ike])
            .with("mobike", "no")
            .with_section("local", end(ends.peer_id()))
            .with_section("remote", end(ends.local_id()))
            .with_section("children", children);
        self.command("load-conn", Request::default().with_section(&n.to_string(), connection)).await;
    }

    pub async fn initiate(&mut self, n: u8) {
        self.command("initiate", Request::default().with("child", format!("{n}-0")).with("timeout", -1))
            .await;
    }

    /// Deletes the connection's SAs, and tells the router so.
    pub async fn hang_up(&mut self, n: u8) {
        self.command("terminate", Request::default().with("ike", n).with("timeout", -1)).await;
    }

    pub async fn sas(&mut self, n: u8) -> BTreeSet<Sa> {
        let mut sas = BTreeSet::new();
        for message in self.client.list("list-sas", "list-sa").await.unwrap() {
            let Some(ike) = message.root().section(&n.to_string()) else { continue };
            for (_, child) in ike.section("child-sas").into_iter().flat_map(|all| all.sections()) {
                if child.text("state") == "INSTALLED" {
                    sas.insert(Sa {
                        ike: ike.text("initiator-spi").into(),
                        spi_in: child.text("spi-in").into(),
                        spi_out: child.text("spi-out").into(),
                    });
                }
            }
        }
        sas
    }

    /// Waits until connection `n` has exactly `count` child SAs.
    pub async fn await_sas(&mut self, n: u8, count: usize) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let sas = self.sas(n).await;
            if sas.len() == count {
                return;
            }
            assert!(Instant::now() < deadline, "the peer should have {count} SAs of connection {n}: {sas:?}");
            sleep(POLL).await;
        }
    }

    async fn command(&mut self, command: &'static str, request: Request) {
        self.client.command(command, &request).await.unwrap();
    }
}
