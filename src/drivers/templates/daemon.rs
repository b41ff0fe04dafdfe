//! What sets one daemon that reads `ipsec.conf` apart from another, and how its programs are run.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Output,
    time::Duration,
};

use anyhow::{Result, bail};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep, timeout};

use super::{BuiltIn, Files, files::Section};
use crate::{
    drivers::{
        backend::Endings,
        context::Home,
        events::Event,
        selection::Refusals,
        state::{Child, Definition, State},
    },
    model::{Cipher, DhGroup, Hash, Identity, IkePolicy, IkeVersion, Invalid, IpsecPolicy, Settings, Tunnel},
    namespace::Launch,
    retry::Backoff,
};

/// A daemon that takes longer to answer is hung.
const ANSWER_DEADLINE: Duration = Duration::from_secs(10);
const START_DEADLINE: Duration = Duration::from_secs(60);

/// Items that `Backend` or `Abilities` also has mean the same here.
pub trait Daemon: Send + Sync + 'static {
    const NAME: &str;
    /// The daemon sees the router's `var/run` at this path.
    const RUN: &str;
    /// The log has this name in `var/run`.
    const LOG: &str;
    const LOADING_ENDS_SAS: bool;
    const TEMPLATES: BuiltIn;
    const DIALECT: Dialect;
    type Reader: LogReader;

    /// Returns the major version, where the templates need it.
    fn version(&self) -> Option<u32> {
        None
    }
    fn check(tunnel: &Tunnel) -> Result<(), Invalid>;
    fn follows_policy(child: &Child, settings: &Settings) -> bool;
    /// The command fails, saying why, if the daemon cannot parse the `ipsec.conf` at that path.
    fn syntax_check(&self, home: &Home, path: &str) -> Launch;
    /// Returns the connections that such a check has found faulty without failing.
    fn skipped(_check: &Output) -> Refusals {
        Refusals::new()
    }
    fn list(&self, home: &Home) -> impl Future<Output = Result<Option<State>>> + Send;
    fn start(&self, home: &Home, files: &Files) -> impl Future<Output = Result<()>> + Send;
    fn shut_down(&self, _home: &Home) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
    /// Writes the files and has them read.
    fn load(&self, home: &Home, edits: &Edits) -> impl Future<Output = Result<Refusals>> + Send;
    fn end(&self, home: &Home, state: &State, endings: &Endings) -> impl Future<Output = Result<()>> + Send;
    fn initiate(
        &self,
        home: &Home,
        state: &State,
        definition: &Definition,
    ) -> impl Future<Output = Result<()>> + Send;

    /// The program sees the router's files as `/etc` and as its run directory.
    fn launch(home: &Home, program: impl Into<PathBuf>) -> Launch {
        Launch::new(program).mount(home.etc(), "/etc").mount(home.run(), Self::RUN)
    }
}

pub trait LogReader: Default + Send {
    fn read(&mut self, line: &str) -> Vec<Event>;
}

/// The API's values in a daemon's words.
pub struct Dialect {
    pub ike_version: fn(IkeVersion) -> &'static str,
    pub cipher: fn(Cipher) -> String,
    pub hash: fn(Hash) -> &'static str,
    pub group: fn(DhGroup) -> &'static str,
    pub ike_proposal: fn(&IkePolicy) -> String,
    pub ipsec_proposal: fn(&IpsecPolicy) -> String,
    /// An identity is one token of both `ipsec.conf` and `ipsec.secrets`.
    pub identity: fn(&Identity) -> String,
}

pub struct Edits<'a> {
    pub files: &'a Files,
    /// These `conn` sections are new or changed.
    pub load: Vec<Section<'a>>,
    /// These definitions are to go, those of changed sections included.
    pub unload: &'a [String],
}

/// Returns what a control program prints, or `None` if it fails or gets no answer.
pub async fn ask(home: &Home, launch: Launch) -> Result<Option<String>> {
    let Ok(output) = timeout(ANSWER_DEADLINE, launch.output(&home.namespace, b"")).await else {
        return Ok(None);
    };
    let output = output?;
    Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}

/// Waits until the process that was just started answers. Its `output` or its log may say why it does not.
pub async fn await_start<D: Daemon>(daemon: &D, home: &Home, pid: Pid, output: PathBuf) -> Result<()> {
    let deadline = Instant::now() + START_DEADLINE;
    let mut pause = Backoff::exact(Duration::from_millis(40), Duration::from_millis(400));
    while Instant::now() < deadline && Path::new(&format!("/proc/{pid}/ns/net")).exists() {
        sleep(pause.next_delay()).await;
        if daemon.list(home).await?.is_some() {
            return Ok(());
        }
    }
    let last_line = |path| Some(fs::read_to_string(path).ok()?.lines().last()?.to_owned());
    let said: Vec<_> = [output, home.run().join(D::LOG)].into_iter().filter_map(last_line).collect();
    bail!("{} does not start: {}", D::NAME, said.join("; "))
}

/// Returns the end of what a program printed, on one line.
pub fn last_words(output: &Output) -> String {
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(4)..].join("; ")
}
