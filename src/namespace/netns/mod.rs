//! Creating, finding, entering and removing named network namespaces.

mod thread;
mod watch;

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use netns_rs::NetNs;
use nix::{
    mount::{MntFlags, umount2},
    sys::statfs::{NSFS_MAGIC, fstatfs},
};
use parking_lot::Mutex;

use crate::model::{Profile, RouterId};
pub(super) use thread::{detach_mounts, on_own_thread, with_own_runtime};
pub(crate) use {thread::in_scratch_namespace, watch::watch_shared};

pub(super) const DIRECTORY: &str = "/var/run/netns";
const OWN: &str = "qvpn-";
/// These are the L3 agent's. A distributed router has both, and its address in the first.
const SHARED: [&str; 2] = ["snat-", "qrouter-"];
const ANY: [&str; 3] = [OWN, SHARED[0], SHARED[1]];

/// An open namespace. It lives at least as long as this handle, even once its name is removed.
#[derive(Clone, Debug)]
pub struct Namespace {
    prefix: &'static str,
    router: RouterId,
    netns: Arc<NetNs>,
    inode: u64,
}

impl Namespace {
    /// The routers that have a namespace, or a stray file where one was.
    pub fn list() -> Result<Vec<RouterId>> {
        list(&[OWN])
    }

    /// Lists the L3 agent's routers, whether or not they have a VPN service.
    pub(crate) fn list_shared() -> Result<Vec<RouterId>> {
        list(&SHARED)
    }

    pub(crate) fn list_any() -> Result<Vec<RouterId>> {
        list(&ANY)
    }

    /// Returns `None` if there is no namespace, or only the bare file that an interrupted removal leaves.
    pub fn open(router: RouterId) -> Result<Option<Self>> {
        Self::open_named(OWN, router)
    }

    /// Opens the L3 agent's namespaces for the router. The first is the one for IPsec.
    pub(crate) fn open_shared(router: RouterId) -> Result<Vec<Self>> {
        SHARED.into_iter().filter_map(|prefix| Self::open_named(prefix, router).transpose()).collect()
    }

    /// Opens the namespace that has the router's IPsec, whichever profile runs it.
    pub(crate) fn open_any(router: RouterId) -> Result<Option<Self>> {
        ANY.into_iter().find_map(|prefix| Self::open_named(prefix, router).transpose()).transpose()
    }

    fn open_named(prefix: &'static str, router: RouterId) -> Result<Option<Self>> {
        match NetNs::get(format!("{prefix}{router}")) {
            Ok(netns) if fstatfs(netns.file())?.filesystem_type() == NSFS_MAGIC => {
                Self::wrap(prefix, router, netns).map(Some)
            }
            Ok(_) => Ok(None),
            Err(netns_rs::Error::OpenNsError(_, error)) if error.kind() == io::ErrorKind::NotFound => {
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| format!("cannot open {prefix}{router}")),
        }
    }

    pub async fn create(router: RouterId) -> Result<Self> {
        // netns-rs prepares the directory's mount without a lock.
        static CREATING: Mutex<()> = Mutex::new(());
        on_own_thread(move || {
            let _alone = CREATING.lock();
            remove_name(&path(OWN, router))?;
            Self::wrap(OWN, router, NetNs::new(format!("{OWN}{router}"))?)
        })
        .await
        .with_context(|| format!("cannot create {OWN}{router}"))
    }

    pub async fn remove(router: RouterId) -> Result<()> {
        on_own_thread(move || remove_name(&path(OWN, router)))
            .await
            .with_context(|| format!("cannot remove {OWN}{router}"))
    }

    fn wrap(prefix: &'static str, router: RouterId, netns: NetNs) -> Result<Self> {
        Ok(Self { prefix, router, inode: netns.file().metadata()?.ino(), netns: Arc::new(netns) })
    }

    pub fn router(&self) -> RouterId {
        self.router
    }

    pub(crate) fn profile(&self) -> Profile {
        if self.prefix == OWN { Profile::Ovn } else { Profile::L3 }
    }

    /// Returns how the name of the external port begins.
    pub(super) fn external_prefix(&self) -> &'static str {
        match self.profile() {
            Profile::Ovn => "vg",
            Profile::L3 => "qg-",
        }
    }

    pub(super) fn path(&self) -> PathBuf {
        path(self.prefix, self.router)
    }

    pub(super) fn inode(&self) -> u64 {
        self.inode
    }

    pub(super) fn file(&self) -> &fs::File {
        self.netns.file()
    }

    /// Moves the calling thread in for good, so call it only on a thread that is used once.
    pub(super) fn enter(&self) -> Result<()> {
        self.netns.enter().with_context(|| format!("cannot enter {}{}", self.prefix, self.router))
    }

    /// Runs `work`, which may block, on a thread inside the namespace.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let namespace = self.clone();
        on_own_thread(move || namespace.enter().and_then(|()| work())).await
    }
}

fn list(prefixes: &[&str]) -> Result<Vec<RouterId>> {
    let entries = match fs::read_dir(DIRECTORY) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {DIRECTORY}"))?,
    };
    let router = |entry: fs::DirEntry| {
        let name = entry.file_name();
        prefixes.iter().find_map(|prefix| name.to_str()?.strip_prefix(prefix)?.parse().ok())
    };
    Ok(entries.flatten().filter_map(router).collect::<BTreeSet<_>>().into_iter().collect())
}

fn path(prefix: &str, router: RouterId) -> PathBuf {
    Path::new(DIRECTORY).join(format!("{prefix}{router}"))
}

/// Removes a namespace's name. Unlike netns-rs, it also removes a file that has lost its mount.
fn remove_name(path: &Path) -> Result<()> {
    while umount2(path, MntFlags::MNT_DETACH).is_ok() {}
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
