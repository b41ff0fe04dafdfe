//! The thread for passes and for the watchers that they start.
//!
//! A pass reads and writes files, and any of them may be on a mount that has hung. On the main thread that
//! would stop the heartbeat, and Neutron would move every router away.

use std::{io, thread, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
    time::timeout,
};

/// A thread that takes longer than this to stop is blocked in a system call, and ends with the process.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// The thread also stops when this is dropped.
pub struct PassThread {
    runtime: Handle,
    stop: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

impl PassThread {
    /// The thread has the caller's capabilities and namespaces, and never changes them.
    pub async fn start() -> Result<Self> {
        let (report_started, started) = oneshot::channel();
        let (stop, stop_requested) = oneshot::channel();
        let (report_stopped, stopped) = oneshot::channel();
        let run = move || {
            run_until(stop_requested, report_started);
            let _nobody_waits = report_stopped.send(());
        };
        thread::Builder::new().name("passes".into()).spawn(run).context("cannot start a thread")?;
        let runtime = started.await?.context("cannot start a runtime")?;
        Ok(Self { runtime, stop, stopped })
    }

    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// Cancels the thread's tasks, which kills the commands that they run. Daemons stay.
    pub async fn stop(self) {
        drop(self.stop);
        let _is_blocked = timeout(STOP_TIMEOUT, self.stopped).await;
    }
}

fn run_until(stop_requested: oneshot::Receiver<()>, report_started: oneshot::Sender<io::Result<Handle>>) {
    match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _nobody_waits = report_started.send(Ok(runtime.handle().clone()));
            let _sender_is_gone = runtime.block_on(stop_requested);
            runtime.shutdown_background();
        }
        Err(error) => {
            let _nobody_waits = report_started.send(Err(error));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, sync::mpsc};

    use super::*;

    #[tokio::test]
    async fn stopping_cancels_the_tasks() {
        let thread = PassThread::start().await.unwrap();
        let watcher = thread.runtime().spawn(pending::<()>());
        thread.stop().await;
        assert!(watcher.await.unwrap_err().is_cancelled());
    }

    #[tokio::test(start_paused = true)]
    async fn a_blocked_pass_holds_up_neither_the_caller_nor_the_exit() {
        let thread = PassThread::start().await.unwrap();
        let (report_thread, pass_runs_on) = oneshot::channel();
        let (unblock, blocked) = mpsc::channel::<()>();
        let pass = thread.runtime().spawn(async move {
            report_thread.send(thread::current().id()).unwrap();
            blocked.recv().unwrap();
        });
        assert_ne!(pass_runs_on.await.unwrap(), thread::current().id());
        thread.stop().await;
        assert!(!pass.is_finished());
        unblock.send(()).unwrap();
    }
}
