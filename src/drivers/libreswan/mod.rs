//! Libreswan 4 and 5: one pluto for each router, driven with its own `addconn` and `whack`.

pub(super) mod dialect;
pub(super) mod log;
mod on_demand;
mod remarks;
pub(super) mod status;

use std::{collections::BTreeSet, path::PathBuf, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};
use ipnet::IpNet;
use nix::unistd::Uid;
use tokio::time::sleep;

use super::{
    backend::{Abilities, Backend, Changes, Endings, Loaded, RenderInput, Rendered, Sa, Start},
    context::Home,
    selection::{Refusals, Selection},
    startup::await_answer,
    state::{Child, Definition, State},
    templates::{self, BuiltIn, Files, LogFollower, Templates, Watches, ask, last_words},
};
use crate::{
    config::IpsecOptions,
    model::{ConnectionId, Invalid, Settings, Tunnel, owner},
    namespace::{self, Launch, Priority, find_program},
    storage,
};

const PROGRAM_FOLDERS: [&str; 3] = ["/usr/libexec/ipsec", "/usr/local/libexec/ipsec", "/usr/lib/ipsec"];
const CONTROL: [&str; 2] = ["--ctlsocket", "/run/pluto/pluto.ctl"];
const LOG: &str = "pluto.log";
const BUILT_IN: BuiltIn = BuiltIn {
    conf: include_str!("../../../etc/templates/libreswan/ipsec.conf.j2"),
    secrets: include_str!("../../../etc/templates/libreswan/ipsec.secrets.j2"),
    strongswan: "",
};

pub struct Pluto {
    /// What `pluto --version` says.
    pub release: String,
    programs: PathBuf,
    certutil: PathBuf,
    templates: Templates,
    watches: Watches,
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
        let (version, minor) =
            version_numbers(&said).with_context(|| format!("pluto does not give its version: {said}"))?;
        ensure!(version >= 4, "Libreswan {version} is too old: version 4 or 5 is needed");
        let templates = Templates {
            daemon: Self::DAEMON,
            built_in: BUILT_IN,
            dialect: dialect::DIALECT,
            version: Some(version),
            can_limit_packets: (version, minor) >= (4, 8),
            skipped: |_| Refusals::new(),
            options: options.clone(),
        };
        Ok(Self { release: said, programs, certutil, templates, watches: Watches::new(LOG)? })
    }

    fn whack(&self, home: &Home, arguments: &[&str]) -> Launch {
        launch(home, self.programs.join("whack")).args(CONTROL).args(arguments)
    }

    /// A refusal is routine: the thing has gone by itself, or failed at once and the log says why.
    async fn tell(&self, home: &Home, arguments: &[&str]) -> Result<()> {
        let output = self.whack(home, arguments).output(&home.namespace, b"").await?;
        if !output.status.success() {
            tracing::debug!(
                target: "neutron_ovn_vpn_agent::drivers::libreswan::pluto",
                "whack {}: {}", arguments.join(" "), last_words(&output)
            );
        }
        Ok(())
    }

    /// Returns pluto's words if it refuses.
    async fn negotiate(&self, home: &Home, state: &State, definition: &Definition) -> Result<Option<String>> {
        if let Some((source, destination)) = on_demand::packet_for(definition, &state.definitions) {
            // pluto looks for the packet's connection among the routed ones.
            self.tell(home, &["--name", &definition.name, "--route"]).await?;
            let packet = ["--oppohere", &source.to_string(), "--oppothere", &destination.to_string()];
            let output =
                self.whack(home, &packet).args(["--asynchronous"]).output(&home.namespace, b"").await?;
            if on_demand::was_accepted(&String::from_utf8_lossy(&output.stdout)) {
                return Ok(None);
            }
        }
        let initiate = self.whack(home, &["--name", &definition.name, "--asynchronous", "--initiate"]);
        let output = initiate.output(&home.namespace, b"").await?;
        Ok(on_demand::refusal(&String::from_utf8_lossy(&output.stdout)).map(String::from))
    }

    /// A connection with several subnets goes by the name before the slash.
    async fn tell_each(&self, home: &Home, names: Vec<&str>, command: &str) -> Result<()> {
        for name in BTreeSet::from_iter(names.into_iter().filter_map(|name| name.split('/').next())) {
            self.tell(home, &["--name", name, command]).await?;
        }
        Ok(())
    }

    fn write(home: &Home, files: &Files) -> Result<()> {
        Files::write(&home.etc().join("ipsec.secrets"), &files.secrets, "")?;
        Files::write(&home.etc().join("ipsec.conf"), &files.conf, "")
    }
}

