//! strongSwan through `ipsec.conf`, its starter and `stroke`: for operators' templates, and where VICI is missing.

pub(super) mod dialect;
pub(super) mod log;
pub(super) mod status;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Output,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use tokio::time::{Instant, sleep};

use super::{
    backend::{Abilities, Backend, Changes, Endings, Loaded, RenderInput, Rendered, Sa, Start},
    charon::{self, Installation, limits},
    context::Home,
    names::digest,
    selection::{Refusals, Selection},
    startup::await_answer,
    state::{Child, State},
    templates::{self, BuiltIn, Files, LogFollower, Templates, Watches, ask, last_words, printed},
};
use crate::{
    config::IpsecOptions,
    model::{Invalid, Settings, Tunnel, owner},
    namespace::{self, Launch, Priority},
    retry::Backoff,
    storage,
};

const LOAD_DEADLINE: Duration = Duration::from_secs(30);
/// These settings follow the rendered `strongswan.conf`.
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
const LOG: &str = "charon.log";
const BUILT_IN: BuiltIn = BuiltIn {
    conf: include_str!("../../../etc/templates/strongswan/ipsec.conf.j2"),
    secrets: include_str!("../../../etc/templates/strongswan/ipsec.secrets.j2"),
    strongswan: include_str!("../../../etc/templates/strongswan/strongswan.conf.j2"),
};

pub struct Starter {
    programs: PathBuf,
    templates: Templates,
    watches: Watches,
}

impl Starter {
    pub fn find(options: &IpsecOptions) -> Result<Self> {
        let installation = Installation::find()?;
        let programs = &installation.programs;
        ensure!(
            ["starter", "stroke"].iter().all(|name| programs.join(name).is_file())
                && installation.has_plugin("stroke"),
            "starter, stroke or the stroke plugin is missing from {} (Debian has them in strongswan-starter)",
            programs.display()
        );
        let (daemon, dialect, options) = (Self::DAEMON, dialect::DIALECT, options.clone());
        let templates = Templates {
            daemon,
            built_in: BUILT_IN,
            dialect,
            version: None,
            can_limit_packets: true,
            skipped,
            options,
        };
        Ok(Self { programs: installation.programs, templates, watches: Watches::new(LOG)? })
    }

    fn stroke(&self, home: &Home, arguments: &[&str]) -> Launch {
        launch(home, self.programs.join("stroke")).env("STRONGSWAN_CONF", "/dev/null").args(arguments)
    }

    async fn stroke_each(&self, home: &Home, command: &str, state: &State, sas: &BTreeSet<Sa>) -> Result<()> {
        let ikes = state.ikes.iter().filter(|ike| sas.contains(&Sa::Ike(ike.id)));
        let children = state.children.iter().filter(|child| sas.contains(&Sa::Child(child.id)));
        let mut labels: Vec<_> = ikes.map(|ike| format!("{}[{}]", ike.name, ike.id)).collect();
        labels.extend(children.map(|child| format!("{}{{{}}}", child.definition.name, child.id)));
        for label in labels {
            self.stroke(home, &[command, &label]).run(&home.namespace, b"").await?;
        }
        Ok(())
    }

    fn syntax_check(&self, home: &Home, path: &str) -> Launch {
        let command = launch(home, self.programs.join("starter")).env("STRONGSWAN_CONF", "/dev/null");
        command.args(["--conftest", "--conf", path])
    }

    /// Returns the name of the last `conn`. The starter acknowledges nothing, but it loads in order.
    fn write(home: &Home, files: &Files) -> Result<String> {
        let (etc, last) = (home.etc(), format!("loaded-{}", digest([files.conf.as_str()])));
        Files::write(&etc.join("strongswan.conf"), &files.strongswan, SETTINGS)?;
        Files::write(&etc.join("ipsec.secrets"), &files.secrets, "")?;
        let inert = "left=127.0.0.1\n\tright=127.0.0.1\n\tauthby=never\n\ttype=passthrough\n\tauto=add";
        Files::write(&etc.join("ipsec.conf"), &files.conf, &format!("conn {last}\n\t{inert}\n"))?;
        Ok(last)
    }

