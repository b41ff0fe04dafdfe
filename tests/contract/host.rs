//! A network namespace with a folder, which stands for one end of the tunnels.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
};

use tempfile::TempDir;
use uuid::Uuid;

use crate::{
    model::RouterId,
    namespace::{self, Launch, Namespace, find_program},
};

/// These are all that the tests' algorithms need. The default list takes 15 s to load under emulation.
pub const CHARON_PLUGINS: [&str; 5] = ["nonce", "openssl", "kdf", "kernel-netlink", "socket-default"];

/// Dropping it ends its daemons, and shows their logs if the test has failed.
pub struct Host {
    name: &'static str,
    pub namespace: Namespace,
    /// The daemon's folder, which does not exist at first.
    pub directory: PathBuf,
    scratch: TempDir,
}

/// Returns the router at 198.18.1.1 and the peer at 198.18.0.1 to 198.18.0.9, joined by a veth.
pub async fn pair() -> (Host, Host) {
    let (router, peer) = (Host::new("router").await, Host::new("peer").await);
    router
        .configure(&format!(
            "link add wire type veth peer name wire netns qvpn-{}
             link set lo up
             link set wire up
             address add 198.18.1.1/16 dev wire
             address add 10.1.0.1/32 dev lo
             address add 10.2.0.1/32 dev lo
             route add default via 198.18.0.1",
            peer.namespace.router()
        ))
        .await;
    let addresses: String = (1..=9).map(|n| format!("address add 198.18.0.{n}/16 dev wire\n")).collect();
    // The peer answers for all its subnets. The policies, which those of any SA outrank, stop clear text.
    peer.configure(&format!(
        "link set lo up
         link set wire up
         {addresses}route add local 10.128.0.0/9 dev lo
         route add default via 198.18.1.1
         xfrm policy add src 10.0.0.0/9 dst 10.128.0.0/9 dir in action block priority 100000000
         xfrm policy add src 10.128.0.0/9 dst 10.0.0.0/9 dir out action block priority 100000000"
    ))
    .await;
    (router, peer)
}

impl Host {
    async fn new(name: &'static str) -> Self {
        let id = RouterId(Uuid::new_v4());
        let scratch = tempfile::tempdir().unwrap();
        let namespace = Namespace::create(id).await.unwrap();
        Self { name, namespace, directory: scratch.path().join(id.to_string()), scratch }
    }

    /// Moves the peer 198.18.0.`n` to a new host, which runs no daemon.
    pub async fn divert(&self, n: u8) -> Self {
        let other = Self::new("silent peer").await;
        self.configure(&format!(
            "link add diversion type veth peer name wire netns qvpn-{}
             link set diversion up
             route add 198.18.0.{n}/32 dev diversion",
            other.namespace.router()
        ))
        .await;
        other.configure(&format!("link set wire up\naddress add 198.18.0.{n}/16 dev wire")).await;
        other
    }

    /// Returns the folder that holds `directory`.
    pub fn base(&self) -> &Path {
        self.scratch.path()
    }

    async fn configure(&self, commands: &str) {
        let ip = program("ip").args(["-batch", "-"]);
        ip.run(&self.namespace, format!("{commands}\n").as_bytes()).await.unwrap();
    }

    /// Returns every regular file in the daemon's folder, at any depth.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut folders = vec![self.directory.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if path.is_dir() {
                    folders.push(path);
                } else if path.is_file() {
                    files.push(path);
                }
            }
        }
        files
    }

    fn print_logs(&self) {
        for path in self.files() {
            if path.extension().is_some_and(|extension| extension == "log" || extension == "out") {
                let log = fs::read(&path).unwrap_or_default();
                let file = path.file_name().unwrap_or_default().display();
                println!("== the {}'s {file}\n{}", self.name, String::from_utf8_lossy(&log));
            }
        }
    }

    async fn remove(&self) -> anyhow::Result<()> {
        namespace::stop_daemons(Some(&self.namespace), &self.directory).await?;
        namespace::reap();
        Namespace::remove(self.namespace.router()).await
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_logs();
        }
        // The test's own runtime cannot be entered again from here.
        let remove =
            || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.remove());
        if let Ok(Err(error)) = thread::scope(|scope| scope.spawn(remove).join()) {
            println!("cannot remove the {}: {error:#}", self.name);
        }
    }
}

pub fn program(name: &str) -> Launch {
    Launch::new(find_program(name).unwrap_or_else(|| panic!("{name} is not installed")))
}