impl Backend for Pluto {
    const DAEMON: &str = "pluto";
    const ABILITIES: Abilities = Abilities {
        loading_ends_sas: true,
        queues_exchanges: false,
        narrows: false,
        timers_part_ike_sas: false,
        holds_redundant_sas: false,
        ..templates::ABILITIES
    };
    type Configuration = Files;
    type Events = LogFollower<log::Reader>;

    fn check(tunnel: &Tunnel) -> Result<(), Invalid> {
        dialect::check(tunnel)
    }

    fn follows_policy(child: &Child, settings: &Settings) -> bool {
        dialect::follows_policy(child, settings)
    }

    fn inherited_priority(&self) -> Option<Priority> {
        (self.templates.version < Some(5)).then_some(priority_above)
    }

    async fn version(&self, home: &Home) -> Result<String> {
        let status = ask(home, self.whack(home, &["--status"])).await?.unwrap_or_default();
        Ok(status::version(&status).context("pluto does not give its version")?.into())
    }

    async fn list(&self, home: &Home) -> Result<Option<State>> {
        let Some(listing) = ask(home, self.whack(home, &["--status"])).await? else { return Ok(None) };
        let mut state =
            status::parse(&listing).map_err(|why| why.blaming(Self::DAEMON, status::version(&listing)))?;
        if !state.children.is_empty() {
            let traffic = ask(home, self.whack(home, &["--trafficstatus"])).await?;
            status::add_traffic(&mut state, &traffic.unwrap_or_default());
        }
        Ok(Some(state))
    }

    async fn render(&self, input: &RenderInput<'_>) -> Result<Rendered<Files>> {
        let addconn = launch(input.home, self.programs.join("addconn"));
        self.templates.render(input, addconn.args(["--config", templates::DRAFT, "--checkconfig"])).await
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
        // It runs unconfined, as NSS reads /proc to learn of FIPS mode. No daemon has touched the folder yet.
        launch(home, &self.certutil).confined_to(None).args(database).run(&home.namespace, b"").await?;

        let command = launch(home, self.programs.join("pluto"))
            .mount(etc.join("nss"), "/etc/nss")
            .args(["--nofork", "--config", "/etc/pluto.conf", "--secretsfile", "/etc/ipsec.secrets"])
            .args(["--rundir", "/run/pluto", "--nssdir", "/etc/nss", "--logfile", "/run/pluto.log"])
            .args(["--nhelpers", "0"])
            // pluto exits when an audit record is refused, as it is without CAP_AUDIT_WRITE.
            .args((home.sandbox.is_some() || !may_audit()).then_some("--log-no-audit"));
        let output = home.directory.join("pluto.out");
        let pid = command.start_daemon(&home.namespace, &home.directory, &output).await?;
        let logs = [output, home.run().join(LOG)];
        await_answer((Self::DAEMON, pid), &logs, Duration::from_millis(40), || self.list(home)).await?;
        Ok(())
    }

    async fn shut_down(&self, home: &Home) -> Result<()> {
        // One that does not answer is signalled afterwards.
        let _ = ask(home, self.whack(home, &["--shutdown"])).await;
        let options = &self.templates.options.pluto;
        let mut pause = options.shutdown_check_timeout;
        for _ in 0..options.shutdown_check_retries {
            if namespace::daemons(Some(&home.namespace), &home.directory).await?.is_empty() {
                break;
            }
            sleep(pause).await;
            let next = pause.as_secs_f64() * options.shutdown_check_back_off;
            pause = Duration::try_from_secs_f64(next).unwrap_or(pause);
        }
        Ok(())
    }

