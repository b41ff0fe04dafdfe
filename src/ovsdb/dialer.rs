//! Finds a usable server among the remotes, however long that takes, and logs what it waits for.
//!
//! Attempts overlap: a server that hangs keeps its whole timeout, in case it is merely busy, but
//! holds up the others only for a moment.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::{
    error::Error,
    replica::Replica,
    session::{Position, Session, Target},
    settings::Remote,
};
use crate::retry::Backoff;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// How long an attempt runs alone before the next remote is tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);
/// After this long, servers that hang are worth a line too.
const SLOW: Duration = Duration::from_secs(5);
/// A session that ends sooner has not ended the outage: the delays go on growing, and the log
/// does not repeat itself.
const STABLE: Duration = Duration::from_secs(10);
/// A member that merely lags catches up. If only stale ones answer this often, the cluster itself
/// went back in time.
const STALE_ROUNDS: u32 = 4;
const MAX_WARNINGS: usize = 8;

pub struct Dialer {
    /// The database, as the log calls it.
    label: &'static str,
    remotes: Vec<Remote>,
    target: Arc<Target>,
    /// The remote that was tried last, or is in use.
    current: usize,
    backoff: Backoff,
    due: Instant,
    connected_at: Instant,
    newest: Option<Position>,
    /// The warnings that have been logged in this outage.
    warnings: Vec<String>,
    /// Whether the next connect is worth a line in the log.
    announce: bool,
}

impl Dialer {
    pub fn new(label: &'static str, remotes: Vec<Remote>, retry_cap: Duration, target: Target) -> Self {
        Self {
            label,
            current: remotes.len().saturating_sub(1),
            remotes,
            target: Arc::new(target),
            backoff: Backoff::new(FIRST_DELAY, retry_cap.clamp(FIRST_DELAY, LONGEST_DELAY)),
            due: Instant::now(),
            connected_at: Instant::now(),
            newest: None,
            warnings: Vec::new(),
            announce: true,
        }
    }

    /// Calls `waiting` with the cause of the wait, each time that changes.
    pub async fn connect(&mut self, mut waiting: impl FnMut(String)) -> (Session, Replica) {
        let count = self.remotes.len();
        let mut attempts = FuturesUnordered::new();
        let mut busy = vec![false; count];
        let mut failures: Vec<Option<Error>> = vec![None; count];
        let mut failed_in_round = 0;
        let mut stale_rounds = 0;
        let mut reported_cause = None;
        let mut slow = std::pin::pin!(sleep(self.due.saturating_duration_since(Instant::now()) + SLOW));
        loop {
            let idle = (1..=count).map(|step| (self.current + step) % count).find(|&index| !busy[index]);
            tokio::select! {
                () = sleep_until(self.due), if idle.is_some() => {
                    let index = idle.unwrap_or_default();
                    let remote = self.remotes[index].clone();
                    let target = self.target.clone();
                    attempts.push(async move { (index, Session::open(&remote, &target).await) });
                    self.current = index;
                    busy[index] = true;
                    self.due = Instant::now() + HEAD_START;
                    continue;
                }
                Some((index, opened)) = attempts.next() => {
                    match opened.and_then(|opened| self.accept(index, opened)) {
                        Ok(opened) => return opened,
                        Err(error) => failures[index] = Some(error),
                    }
                    busy[index] = false;
                    failed_in_round += 1;
                    self.due = Instant::now();
                    if failed_in_round + attempts.len() < count {
                        continue;
                    }
                    failed_in_round = 0;
                    self.due += self.backoff.next_delay();
                    stale_rounds += u32::from(failures.contains(&Some(Error::Stale)));
                    if stale_rounds >= STALE_ROUNDS && self.newest.take().is_some() {
                        warn!("every server of {} has older data than before: accepting it", self.label);
                    }
                }
                () = &mut slow, if reported_cause.is_none() => {}
                else => std::future::pending().await,
            }
            let cause = self.describe(&failures);
            if reported_cause.as_ref() != Some(&cause) {
                self.warn_once(format!("waiting for {}: {cause}", self.label));
                reported_cause = Some(cause.clone());
                waiting(cause);
            }
        }
    }

    /// Takes back a session that `error` ended, and returns the cause in full.
    pub fn lost(&mut self, session: Session, error: &Error) -> String {
        self.newest = session.position().cloned().or(self.newest.take());
        if self.connected_at.elapsed() >= STABLE {
            self.backoff.reset();
            self.warnings.clear();
        }
        self.due = Instant::now() + self.backoff.next_delay();
        let cause = format!("{}: {error}", self.remotes[self.current]);
        self.warn_once(format!("lost {}: {cause}", self.label));
        cause
    }

    fn accept(&mut self, index: usize, opened: (Session, Replica)) -> Result<(Session, Replica), Error> {
        if opened.0.position().zip(self.newest.as_ref()).is_some_and(|(its, newest)| its.is_behind(newest)) {
            return Err(Error::Stale);
        }
        self.current = index;
        self.connected_at = Instant::now();
        if std::mem::take(&mut self.announce) {
            info!("connected to {} at {}", self.label, self.remotes[index]);
        }
        Ok(opened)
    }

    fn describe(&self, failures: &[Option<Error>]) -> String {
        if self.remotes.is_empty() {
            return "no remote is configured".into();
        }
        let one = |(remote, failure): (&Remote, &Option<Error>)| match failure {
            Some(error) => format!("{remote}: {error}"),
            None => format!("{remote}: no answer yet"),
        };
        self.remotes.iter().zip(failures).map(one).collect::<Vec<_>>().join("; ")
    }

    fn warn_once(&mut self, line: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&line) {
            warn!("{line}");
            self.warnings.push(line);
            self.announce = true;
        }
    }
}
