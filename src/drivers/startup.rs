//! Waits for a daemon that has just been started.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, bail};
use nix::unistd::Pid;
use tokio::time::{Instant, sleep};

use super::backend::Silent;
use crate::{retry::Backoff, storage};

const DEADLINE: Duration = Duration::from_secs(60);

/// Asks until the daemon answers, first after `pause` and then less often. `logs` may say why it never does.
pub async fn await_answer<T, F: Future<Output = Result<Option<T>>>>(
    (daemon, pid): (&str, Pid),
    logs: &[PathBuf],
    pause: Duration,
    ask: impl Fn() -> F,
) -> Result<T> {
    let (deadline, mut pauses) = (Instant::now() + DEADLINE, Backoff::exact(pause, pause * 5));
    while Instant::now() < deadline && Path::new(&format!("/proc/{pid}/ns/net")).exists() {
        sleep(pauses.next_delay()).await;
        match ask().await {
            Ok(Some(answer)) => return Ok(answer),
            Err(error) if !error.is::<Silent>() => return Err(error),
            _ => {}
        }
    }
    let last_line = |path: &PathBuf| Some(storage::tail(path).lines().last()?.to_owned());
    let said = logs.iter().filter_map(last_line).collect::<Vec<_>>().join("; ");
    bail!("{daemon} does not start: {}", if said.is_empty() { "it says nothing" } else { &said })
}
