//! What a running daemon was started from, and which walls of the sandbox stand around it.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use nix::unistd::Pid;
use procfs::process::{LimitValue, MMPermissions, MMapPath, Process};

use super::{
    daemons::{daemons, daemons_inside},
    launch::DAEMON_CAPABILITIES,
    sandbox::{self, cgroup},
};
use crate::{
    model::Wall,
    namespace::netns::{Namespace, on_own_thread},
};

/// A daemon could map any number of files.
const MAX_FILES: usize = 256;

pub struct Inspection {
    pub pid: Pid,
    /// This is `None` for a daemon that was not started in a sandbox.
    pub missing_walls: Option<Vec<Wall>>,
    /// The program and its libraries, each with the inode that it was loaded from.
    code: BTreeMap<PathBuf, u64>,
}

impl Inspection {
    /// Also puts a confined daemon into its cgroup. Returns `None` if the router has no daemon that can be seen.
    pub async fn of(namespace: &Namespace) -> Result<Option<Self>> {
        let (namespace, router) = (namespace.clone(), namespace.router());
        on_own_thread(move || {
            let all = daemons_inside(&namespace)?;
            let Some(&(pid, _)) = all.iter().find(|(_, name)| *name != "starter") else { return Ok(None) };
            let process = Process::new(pid.as_raw())?;
            let mut missing_walls = None;
            if process.environ()?.contains_key(OsStr::new(sandbox::VARIABLE)) {
                let pids: Vec<_> = all.iter().map(|&(pid, _)| pid).collect();
                missing_walls = Some(missing(&process, cgroup::confine(router, &pids).is_ok())?);
            }
            Ok(Some(Self { pid, missing_walls, code: code(&process)? }))
        })
        .await
    }

    /// Returns the files of its code that are still as it loaded them.
    pub fn present_files(&self) -> Vec<&Path> {
        let replaced: Vec<_> = self.replaced_files().collect();
        self.code.keys().map(PathBuf::as_path).filter(|path| !replaced.contains(path)).collect()
    }

    /// Returns the files of its code that have since been replaced or removed.
    pub fn replaced_files(&self) -> impl Iterator<Item = &Path> {
        // overlayfs may add high bits to the number that a mapping shows.
        let is_replaced =
            |path: &Path, inode: u64| !path.metadata().is_ok_and(|file| file.ino() as u32 == inode as u32);
        self.code
            .iter()
            .filter(move |&(path, &inode)| is_replaced(path, inode))
            .map(|(path, _)| path.as_path())
    }
}

fn code(process: &Process) -> Result<BTreeMap<PathBuf, u64>> {
    // In a chroot, the paths of another mount namespace begin with the chroot's own.
    let root = process.root()?;
    let executable = process.maps()?.into_iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
    let files = executable.filter_map(|map| {
        let MMapPath::Path(path) = map.pathname else { return None };
        let path = Path::new(path.to_str()?.trim_end_matches(" (deleted)"));
        Some((Path::new("/").join(path.strip_prefix(&root).unwrap_or(path)), map.inode))
    });
    Ok(files.take(MAX_FILES).collect())
}

fn missing(process: &Process, has_cgroup: bool) -> Result<Vec<Wall>> {
    let (status, own_status) = (process.status()?, Process::myself()?.status()?);
    let depth = |pids: Option<Vec<i32>>| pids.map_or(0, |pids| pids.len());
    let allowed: u64 = DAEMON_CAPABILITIES.iter().map(|capability| capability.bitmask()).sum();
    let limit = process.limits()?.max_file_size.hard_limit;
    // Only the sandbox's /tmp is a mount of that name.
    let mounts = fs::read_to_string(format!("/proc/{}/mounts", process.pid))?;
    let walls = [
        (Wall::Files, mounts.lines().any(|line| line.starts_with("sandbox /tmp "))),
        (Wall::Processes, depth(status.nspid) > depth(own_status.nspid)),
        (Wall::BoundingSet, status.capbnd.is_some_and(|set| set & !allowed == 0)),
        (Wall::Seccomp, status.seccomp == Some(nix::libc::SECCOMP_MODE_FILTER)),
        (Wall::Limits, matches!(limit, LimitValue::Value(bytes) if bytes <= sandbox::MAX_FILE_BYTES)),
        (Wall::Cgroup, has_cgroup),
    ];
    Ok(walls.into_iter().filter(|(_, stands)| !stands).map(|(wall, _)| wall).collect())
}

/// Whether some thread of the router's daemon is running, or waiting for the CPU or a disk.
pub async fn is_daemon_busy(namespace: &Namespace, directory: &Path) -> Result<bool> {
    let is_busy = |pid: Pid| {
        let threads = Process::new(pid.as_raw()).and_then(|process| process.tasks());
        threads.is_ok_and(|all| {
            all.flatten().any(|thread| thread.stat().is_ok_and(|stat| "RD".contains(stat.state)))
        })
    };
    Ok(daemons(Some(namespace), directory).await?.into_iter().any(|(pid, _)| is_busy(pid)))
}

/// Whether the process is the first of a PID namespace below ours, so that all others there end with it.
pub fn is_first_process(pid: Pid) -> bool {
    let pids =
        Process::new(pid.as_raw()).and_then(|process| process.status()).ok().and_then(|status| status.nspid);
    pids.is_some_and(|pids| pids.last() == Some(&1))
}
