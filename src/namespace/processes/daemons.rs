//! Finds and ends IPsec daemons. Pid files are never trusted: they outlive their owners.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
    time::Duration,
};

use anyhow::{Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    model::RouterId,
    namespace::netns::{Namespace, on_own_thread},
};

/// This variable holds the router's directory, by which a daemon is found if its namespace has lost its name.
pub(super) const OWNER_VARIABLE: &str = "NEUTRON_VPN_DIRECTORY";
const DAEMON_NAMES: [&str; 3] = ["starter", "charon", "pluto"];
/// A daemon gets this long to tell its peers that it is leaving.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

type Daemons = Vec<(Pid, &'static str)>;

/// The daemons by their namespace's inode. An entry is only a hint, and is checked before each use.
static LAST_SEEN: Mutex<BTreeMap<u64, Daemons>> = Mutex::new(BTreeMap::new());

/// The router's IPsec daemons, with their process names. Other processes in the namespace, such as an
/// operator's shell, are not ours to touch.
pub async fn daemons(namespace: Option<&Namespace>, directory: &Path) -> Result<Vec<(Pid, &'static str)>> {
    let inode = namespace.map(Namespace::inode);
    let mark = [OWNER_VARIABLE.as_bytes(), b"=", directory.as_os_str().as_bytes()].concat();
    let is_marked = move |pid: Pid| {
        fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| all.split(|&b| b == 0).any(|entry| entry == mark))
    };
    let run = directory.join("var/run");
    on_own_thread(move || {
        // The Python code sets no mark, but shows each daemon the router's own /run.
        let identity = |path: &Path| fs::metadata(path).ok().map(|folder| (folder.dev(), folder.ino()));
        let own_run = identity(&run);
        let has_run =
            |pid| own_run.is_some() && identity(format!("/proc/{pid}/root/run").as_ref()) == own_run;
        let is_inside = |pid| inode.is_some() && inode_of(pid) == inode;
        Ok(all_daemons()?.filter(|&(pid, _)| is_inside(pid) || is_marked(pid) || has_run(pid)).collect())
    })
    .await
}

/// Returns the daemons in the namespace. It blocks.
///
/// Searching all processes for each router would make a start grow with the square of their number. So one search
/// serves every router whose daemons are still where it saw them.
pub(super) fn daemons_inside(namespace: &Namespace) -> Result<Daemons> {
    let inode = namespace.inode();
    let is_still_there =
        |&(pid, name): &(Pid, &str)| inode_of(pid) == Some(inode) && daemon_name(pid) == Some(name);
    let is_whole =
        |seen: &&Daemons| seen.iter().any(|&(_, name)| name != "starter") && seen.iter().all(is_still_there);
    let mut last_seen = LAST_SEEN.lock();
    if last_seen.get(&inode).filter(is_whole).is_none() {
        last_seen.clear();
        for (pid, name) in all_daemons()? {
            if let Some(inode) = inode_of(pid) {
                last_seen.entry(inode).or_default().push((pid, name));
            }
        }
    }
    Ok(last_seen.get(&inode).cloned().unwrap_or_default())
}

/// Saves `daemons_inside` a search for a daemon that has just been started.
pub(super) fn note_start(inode: u64, pid: Pid) {
    LAST_SEEN.lock().insert(inode, Vec::from_iter(daemon_name(pid).map(|name| (pid, name))));
}

/// Returns whether a daemon of the router runs on in a namespace that `namespace` has replaced.
pub(crate) async fn has_stranded_daemon(namespace: &Namespace, directory: &Path) -> Result<bool> {
    let own = namespace.clone();
    if !directory.exists() || !on_own_thread(move || daemons_inside(&own)).await?.is_empty() {
        return Ok(false);
    }
    let is_elsewhere = |pid| inode_of(pid).is_some_and(|inode| inode != namespace.inode());
    Ok(daemons(None, directory).await?.into_iter().any(|(pid, _)| is_elsewhere(pid)))
}

/// Returns those of `routers` in whose namespace an IPsec daemon runs.
pub fn routers_with_daemons(routers: &BTreeSet<RouterId>) -> Result<BTreeSet<RouterId>> {
    let occupied: HashSet<u64> = all_daemons()?.filter_map(|(pid, _)| inode_of(pid)).collect();
    let is_occupied = |router: &RouterId| {
        Namespace::open_any(*router).ok().flatten().is_some_and(|found| occupied.contains(&found.inode()))
    };
    Ok(routers.iter().copied().filter(is_occupied).collect())
}

/// Ends the router's daemons, with SIGTERM at first, and waits until they are gone.
pub async fn stop_daemons(namespace: Option<&Namespace>, directory: &Path) -> Result<()> {
    end(namespace, directory, &[Signal::SIGTERM, Signal::SIGKILL]).await
}

/// Ends the router's daemons before they can delete an SA or tell a peer, and waits until they are gone.
pub(crate) async fn kill_daemons(namespace: &Namespace, directory: &Path) -> Result<()> {
    end(Some(namespace), directory, &[Signal::SIGKILL]).await
}

async fn end(namespace: Option<&Namespace>, directory: &Path, signals: &[Signal]) -> Result<()> {
    let mut left = Vec::new();
    for &signal in signals {
        let time_limit = if signal == Signal::SIGTERM { GRACE_PERIOD } else { GRACE_PERIOD * 5 };
        // Looked up again, because a starter may have replaced its charon meanwhile.
        left = daemons(namespace, directory).await?;
        for &(pid, _) in &left {
            let _ = kill(pid, signal);
        }
        let deadline = Instant::now() + time_limit;
        while !left.is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(2)).await;
            left.retain(|&(pid, _)| has_threads(pid));
        }
        if left.is_empty() {
            return Ok(());
        }
    }
    bail!("{} (pid {}) does not end", left[0].1, left[0].0)
}

fn all_daemons() -> Result<impl Iterator<Item = (Pid, &'static str)>> {
    Ok(fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        Some((pid, daemon_name(pid)?))
    }))
}

fn daemon_name(pid: Pid) -> Option<&'static str> {
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    DAEMON_NAMES.into_iter().find(|known| *known == name.trim_end())
}

fn inode_of(pid: Pid) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/net")).ok().map(|file| file.ino())
}

/// A process keeps its sockets until its last thread has gone. A zombie has one, without a namespace.
fn has_threads(pid: Pid) -> bool {
    inode_of(pid).is_some() || fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|tasks| tasks.count() > 1)
}
