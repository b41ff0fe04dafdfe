//! Libreswan 4 and 5: one pluto for each router, driven with its own `addconn` and `whack`.

mod dialect;
mod log;
mod status;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};
use nix::unistd::Uid;
use tokio::time::sleep;

use self::log::Reader;
use super::{
    backend::Endings,
    context::Home,
    selection::Refusals,
    state::{Child, Definition, State},
    templates::{BuiltIn, Daemon, Dialect, Edits, Files, ask, await_start, last_words},
};
use crate::{
    config::{IpsecOptions, PlutoOptions},
    model::{ConnectionId, Invalid, Settings, Tunnel, owner},
    namespace::{self, Launch, find_program},
    storage,
};

const PROGRAM_FOLDERS: [&str; 3] = ["/usr/libexec/ipsec", "/usr/local/libexec/ipsec", "/usr/lib/ipsec"];
const CONTROL: [&str; 2] = ["--ctlsocket", "/run/pluto/pluto.ctl"];

pub struct Pluto {
    programs: PathBuf,
    certutil: PathBuf,
    version: u32,
    options: PlutoOptions,
}

impl Pluto {
    pub fn find(options: &IpsecOptions) -> Result<Self> {
        let programs =
            PROGRAM_FOLDERS.into_iter().map(PathBuf::from).find(|folder| folder.join("pluto").is_file());
        let programs = programs.with_context(|| {
            format!("Libreswan is not installed: there is no pluto in {}", PROGRAM_FOLDERS.join(", "))
        })?;
        let certutil =
            find_program("certutil").context("Libreswan needs certutil, from libnss3-tools or nss-tools")?;
        let output =
            Command::new(programs.join("pluto")).arg("--version").output().context("cannot run pluto")?;
        let said = last_words(&output);
        let version =
            major_version(&said).with_context(|| format!("pluto does not give its version: {said}"))?;
        ensure!(version >= 4, "Libreswan {version} is too old: version 4 or 5 is needed");
        Ok(Self { programs, certutil, version, options: options.pluto.clone() })
    }

    fn whack(&self, home: &Home, arguments: &[&str]) -> Launch {
        Self::launch(home, self.programs.join("whack")).args(CONTROL).args(arguments)
    }

    /// A refusal is routine: the thing has gone by itself, or failed at once and the log says why.
    async fn tell(&self, home: &Home, arguments: &[&str]) -> Result<()> {
        let output = self.whack(home, arguments).output(&home.namespace, b"").await?;
        if !output.status.success() {
            tracing::debug!(target: "neutron_ovn_vpn_agent::drivers::libreswan::pluto", "whack {}: {}", arguments.join(" "), last_words(&output));
        }
        Ok(())
    }

    fn write(home: &Home, files: &Files) -> Result<()> {
        Files::write(&home.etc().join("ipsec.secrets"), &files.secrets, "")?;
        Files::write(&home.etc().join("ipsec.conf"), &files.conf, "")
    }
}

impl Daemon for Pluto {
    const NAME: &str = "pluto";
    const RUN: &str = "/run";
    const LOG: &str = "pluto.log";
    const LOADING_ENDS_SAS: bool = true;
    const TEMPLATES: BuiltIn = BuiltIn {
        conf: include_str!("../../../etc/templates/libreswan/ipsec.conf.j2"),
        secrets: include_str!("../../../etc/templates/libreswan/ipsec.secrets.j2"),
        strongswan: "",
    };
    const DIALECT: Dialect = dialect::DIALECT;
    type Reader = Reader;

    fn version(&self) -> Option<u32> {
        Some(self.version)
    }

    fn check(tunnel: &Tunnel) -> Result<(), Invalid> {
        dialect::check(tunnel)
    }

    fn follows_policy(child: &Child, settings: &Settings) -> bool {
        dialect::follows_policy(child, settings)
    }

    fn syntax_check(&self, home: &Home, path: &str) -> Launch {
        Self::launch(home, self.programs.join("addconn")).args(["--config", path, "--checkconfig"])
    }

    async fn list(&self, home: &Home) -> Result<Option<State>> {
        let listing = ask(home, self.whack(home, &["--status"])).await?;
        let Some(mut state) = listing.as_deref().and_then(status::parse) else { return Ok(None) };
        if !state.children.is_empty() {
            let traffic = ask(home, self.whack(home, &["--trafficstatus"])).await?;
            status::add_traffic(&mut state, &traffic.unwrap_or_default());
        }
        Ok(Some(state))
    }