    async fn await_conn(&self, home: &Home, name: &str) -> Result<()> {
        let deadline = Instant::now() + LOAD_DEADLINE;
        let mut pause = Backoff::exact(Duration::from_millis(10), Duration::from_millis(400));
        while Instant::now() < deadline {
            let Some(state) = self.list(home).await? else { break };
            if state.definitions.iter().any(|definition| definition.name == name) {
                return Ok(());
            }
            sleep(pause.next_delay()).await;
        }
        // Without it charon can take no more changes, so the next pass starts both anew.
        namespace::kill_daemons(&home.namespace, &home.directory).await?;
        bail!("the starter does not load ipsec.conf")
    }
}

impl Backend for Starter {
    const DAEMON: &str = "charon";
    const ABILITIES: Abilities = templates::ABILITIES;
    type Configuration = Files;
    type Events = LogFollower<log::Reader>;

    fn check(tunnel: &Tunnel) -> Result<(), Invalid> {
        limits::check(&tunnel.settings)
    }

    fn follows_policy(child: &Child, settings: &Settings) -> bool {
        charon::follows_policy(child, settings)
    }

    fn inherited_priority(&self) -> Option<Priority> {
        Some(charon::priority_above)
    }

    fn lacks_ikev1(code: &[&Path]) -> bool {
        charon::lacks_ikev1(code)
    }

    fn encrypts_by_itself(code: &[&Path]) -> bool {
        charon::encrypts_by_itself(code)
    }

    async fn version(&self, home: &Home) -> Result<String> {
        let status = ask(home, self.stroke(home, &["statusall"])).await?.unwrap_or_default();
        Ok(status::version(&status).context("charon does not give its version")?.into())
    }

    async fn list(&self, home: &Home) -> Result<Option<State>> {
        let Some(listing) = ask(home, self.stroke(home, &["statusall"])).await? else { return Ok(None) };
        status::parse(&listing).map(Some).map_err(|why| why.blaming(Self::DAEMON, status::version(&listing)))
    }

    async fn render(&self, input: &RenderInput<'_>) -> Result<Rendered<Files>> {
        self.templates.render(input, self.syntax_check(input.home, templates::DRAFT)).await
    }

    async fn start(&self, home: &Home, files: &Files) -> Result<()> {
        // Red Hat's build keeps its pid files one level down.
        storage::create_directory(&home.run().join("strongswan"))?;
        storage::create_directory(&home.etc())?;
        let config_area = &self.templates.options.strongswan_config_area;
        if config_area.is_dir() {
            copy_tree(config_area, &home.etc().join("strongswan.d"))?;
        }
        let (last, output) = (Self::write(home, files)?, home.run().join(charon::OUTPUT));
        let command =
            launch(home, self.programs.join("starter")).env("STRONGSWAN_CONF", "/etc/strongswan.conf");
        let command =
            command.expecting_root().args(["--daemon", "charon", "--nofork", "--conf", "/etc/ipsec.conf"]);
        let pid = command.start_daemon(&home.namespace, &home.directory, &output).await?;
        let logs = [output, home.run().join(LOG)];
        await_answer((Self::DAEMON, pid), &logs, Duration::from_millis(40), || self.list(home)).await?;
        // In a sandbox the starter has written 1, and `ipsec stop` would signal the host's first process.
        storage::write(&home.run().join("starter.charon.pid"), format!("{pid}\n"))?;
        self.await_conn(home, &last).await
    }

    /// The starter would start charon again after 5 s, and the agent waits longer for one that keeps dying.
    async fn prevent_restart(&self, home: &Home) -> Result<()> {
        if let [(pid, "starter")] = namespace::daemons(Some(&home.namespace), &home.directory).await?[..] {
            kill(pid, Signal::SIGKILL).context("cannot end the starter")?;
        }
        Ok(())
    }

