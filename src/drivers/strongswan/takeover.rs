//! Takes over a charon that `ipsec start` runs from `ipsec.conf`, without ending an SA.
//!
//! The order is: load the keys, `withdraw`, load the connections, `finish`. Loading a connection first would
//! leave two definitions of it. Every step can be repeated, and `ipsec.conf` goes last of all.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use nix::sys::signal::{Signal, kill};

use super::{
    charon::run_directory,
    layout::child_name,
    sas::IkeSa,
    vici::{Client, Request},
};
use crate::{
    drivers::site::Site,
    model::{ConnectionId, Tunnel, Wanted},
    namespace::{self, Launch},
    storage,
};

pub struct Takeover {
    /// The connections in `ipsec.conf`.
    names: Vec<String>,
    secrets: String,
    stroke: PathBuf,
}

impl Takeover {
    /// `None` if the daemon is already ours.
    pub fn detect(directory: &Path, programs: &Path) -> Result<Option<Self>> {
        let text = |name| {
            anyhow::Ok(
                storage::read(&directory.join(name))?
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
            )
        };
        let Some(configuration) = text("etc/ipsec.conf")? else { return Ok(None) };
        let names = configuration.lines().filter_map(|line| line.strip_prefix("conn ")).map(str::trim);
        Ok(Some(Self {
            names: names.filter(|name| !name.starts_with(['%', '-'])).map(Into::into).collect(),
            secrets: text("etc/ipsec.secrets")?.unwrap_or_default(),
            stroke: programs.join("stroke"),
        }))
    }

    /// The connections whose SAs may stay. The Python agent keeps SAs that no longer match the API.
    pub fn inheritance(&self, site: &Site, salt: &str, sas: &[IkeSa]) -> BTreeMap<ConnectionId, String> {
        let inherit = |(&id, wanted): (&ConnectionId, &Wanted)| match wanted {
            Wanted::Run(tunnel) => {
                self.is_current(id, tunnel, sas).then(|| (id, child_name(salt, id, tunnel)))
            }
            Wanted::Keep => Some((id, String::new())),
        };
        site.job.wanted.iter().filter_map(inherit).collect()
    }

    fn is_current(&self, id: ConnectionId, tunnel: &Tunnel, sas: &[IkeSa]) -> bool {
        let settings = &tunnel.settings;
        let has_moved =
            |ike: &IkeSa| settings.peer.to_string().parse().is_ok_and(|address| ike.peer != Some(address));
        let has_key = self.secrets.contains(&format!("0s{}", STANDARD.encode(settings.psk.expose())));
        has_key
            && sas.iter().all(|ike| {
                ike.live_children()
                    .filter(|child| child.name.parse() == Ok(id))
                    .all(|child| !has_moved(ike) && settings.subnets.enclose(&child.local, &child.remote))
            })
    }

    pub async fn withdraw(&self, site: &Site<'_>, client: &mut Client) -> Result<()> {
        for name in &self.names {
            // Fails where there is no trap, which is as good.
            let _ = client.command("uninstall", &Request::default().with("child", name)).await;
            self.stroke(site, &["delete", name]).await?;
        }
        Ok(())
    }

    pub async fn finish(&self, site: &Site<'_>) -> Result<()> {
        // Asked politely, the starter would stop charon too.
        for (pid, name) in namespace::daemons(Some(site.namespace), site.directory).await? {
            if name == "starter" {
                let _ = kill(pid, Signal::SIGKILL);
            }
        }
        // An old key would otherwise go on being accepted after a change.
        storage::write(&site.directory.join("etc/ipsec.secrets"), "")?;
        self.stroke(site, &["rereadsecrets"]).await?;
        storage::remove(&site.directory.join("etc/ipsec.conf"))
    }

    async fn stroke(&self, site: &Site<'_>, arguments: &[&str]) -> Result<()> {
        let launch =
            Launch::new(&self.stroke).args(arguments).mount(run_directory(site.directory), "/var/run");
        launch.env("STRONGSWAN_CONF", "/dev/null").run(site.namespace, b"").await.map(drop)
    }
}