    async fn start(&self, home: &Home, files: &Files) -> Result<()> {
        let etc = home.etc();
        for folder in [etc.join("nss"), etc.join("ipsec.d"), home.run().join("pluto")] {
            storage::create_directory(&folder)?;
        }
        Self::write(home, files)?;
        // Given the whole file, pluto would load and initiate its connections while we do.
        for (name, text) in [("pluto.conf", files.setup().as_str()), ("hosts", ""), ("resolv.conf", "")] {
            storage::write(&etc.join(name), text)?;
        }
        let database = ["-N", "-d", "sql:/etc/nss", "--empty-password"];
        Self::launch(home, &self.certutil).args(database).run(&home.namespace, b"").await?;

        let launch = Self::launch(home, self.programs.join("pluto"))
            .args(["--nofork", "--config", "/etc/pluto.conf", "--secretsfile", "/etc/ipsec.secrets"])
            .args(["--rundir", "/run/pluto", "--nssdir", "/etc/nss", "--logfile", "/run/pluto.log"])
            .args(["--nhelpers", "0"])
            // pluto exits when an audit record is refused, as it is without CAP_AUDIT_WRITE.
            .args((!may_audit()).then_some("--log-no-audit"));
        let output = home.directory.join("pluto.out");
        let pid = launch.start_daemon(&home.namespace, &home.directory, &output).await?;
        await_start(self, home, pid, output).await
    }

    async fn shut_down(&self, home: &Home) -> Result<()> {
        ask(home, self.whack(home, &["--shutdown"])).await?;
        let mut pause = self.options.shutdown_check_timeout;
        for _ in 0..self.options.shutdown_check_retries {
            if namespace::daemons(Some(&home.namespace), &home.directory).await?.is_empty() {
                break;
            }
            sleep(pause).await;
            let next = pause.as_secs_f64() * self.options.shutdown_check_back_off;
            pause = std::time::Duration::try_from_secs_f64(next).unwrap_or(pause);
        }
        Ok(())
    }

    async fn load(&self, home: &Home, edits: &Edits<'_>) -> Result<Refusals> {
        // A connection with several subnets is deleted by the name before the slash.
        for name in BTreeSet::from_iter(edits.unload.iter().filter_map(|name| name.split('/').next())) {
            self.tell(home, &["--name", name, "--delete"]).await?;
        }
        Self::write(home, edits.files)?;
        // This reads the keys, and finds new addresses.
        self.tell(home, &["--listen"]).await?;

        let sections =
            edits.load.iter().filter_map(|&section| Some((section.name()?, edits.files.auto(section))));
        // The Python agent's templates may leave `auto` out of a connection's own section.
        let sections =
            sections.filter(|&(name, auto)| auto != "ignore" || name.parse::<ConnectionId>().is_ok());
        let mut refusals = Refusals::new();
        for (name, auto) in sections {
            let add = Self::launch(home, self.programs.join("addconn"))
                .args(["--config", "/etc/ipsec.conf"])
                .args(CONTROL);
            let output = add.args([name]).output(&home.namespace, b"").await?;
            match (owner(name), auto) {
                (_, "route" | "ondemand") => self.tell(home, &["--name", name, "--route"]).await?,
                (None, "start" | "up") => {
                    self.tell(home, &["--name", name, "--asynchronous", "--initiate"]).await?
                }
                _ => {}
            }
            // Version 4's addconn shows pluto's answer only on a terminal, and succeeds regardless.
            let said = last_words(&output);
            let why = refusal(&said, name).or_else(|| refusal(&log_tail(&home.run().join(Self::LOG)), name));
            let why = why.or((!output.status.success()).then_some(said));
            refusals.extend(owner(name).zip(why.map(|why| Invalid(format!("Libreswan refuses it: {why}")))));
        }
        Ok(refusals)
    }

    async fn end(&self, home: &Home, state: &State, endings: &Endings) -> Result<()> {
        let definitions = endings.connections.iter().flat_map(|&id| state.definitions_of(id));
        for name in BTreeSet::from_iter(definitions.filter_map(|each| each.name.split('/').next())) {
            self.tell(home, &["--name", name, "--terminate"]).await?;
        }
        Ok(())
    }

    async fn initiate(&self, home: &Home, _: &State, definition: &Definition) -> Result<()> {
        self.tell(home, &["--name", &definition.name, "--asynchronous", "--initiate"]).await
    }
}

/// A daemon that is not root gets only the capabilities that IPsec needs.
fn may_audit() -> bool {
    Uid::effective().is_root()
        && caps::has_cap(None, CapSet::Bounding, Capability::CAP_AUDIT_WRITE).unwrap_or(false)
}

fn major_version(said: &str) -> Option<u32> {
    said.split_once("Libreswan ")?.1.trim_start_matches('v').split('.').next()?.parse().ok()
}

fn log_tail(path: &Path) -> String {
    let log = fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&log[log.len().saturating_sub(1 << 16)..]).into_owned()
}

fn refusal(text: &str, name: &str) -> Option<String> {
    let mut lines = text.lines().rev().filter(|line| line.contains(name));
    Some(lines.find_map(|line| line.split_once("failed to add connection: "))?.1.to_owned())
}
