//! Tells when a daemon's log is written or closed. All watches share one inotify instance, of which a user may
//! have only 128.

use std::{
    collections::HashMap,
    io,
    os::fd::AsFd,
    path::Path,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use parking_lot::Mutex;
use tokio::{net::unix::pipe::Receiver, sync::Notify};
use tokio_util::task::AbortOnDropHandle;

pub struct Watches {
    /// The log has this name in each watched directory.
    pub log: &'static str,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<io::Result<()>>,
}

struct Shared {
    inotify: Inotify,
    watches: Mutex<HashMap<WatchDescriptor, Weak<Watch>>>,
}

pub struct Watch {
    shared: Arc<Shared>,
    descriptor: WatchDescriptor,
    pub changed: Notify,
    /// A writer has closed the log, as a daemon does when it dies.
    pub was_closed: AtomicBool,
}

impl Watches {
    pub fn new(log: &'static str) -> Result<Self> {
        let inotify =
            Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).context("cannot use inotify")?;
        // Any descriptor that does not block will do for a pipe, which is only asked whether it is readable.
        let readiness = Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?;
        let shared = Arc::new(Shared { inotify, watches: Mutex::default() });
        let task = tokio::spawn(dispatch(shared.clone(), readiness, log));
        Ok(Self { log, shared, _task: AbortOnDropHandle::new(task) })
    }

    /// The kernel has one watch for a directory, so a new follower shares that of one which has yet to be dropped.
    pub fn watch(&self, directory: &Path) -> Result<Arc<Watch>> {
        let flags = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_CLOSE_WRITE;
        let added = self.shared.inotify.add_watch(directory, flags);
        let descriptor = added.with_context(|| format!("cannot watch {}", directory.display()))?;
        if let Some(watch) = self.shared.find(descriptor) {
            return Ok(watch);
        }
        let (shared, changed, was_closed) = (self.shared.clone(), Notify::new(), AtomicBool::new(false));
        let watch = Arc::new(Watch { shared, descriptor, changed, was_closed });
        self.shared.watches.lock().insert(descriptor, Arc::downgrade(&watch));
        Ok(watch)
    }
}

impl Shared {
    fn find(&self, descriptor: WatchDescriptor) -> Option<Arc<Watch>> {
        self.watches.lock().get(&descriptor)?.upgrade()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.shared.watches.lock().remove(&self.descriptor);
        // This fails if the directory has gone, and the watch with it.
        let _ = self.shared.inotify.rm_watch(self.descriptor);
    }
}

/// Events that overflow the kernel's queue are lost, and the periodic check makes up for them.
async fn dispatch(shared: Arc<Shared>, readiness: Receiver, log: &str) -> io::Result<()> {
    loop {
        readiness.readable().await?;
        for event in readiness.try_io(|| Ok(shared.inotify.read_events()?)).unwrap_or_default() {
            if event.name.is_some_and(|name| name == log)
                && let Some(watch) = shared.find(event.wd)
            {
                let is_close = event.mask.contains(AddWatchFlags::IN_CLOSE_WRITE);
                watch.was_closed.fetch_or(is_close, Ordering::Relaxed);
                watch.changed.notify_one();
            }
        }
    }
}