    async fn load(&self, home: &Home, changes: &Changes<'_, Files>) -> Result<Loaded> {
        let settings = || storage::read(&home.etc().join("strongswan.conf"));
        let conf = || storage::read(&home.etc().join("ipsec.conf"));
        let (before, last) = ((settings()?, conf()?), Self::write(home, changes.configuration)?);
        let has_new_settings = settings()? != before.0;
        // The starter knows nothing of what `unload` took out, and must then load every section.
        let is_lacking = conf()? == before.1 && !changes.load.is_empty();
        self.stroke(home, &["rereadsecrets"]).run(&home.namespace, b"").await?;

        let daemons = namespace::daemons(Some(&home.namespace), &home.directory).await?;
        if !daemons.iter().any(|&(_, name)| name == "starter") {
            namespace::kill_daemons(&home.namespace, &home.directory).await?;
            bail!("the starter has ended, so charon can take no changes and is replaced");
        }
        // The starter then loads the sections that differ, and charon reads its settings and opens its logs.
        for (pid, name) in daemons.into_iter().filter(|&(_, name)| name == "starter" || has_new_settings) {
            let signal = if name == "starter" && is_lacking { Signal::SIGUSR1 } else { Signal::SIGHUP };
            kill(pid, signal).with_context(|| format!("cannot signal {name}"))?;
        }
        self.await_conn(home, &last).await?;
        let check = self.syntax_check(home, "/etc/ipsec.conf").output(&home.namespace, b"").await?;
        Ok(Loaded { refusals: skipped(&check), ..Loaded::default() })
    }

    async fn unload(&self, home: &Home, state: &State, wanted: &Selection) -> Result<()> {
        for definition in wanted.unwanted(state) {
            for command in ["unroute", "delete"] {
                self.stroke(home, &[command, &definition.name]).run(&home.namespace, b"").await?;
            }
        }
        Ok(())
    }

    async fn end(&self, home: &Home, state: &State, endings: &Endings) -> Result<()> {
        self.stroke_each(home, "down-nb", state, &endings.sas).await
    }

    async fn renew(&self, home: &Home, state: &State, sas: &[Sa]) -> Result<()> {
        self.stroke_each(home, "rekey", state, &sas.iter().copied().collect()).await
    }

    async fn initiate(&self, home: &Home, _: &State, starts: &[Start<'_>]) -> Result<Refusals> {
        let mut refusals = Refusals::new();
        for Start { definition, .. } in starts {
            let output = self.stroke(home, &["up-nb", &definition.name]).output(&home.namespace, b"").await?;
            // stroke succeeds whatever charon answers, and charon says nothing unless it refuses.
            let said = last_words(&output);
            if !output.status.success() || said.starts_with("no config named") {
                refusals.extend(
                    definition.owner.map(|id| (id, Invalid(format!("charon refuses to initiate: {said}")))),
                );
            }
        }
        Ok(refusals)
    }

    async fn events(&self, home: &Home) -> Result<Self::Events> {
        LogFollower::new(&self.watches, &home.run())
    }
}

/// The program sees the router's files as `/etc` and `/var/run`.
fn launch(home: &Home, program: impl Into<PathBuf>) -> Launch {
    home.launch(program).mount_read_only(home.etc(), "/etc").mount(home.run(), "/var/run")
}

fn skipped(check: &Output) -> Refusals {
    let text = printed(check);
    let (mut refusals, mut complaint) = (Refusals::new(), "");
    for line in text.lines().filter_map(|line| line.strip_prefix("# ")) {
        match line.strip_prefix("ignored conn '").and_then(owner) {
            Some(id) => {
                refusals.insert(id, Invalid(format!("the starter skips conn {id}: {complaint}")));
            }
            None => complaint = line,
        }
    }
    refusals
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
