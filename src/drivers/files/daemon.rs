//! What the driver needs of a daemon, and where that daemon lives.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Output,
    time::Duration,
};

use anyhow::{Result, bail};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep, timeout};

use super::{BuiltIn, Child, Files, Section, State};
use crate::{
    model::{
        Cipher, ConnectionId, DaemonEvent, DhGroup, Hash, Identity, IkePolicy, IkeVersion, Invalid,
        IpsecPolicy, Settings, Tunnel,
    },
    namespace::{Launch, Namespace},
    retry::Backoff,
};

/// A daemon that takes longer to answer is hung.
const ANSWER_DEADLINE: Duration = Duration::from_secs(10);
const START_DEADLINE: Duration = Duration::from_secs(60);

pub type Tunnels = BTreeMap<ConnectionId, Tunnel>;
pub type Refusals = BTreeMap<ConnectionId, Invalid>;

pub trait Daemon: Send + Sync + 'static {
    const NAME: &str;
    /// What it sees in place of the router's `var/run`.
    const RUN: &str;
    /// In `var/run`.
    const LOG: &str;
    /// Whether loading a `conn` again ends its SAs.
    const LOADING_ENDS_SAS: bool;
    const TEMPLATES: BuiltIn;
    const DIALECT: Dialect;
    type Reader: LogReader;

    /// The major version, where the templates need it.
    fn version(&self) -> Option<u32>;
    /// What it cannot do with any files.
    fn check(tunnel: &Tunnel) -> Result<(), Invalid>;
    fn follows_policy(child: &Child, settings: &Settings) -> bool;
    /// A command that fails, saying why, if the daemon cannot parse the `ipsec.conf` at that path.
    fn syntax_check(&self, place: &Place, path: &str) -> Launch;
    /// The connections that such a check has found faulty without failing.
    fn skipped(_check: &Output) -> Refusals {
        Refusals::new()
    }
    /// `None` if it is dead or hung.
    fn state(&self, place: &Place) -> impl Future<Output = Result<Option<State>>> + Send;
    /// Expects empty directories.
    fn start(&self, place: &Place, files: &Files) -> impl Future<Output = Result<()>> + Send;
    /// Asks one that still answers to end.
    fn shut_down(&self, place: &Place) -> impl Future<Output = Result<()>> + Send;
    /// Writes the files and has them read.
    fn load(&self, place: &Place, changes: &Changes) -> impl Future<Output = Result<Refusals>> + Send;
    /// Ends the connection's SAs and attempts, without waiting for the peer.
    fn close(
        &self,
        place: &Place,
        state: &State,
        id: ConnectionId,
    ) -> impl Future<Output = Result<()>> + Send;
    /// Starts to negotiate one definition, without waiting for the peer.
    fn initiate(&self, place: &Place, name: &str) -> impl Future<Output = Result<()>> + Send;
}

pub trait LogReader: Default + Send {
    fn read(&mut self, line: &str, tunnels: &Tunnels) -> Vec<DaemonEvent>;
}

/// The API's values in a daemon's words.
pub struct Dialect {
    pub ike_version: fn(IkeVersion) -> &'static str,
    pub cipher: fn(Cipher) -> String,
    pub hash: fn(Hash) -> &'static str,
    pub group: fn(DhGroup) -> &'static str,
    pub ike_proposal: fn(&IkePolicy) -> String,
    pub ipsec_proposal: fn(&IpsecPolicy) -> String,
    /// As one token of both `ipsec.conf` and `ipsec.secrets`.
    pub identity: fn(&Identity) -> String,
}

pub struct Changes<'a> {
    pub files: &'a Files,
    /// The `conn` sections that are new or changed.
    pub load: Vec<Section<'a>>,
    /// The definitions that are to go, those of changed sections included.
    pub unload: Vec<&'a str>,
}

#[derive(Clone)]
pub struct Place {
    pub namespace: Namespace,
    pub directory: PathBuf,
    pub(super) run_target: &'static str,
}

impl Place {
    pub fn etc(&self) -> PathBuf {
        self.directory.join("etc")
    }

    pub fn run(&self) -> PathBuf {
        self.directory.join("var/run")
    }

    /// The program sees the router's files as `/etc` and as its run directory.
    pub fn launch(&self, program: impl Into<PathBuf>) -> Launch {
        Launch::new(program).mount(self.etc(), "/etc").mount(self.run(), self.run_target)
    }

    /// What a control program prints, or `None` if it fails or gets no answer.
    pub async fn ask(&self, launch: Launch) -> Result<Option<String>> {
        let Ok(output) = timeout(ANSWER_DEADLINE, launch.output(&self.namespace, b"")).await else {
            return Ok(None);
        };
        let output = output?;
        Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
    }

    /// Waits until the process that was just started answers. `logs` may say why it does not.
    pub async fn await_start<D: Daemon>(&self, daemon: &D, pid: Pid, logs: &[PathBuf]) -> Result<()> {
        let deadline = Instant::now() + START_DEADLINE;
        let mut pause = Backoff::exact(Duration::from_millis(40), Duration::from_millis(400));
        while Instant::now() < deadline && Path::new(&format!("/proc/{pid}/ns/net")).exists() {
            sleep(pause.next_delay()).await;
            if daemon.state(self).await?.is_some() {
                return Ok(());
            }
        }
        let last_line = |path| Some(fs::read_to_string(path).ok()?.lines().last()?.to_owned());
        let said: Vec<_> = logs.iter().filter_map(last_line).collect();
        bail!("{} does not start: {}", D::NAME, said.join("; "))
    }
}

/// The end of what a program printed, on one line.
pub fn last_words(output: &Output) -> String {
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(4)..].join("; ")
}

/// The connections that may share an IKE SA with `id`, itself included.
pub fn relatives(tunnels: &Tunnels, id: ConnectionId) -> impl Iterator<Item = ConnectionId> {
    let is_related = move |other: &Tunnel| {
        tunnels.get(&id).is_some_and(|own| {
            own.peer == other.peer && own.settings.ike == other.settings.ike && own.has_identities_of(other)
        })
    };
    tunnels.iter().filter(move |(_, other)| is_related(other)).map(|(&id, _)| id)
}
