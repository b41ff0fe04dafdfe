//! Starts a starter, which starts charon, and gives both their commands.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Output,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use tokio::time::{Instant, sleep};

use super::{diagnosis::Reader, dialect, status};
use crate::{
    config::IpsecOptions,
    drivers::{
        files::{BuiltIn, Changes, Child, Daemon, Dialect, Files, Place, Refusals, State, digest},
        strongswan::{algorithms, charon::Installation},
    },
    model::{ConnectionId, Invalid, Settings, Tunnel, owner},
    namespace::{self, Launch},
    retry::Backoff,
    storage,
};

const LOAD_DEADLINE: Duration = Duration::from_secs(30);
/// Follows the rendered `strongswan.conf`.
const SETTINGS: &str = "charon {
    filelog {
        neutron-ovn-vpn-agent {
            path = /var/run/charon.log
            default = 1
            ike_name = yes
            append = yes
            flush_line = yes
        }
    }
    plugins {
        stroke {
            load = yes
            secrets_file = /etc/ipsec.secrets
        }
    }
}
";

pub struct Starter {
    programs: PathBuf,
    config_area: PathBuf,
}

impl Starter {
    pub fn new(installation: Installation, options: &IpsecOptions) -> Result<Self> {
        let programs = &installation.programs;
        ensure!(
            ["starter", "stroke"].iter().all(|name| programs.join(name).is_file())
                && installation.has_plugin("stroke"),
            "starter, stroke or the stroke plugin is missing from {} (Debian has them in strongswan-starter)",
            programs.display()
        );
        Ok(Self { programs: installation.programs, config_area: options.strongswan_config_area.clone() })
    }

    fn stroke(&self, place: &Place, arguments: &[&str]) -> Launch {
        place.launch(self.programs.join("stroke")).env("STRONGSWAN_CONF", "/dev/null").args(arguments)
    }

    fn starter(&self, place: &Place) -> Launch {
        place
            .launch(self.programs.join("starter"))
            .env("STRONGSWAN_CONF", "/etc/strongswan.conf")
            .expecting_root()
    }

    /// Returns the name of the last `conn`. The starter acknowledges nothing, but it loads in order.
    fn write(place: &Place, files: &Files) -> Result<String> {
        let (etc, last) = (place.etc(), format!("loaded-{}", digest([files.conf.as_str()])));
        Files::write(&etc.join("strongswan.conf"), &files.strongswan, SETTINGS)?;
        Files::write(&etc.join("ipsec.secrets"), &files.secrets, "")?;
        let inert = "left=127.0.0.1\n\tright=127.0.0.1\n\tauthby=never\n\ttype=passthrough\n\tauto=add";
        Files::write(&etc.join("ipsec.conf"), &files.conf, &format!("conn {last}\n\t{inert}\n"))?;
        Ok(last)
    }

    async fn await_conn(&self, place: &Place, name: &str) -> Result<()> {
        let deadline = Instant::now() + LOAD_DEADLINE;
        let mut pause = Backoff::exact(Duration::from_millis(10), Duration::from_millis(400));
        while Instant::now() < deadline {
            let Some(state) = self.state(place).await? else { break };
            if state.definitions.iter().any(|definition| definition.name == name) {
                return Ok(());
            }
            sleep(pause.next_delay()).await;
        }
        // Without it charon can take no more changes, so the next pass starts both anew.
        namespace::stop_daemons(Some(&place.namespace), &place.directory).await?;
        bail!("the starter does not load ipsec.conf")
    }
}

impl Daemon for Starter {
    const NAME: &str = "charon";
    const RUN: &str = "/var/run";
    const LOG: &str = "charon.log";
    const LOADING_ENDS_SAS: bool = false;
    const TEMPLATES: BuiltIn = BuiltIn {
        conf: include_str!("../../../etc/templates/strongswan/ipsec.conf.j2"),
        secrets: include_str!("../../../etc/templates/strongswan/ipsec.secrets.j2"),
        strongswan: include_str!("../../../etc/templates/strongswan/strongswan.conf.j2"),
    };
    const DIALECT: Dialect = dialect::DIALECT;
    type Reader = Reader;

    fn version(&self) -> Option<u32> {
        None
    }

    fn check(tunnel: &Tunnel) -> Result<(), Invalid> {
        algorithms::check(&tunnel.settings)
    }

    fn follows_policy(child: &Child, settings: &Settings) -> bool {
        dialect::follows_policy(child, settings)
    }

