//! Tells watchers when a daemon's log is written or closed. All share one inotify instance, of which a user
//! may have only 128.

use std::{
    collections::HashMap,
    io,
    os::fd::AsFd,
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, Result};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use tokio::{net::unix::pipe::Receiver, sync::Notify};
use tokio_util::task::AbortOnDropHandle;

pub struct Notices {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<io::Result<()>>,
}

struct Shared {
    inotify: Inotify,
    bells: Mutex<HashMap<WatchDescriptor, Arc<Bell>>>,
}

#[derive(Default)]
pub struct Bell {
    pub rung: Notify,
    /// A writer has closed the log, as a daemon does when it dies.
    pub was_closed: AtomicBool,
}

pub struct Subscription {
    shared: Arc<Shared>,
    descriptor: WatchDescriptor,
    pub bell: Arc<Bell>,
}

impl Notices {
    pub fn new(log: &'static str) -> Result<Self> {
        let inotify =
            Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).context("cannot use inotify")?;
        // Any descriptor that does not block will do for a pipe, which is only asked whether it is readable.
        let readiness = Receiver::from_owned_fd_unchecked(inotify.as_fd().try_clone_to_owned()?)?;
        let shared = Arc::new(Shared { inotify, bells: Mutex::default() });
        let task = tokio::spawn(ring(shared.clone(), readiness, log));
        Ok(Self { shared, _task: AbortOnDropHandle::new(task) })
    }

    /// A directory may have one subscription at a time.
    pub fn subscribe(&self, directory: &Path) -> Result<Subscription> {
        let added = self
            .shared
            .inotify
            .add_watch(directory, AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_CLOSE_WRITE);
        let descriptor = added.with_context(|| format!("cannot watch {}", directory.display()))?;
        let bell = self.shared.bells().entry(descriptor).or_default().clone();
        Ok(Subscription { shared: self.shared.clone(), descriptor, bell })
    }
}

impl Shared {
    fn bells(&self) -> MutexGuard<'_, HashMap<WatchDescriptor, Arc<Bell>>> {
        self.bells.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.shared.bells().remove(&self.descriptor);
        // Fails if the directory has gone, and the watch with it.
        let _ = self.shared.inotify.rm_watch(self.descriptor);
    }
}

/// Events that overflow the kernel's queue are lost, and the watchers' own beat makes up for them.
async fn ring(shared: Arc<Shared>, readiness: Receiver, log: &str) -> io::Result<()> {
    loop {
        readiness.readable().await?;
        for event in readiness.try_io(|| Ok(shared.inotify.read_events()?)).unwrap_or_default() {
            if let Some(bell) =
                shared.bells().get(&event.wd).filter(|_| event.name.is_some_and(|name| name == log))
            {
                bell.was_closed
                    .fetch_or(event.mask.contains(AddWatchFlags::IN_CLOSE_WRITE), Ordering::Relaxed);
                bell.rung.notify_one();
            }
        }
    }
}