    async fn load(&self, home: &Home, changes: &Changes<'_, Files>) -> Result<Loaded> {
        self.tell_each(home, changes.unload.iter().map(String::as_str).collect(), "--delete").await?;
        Self::write(home, changes.configuration)?;
        // This reads the keys, and finds new addresses.
        self.tell(home, &["--listen"]).await?;

        let files = changes.configuration;
        let is_changed = |name| owner(name).map_or(changes.load_shared, |id| changes.load.contains(&id));
        let sections = files.sections().filter_map(|section| Some((section.name()?, section)));
        let sections = sections.filter(|&(name, _)| name != "%default" && is_changed(name));
        // The Python agent's templates may leave `auto` out of a connection's own section.
        let sections = sections
            .map(|(name, section)| (name, files.auto(section)))
            .filter(|&(name, auto)| auto != "ignore" || name.parse::<ConnectionId>().is_ok());
        let mut refusals = Refusals::new();
        for (name, auto) in sections {
            let add = launch(home, self.programs.join("addconn"))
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
            let why = refusal(&said, name).or_else(|| refusal(&storage::tail(&home.run().join(LOG)), name));
            let why = why.or((!output.status.success()).then_some(said));
            refusals.extend(owner(name).zip(why.map(|why| Invalid(format!("Libreswan refuses it: {why}")))));
        }
        Ok(Loaded { refusals, ..Loaded::default() })
    }

    async fn unload(&self, home: &Home, state: &State, wanted: &Selection) -> Result<()> {
        self.tell_each(home, wanted.unwanted(state).map(|each| each.name.as_str()).collect(), "--delete")
            .await
    }

    async fn end(&self, home: &Home, state: &State, endings: &Endings) -> Result<()> {
        let definitions = endings.connections.iter().flat_map(|&id| state.definitions_of(id));
        self.tell_each(home, definitions.map(|each| each.name.as_str()).collect(), "--terminate").await
    }

    async fn renew(&self, home: &Home, state: &State, sas: &[Sa]) -> Result<()> {
        let rekey = if self.templates.version < Some(5) { "--rekey-ipsec" } else { "--rekey-child" };
        for child in state.children.iter().filter(|child| sas.contains(&Sa::Child(child.id))) {
            // Only IKEv2 has an exchange for rekeying.
            let command = if child.is_v1 { "--initiate" } else { rekey };
            self.tell(home, &["--name", &child.definition.name, "--asynchronous", command]).await?;
        }
        Ok(())
    }

    async fn initiate(&self, home: &Home, state: &State, starts: &[Start<'_>]) -> Result<Refusals> {
        let mut refusals = Refusals::new();
        for Start { definition, .. } in starts {
            let said = self.negotiate(home, state, definition).await?;
            refusals.extend(
                definition.owner.zip(said.map(|said| Invalid(format!("pluto refuses to initiate: {said}")))),
            );
        }
        Ok(refusals)
    }

    async fn events(&self, home: &Home) -> Result<Self::Events> {
        LogFollower::new(&self.watches, &home.run())
    }
}

/// The program sees the router's files as `/etc` and `/run`.
fn launch(home: &Home, program: impl Into<PathBuf>) -> Launch {
    home.launch(program).mount_read_only(home.etc(), "/etc").mount(home.run(), "/run")
}

/// Version 4 ranks a permanent connection by its local and then its peer prefix, and ends the number in a 1.
fn priority_above((local, peer): (IpNet, IpNet)) -> u32 {
    let [local, peer] = [local, peer].map(|subnet| 128 - u32::from(subnet.prefix_len()));
    (0b1101 << 16 | local << 8 | peer) << 1
}

/// A daemon that is not root gets only the capabilities that IPsec needs.
fn may_audit() -> bool {
    Uid::effective().is_root()
        && caps::has_cap(None, CapSet::Bounding, Capability::CAP_AUDIT_WRITE).unwrap_or(false)
}

/// Returns the major and the minor version.
fn version_numbers(said: &str) -> Option<(u32, u32)> {
    let version = said.split_once("Libreswan ")?.1.trim_start_matches('v');
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

fn refusal(text: &str, name: &str) -> Option<String> {
    let mut lines = text.lines().rev().filter(|line| line.contains(name));
    Some(lines.find_map(|line| line.split_once("failed to add connection: "))?.1.to_owned())
}
