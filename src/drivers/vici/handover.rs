//! Takes a charon away from the starter that runs it from `ipsec.conf`, without ending an SA.
//!
//! The order is: load the keys, `withdraw`, load the connections, `finish`. Loading a connection first would
//! leave two definitions of it. Every step can be repeated, and `ipsec.conf` goes last of all.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};

use crate::{
    drivers::context::Home,
    namespace, storage,
    vici::{Client, Request},
};

pub struct Handover<'a> {
    home: &'a Home,
    /// `ipsec.conf` has these connections.
    names: Vec<String>,
    stroke: PathBuf,
}

impl<'a> Handover<'a> {
    /// Returns `None` if the daemon is already ours.
    pub fn detect(home: &'a Home, programs: &Path) -> Result<Option<Self>> {
        let Some(bytes) = storage::read(&home.etc().join("ipsec.conf"))? else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes);
        let names = text.lines().filter_map(|line| line.strip_prefix("conn ")).map(str::trim);
        let names = names.filter(|name| !name.starts_with(['%', '-'])).map(Into::into).collect();
        Ok(Some(Self { home, names, stroke: programs.join("stroke") }))
    }

    /// A charon cannot outlive a starter that is the first process of its sandbox, so the next pass replaces both.
    pub async fn check(&self) -> Result<()> {
        let Home { namespace, directory, .. } = self.home;
        let daemons = namespace::daemons(Some(namespace), directory).await?;
        if daemons.iter().any(|&(pid, name)| name == "starter" && namespace::is_first_process(pid)) {
            namespace::kill_daemons(namespace, directory).await?;
            bail!("the starter's charon is replaced by one that VICI drives");
        }
        Ok(())
    }

    pub async fn withdraw(&self, client: &mut Client) -> Result<()> {
        for name in &self.names {
            // This fails where there is no trap, which is as good.
            let _ = client.command("uninstall", &Request::default().with("child", name)).await;
            self.stroke(&["delete", name]).await?;
        }
        Ok(())
    }

    pub async fn finish(&self) -> Result<()> {
        // Asked politely, the starter would stop charon too.
        for (pid, name) in namespace::daemons(Some(&self.home.namespace), &self.home.directory).await? {
            if name == "starter" {
                let _ = kill(pid, Signal::SIGKILL);
            }
        }
        // An old key would otherwise go on being accepted after a change.
        storage::write(&self.home.etc().join("ipsec.secrets"), "")?;
        self.stroke(&["rereadsecrets"]).await?;
        storage::remove(&self.home.etc().join("ipsec.conf"))
    }

    async fn stroke(&self, arguments: &[&str]) -> Result<()> {
        let launch = self.home.launch(&self.stroke).args(arguments).mount(self.home.run(), "/var/run");
        launch.env("STRONGSWAN_CONF", "/dev/null").run(&self.home.namespace, b"").await?;
        Ok(())
    }
}
