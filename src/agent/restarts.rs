//! When to replace a lost daemon: at once, unless it keeps dying.

use std::time::{Duration, Instant};

use crate::retry::Backoff;

/// A daemon that lasts this long is replaced without delay the next time.
const STABLE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Restarts {
    /// When the last replacement was due.
    last: Option<Instant>,
    backoff: Backoff,
}

impl Restarts {
    pub fn new() -> Self {
        Self { last: None, backoff: Backoff::exact(Duration::from_millis(250), Duration::from_secs(30)) }
    }

    /// Returns when to replace a daemon that has just been lost.
    pub fn schedule(&mut self, now: Instant) -> Instant {
        let keeps_dying = self.last.is_some_and(|last| now < last + STABLE);
        let due = if keeps_dying {
            now + self.backoff.next_delay()
        } else {
            self.backoff.reset();
            now
        };
        self.last = Some(due);
        due
    }
}
