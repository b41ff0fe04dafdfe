//! Creating, finding, entering and removing named network namespaces.

mod thread;

use std::{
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

use crate::model::RouterId;
pub(super) use thread::{detach_mounts, on_own_thread, with_own_runtime};

pub(super) const DIRECTORY: &str = "/var/run/netns";
const PREFIX: &str = "qvpn-";

/// An open namespace. It lives at least as long as this handle, even once its name is removed.
#[derive(Clone, Debug)]
pub struct Namespace {
    router: RouterId,
    netns: Arc<NetNs>,
    inode: u64,
}

impl Namespace {
    /// The routers that have a namespace, or a stray file where one was.
    pub fn list() -> Result<Vec<RouterId>> {
        let entries = match fs::read_dir(DIRECTORY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot list {DIRECTORY}"))?,
        };
        let router = |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok();
        Ok(entries.flatten().filter_map(router).collect())
    }

    /// Returns `None` if there is no namespace, or only the bare file that an interrupted removal leaves.
    pub fn open(router: RouterId) -> Result<Option<Self>> {
        match NetNs::get(name(router)) {
            Ok(netns) if fstatfs(netns.file())?.filesystem_type() == NSFS_MAGIC => {
                Self::wrap(router, netns).map(Some)
            }
            Ok(_) => Ok(None),
            Err(netns_rs::Error::OpenNsError(_, error)) if error.kind() == io::ErrorKind::NotFound => {
                Ok(None)
            }
            Err(error) => Err(error).with_context(|| format!("cannot open {}", name(router))),
        }
    }

    pub async fn create(router: RouterId) -> Result<Self> {
        // netns-rs prepares the directory's mount without a lock.
        static CREATING: Mutex<()> = Mutex::new(());
        on_own_thread(move || {
            let _alone = CREATING.lock();
            remove_name(&path(router))?;
            Self::wrap(router, NetNs::new(name(router))?)
        })
        .await
        .with_context(|| format!("cannot create {}", name(router)))
    }

    pub async fn remove(router: RouterId) -> Result<()> {
        on_own_thread(move || remove_name(&path(router)))
            .await
            .with_context(|| format!("cannot remove {}", name(router)))
    }

    fn wrap(router: RouterId, netns: NetNs) -> Result<Self> {
        Ok(Self { router, inode: netns.file().metadata()?.ino(), netns: Arc::new(netns) })
    }

    pub fn router(&self) -> RouterId {
        self.router
    }

    pub(super) fn inode(&self) -> u64 {
        self.inode
    }

    pub(super) fn file(&self) -> &fs::File {
        self.netns.file()
    }

    /// Moves the calling thread in for good, so only `on_own_thread` may call it.
    pub(super) fn enter(&self) -> Result<()> {
        self.netns.enter().with_context(|| format!("cannot enter {}", name(self.router)))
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

fn name(router: RouterId) -> String {
    format!("{PREFIX}{router}")
}

pub(super) fn path(router: RouterId) -> PathBuf {
    Path::new(DIRECTORY).join(name(router))
}

/// Removes a namespace's name. Unlike netns-rs, it also removes a file that has lost its mount.
fn remove_name(path: &Path) -> Result<()> {
    while umount2(path, MntFlags::MNT_DETACH).is_ok() {}
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
