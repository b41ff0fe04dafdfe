//! Daemons that end with their test, and waiting on conditions.

use std::{
    cell::RefCell,
    fmt::Debug,
    fs, io,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use neutron_ovn_vpn_agent::ovsdb::Remote;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tempfile::TempDir;
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{sleep, timeout},
};

pub const PATIENCE: Duration = Duration::from_secs(60);

thread_local! {
    static LOG: RefCell<Vec<String>> = RefCell::default();
}

/// Keeps the product's log apart for each test, which has a thread of its own.
struct Capture;

impl io::Write for Capture {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line).into_owned();
        print!("{text}");
        LOG.with_borrow_mut(|log| log.push(text));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// How many lines of the product's log contain `text`.
pub fn logged(text: &str) -> usize {
    LOG.with_borrow(|log| log.iter().filter(|line| line.contains(text)).count())
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            sleep(Duration::from_millis(25)).await;
        }
    };
    timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("waited in vain until {what}"));
}

pub struct Events<T>(pub UnboundedReceiver<T>);

impl<T: Debug> Events<T> {
    /// Returns the events up to and including the first that is `wanted`.
    pub async fn through(&mut self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        let mut seen = Vec::new();
        let receiving = async {
            while !seen.last().is_some_and(&wanted) {
                seen.push(self.0.recv().await.expect("the task ended"));
            }
        };
        assert!(timeout(PATIENCE, receiving).await.is_ok(), "the event never came, only {seen:?}");
        seen
    }

    pub fn pending(&mut self) -> Vec<T> {
        std::iter::from_fn(|| self.0.try_recv().ok()).collect()
    }
}

/// The working and run directory of a test's daemons and tools.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let _already_set = tracing_subscriber::fmt().with_ansi(false).with_writer(|| Capture).try_init();
        LOG.with_borrow_mut(Vec::clear);
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn socket(&self, server: &str) -> Remote {
        Remote::Unix(self.path(&format!("{server}.sock")))
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", line]).current_dir(&self.0).stdin(Stdio::null());
        command.envs(["OVS_RUNDIR", "OVN_RUNDIR", "OVS_SYSCONFDIR"].map(|name| (name, self.0.path())));
        command
    }

    pub async fn attempt(&self, line: &str) -> Result<String, String> {
        let output = tokio::process::Command::from(self.command(line)).kill_on_drop(true).output();
        let output = timeout(PATIENCE, output).await.map_err(|_| "it hangs")?.unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    pub async fn run(&self, line: &str) -> String {
        self.attempt(line).await.unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    pub async fn appctl(&self, daemon: &str, arguments: &str) -> String {
        self.run(&format!("ovs-appctl -t $PWD/{daemon}.ctl {arguments}")).await
    }

    pub async fn daemon(&self, name: &str, line: &str) -> Daemon {
        let common =
            format!("-vconsole:off -vsyslog:off --unixctl=$PWD/{name}.ctl --log-file=$PWD/{name}.log");
        let child = self.command(&format!("exec setpriv --pdeathsig KILL {line} {common}")).spawn().unwrap();
        let daemon = Daemon(child);
        let version = format!("ovs-appctl -t $PWD/{name}.ctl version");
        until(&format!("{name} runs"), async || self.attempt(&version).await.is_ok()).await;
        daemon
    }

    /// An ovsdb-server that listens on [`Self::socket`] and logs its messages.
    pub async fn serve(&self, name: &str, arguments: &str) -> Daemon {
        let line = format!("ovsdb-server {arguments} --remote=punix:$PWD/{name}.sock -vjsonrpc:file:dbg");
        self.daemon(name, &line).await
    }

    pub fn log(&self, daemon: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(&format!("{daemon}.log"))).unwrap()).into_owned()
    }

    /// The port that a server chose for `ptcp:0` or `pssl:0`.
    pub async fn port(&self, server: &str) -> u16 {
        let find = || self.log(server).rsplit_once("listening on port ")?.1.split_once('\n')?.0.parse().ok();
        until("it listens", async || find().is_some()).await;
        find().unwrap()
    }

    /// How many transactions with this text a server has received.
    pub fn transactions(&self, server: &str, text: &str) -> usize {
        let counts =
            |line: &&str| line.contains(r#"received request, method="transact""#) && line.contains(text);
        self.log(server).lines().filter(counts).count()
    }
}

pub struct Daemon(Child);

impl Daemon {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id().try_into().unwrap()), signal).unwrap();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
