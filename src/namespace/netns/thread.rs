//! Threads that are used once, so that they can change their network and mount namespaces for good.

use anyhow::{Context, Result};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};
use tokio::sync::oneshot;

/// Namespaces belong to threads, so work that changes them never runs on one that is used again.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = oneshot::channel();
    let runtime = tokio::runtime::Handle::current();
    let span = tracing::Span::current();
    std::thread::Builder::new()
        .spawn(move || {
            let _context = (runtime.enter(), span.enter());
            let _ = sender.send(work());
        })
        .context("cannot start a thread")?;
    outcome.await.context("a thread ended without a result")?
}

/// The kernel serves a netlink request inside the sender's system call, and moving or deleting a device
/// takes tens of milliseconds. So this work gets a thread, and a runtime, of its own.
pub async fn with_own_runtime<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    on_own_thread(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work())
    })
    .await
}

/// Runs `work` in a new network namespace, which has no name and ends with it.
pub async fn in_scratch_namespace<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    on_own_thread(|| {
        unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace").and_then(|()| work())
    })
    .await
}

/// Gives the calling thread mounts of its own, whose changes reach nobody else.
pub fn detach_mounts() -> Result<()> {
    unshare(CloneFlags::CLONE_FS | CloneFlags::CLONE_NEWNS)
        .and_then(|()| {
            mount(None::<&str>, "/", None::<&str>, MsFlags::MS_SLAVE | MsFlags::MS_REC, None::<&str>)
        })
        .context("cannot make a private mount namespace")
}