    fn syntax_check(&self, place: &Place, path: &str) -> Launch {
        let launch = place.launch(self.programs.join("starter")).env("STRONGSWAN_CONF", "/dev/null");
        launch.args(["--conftest", "--conf", path])
    }

    fn skipped(check: &Output) -> Refusals {
        let text = String::from_utf8_lossy(&[&check.stdout[..], &check.stderr].concat()).into_owned();
        let (mut refusals, mut complaint) = (Refusals::new(), "");
        for line in text.lines().filter_map(|line| line.strip_prefix("# ")) {
            match line.strip_prefix("ignored conn '").and_then(owner) {
                Some(id) => {
                    drop(refusals.insert(id, Invalid(format!("the starter skips conn {id}: {complaint}"))))
                }
                None => complaint = line,
            }
        }
        refusals
    }

    async fn state(&self, place: &Place) -> Result<Option<State>> {
        Ok(place.ask(self.stroke(place, &["statusall"])).await?.as_deref().and_then(status::parse))
    }

    async fn start(&self, place: &Place, files: &Files) -> Result<()> {
        // Red Hat's build keeps its pid files one level down.
        storage::create_directory(&place.run().join("strongswan"))?;
        if self.config_area.is_dir() {
            copy_tree(&self.config_area, &place.etc().join("strongswan.d"))?;
        }
        let (last, output) = (Self::write(place, files)?, place.directory.join("starter.out"));
        let launch =
            self.starter(place).args(["--daemon", "charon", "--nofork", "--conf", "/etc/ipsec.conf"]);
        let pid = launch.start_daemon(&place.namespace, &place.directory, &output).await?;
        place.await_start(self, pid, &[output, place.run().join(Self::LOG)]).await?;
        self.await_conn(place, &last).await
    }

    async fn shut_down(&self, place: &Place) -> Result<()> {
        namespace::stop_daemons(Some(&place.namespace), &place.directory).await
    }

    async fn load(&self, place: &Place, changes: &Changes<'_>) -> Result<Refusals> {
        let settings = || storage::read(&place.etc().join("strongswan.conf"));
        let (before, last) = (settings()?, Self::write(place, changes.files)?);
        let has_new_settings = settings()? != before;
        self.stroke(place, &["rereadsecrets"]).run(&place.namespace, b"").await?;

        let daemons = namespace::daemons(Some(&place.namespace), &place.directory).await?;
        if !daemons.iter().any(|&(_, name)| name == "starter") {
            namespace::stop_daemons(Some(&place.namespace), &place.directory).await?;
            bail!("the starter has ended, so charon can take no changes and is replaced");
        }
        // The starter then loads the sections that differ, and charon reads its settings and opens its logs.
        for (pid, name) in daemons.into_iter().filter(|&(_, name)| name == "starter" || has_new_settings) {
            kill(pid, Signal::SIGHUP).with_context(|| format!("cannot signal {name}"))?;
        }
        self.await_conn(place, &last).await?;
        Ok(Self::skipped(&self.syntax_check(place, "/etc/ipsec.conf").output(&place.namespace, b"").await?))
    }

    async fn close(&self, place: &Place, state: &State, id: ConnectionId) -> Result<()> {
        for ike in &state.ikes {
            let children = state.children.iter().filter(|child| child.ike == ike.id);
            let (own, others): (Vec<_>, Vec<_>) =
                children.partition(|child| owner(&child.definition.name) == Some(id));
            let names = if others.is_empty() && (!own.is_empty() || owner(&ike.name) == Some(id)) {
                vec![format!("{}[{}]", ike.name, ike.id)]
            } else {
                own.iter().map(|child| format!("{}{{{}}}", child.definition.name, child.id)).collect()
            };
            for name in names {
                self.stroke(place, &["down-nb", &name]).run(&place.namespace, b"").await?;
            }
        }
        Ok(())
    }

    async fn initiate(&self, place: &Place, name: &str) -> Result<()> {
        self.stroke(place, &["up-nb", name]).run(&place.namespace, b"").await.map(drop)
    }
}

/// Links are followed, because their targets are hidden from a daemon with its own `/etc`.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    storage::create_directory(to)?;
    for entry in fs::read_dir(from).with_context(|| format!("cannot list {}", from.display()))?.flatten() {
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if source.is_dir() {
            copy_tree(&source, &target)?;
        } else if let Some(contents) = storage::read(&source)? {
            storage::write(&target, contents)?;
        }
    }
    Ok(())
}
