//! When to have the heartbeat announce the agent. A server process that has just started knows no agent until
//! that agent's next write: its RPC workers answer `[]`, and its API sends no casts.

use std::{
    mem,
    time::{Duration, Instant},
};

/// When a part of the control plane comes back, Neutron's API has often restarted too, at about the same time.
const REMINDERS: u32 = 30;
const REMINDER_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Announcer {
    pub due: Option<Instant>,
    reminders_left: u32,
    /// A fetch is waiting for it.
    is_awaited: bool,
}

impl Announcer {
    pub fn before_next_fetch(&mut self, now: Instant) {
        (self.due, self.is_awaited) = (Some(now), true);
    }

    pub fn once(&mut self, now: Instant) {
        self.due = Some(now);
    }

    pub fn for_a_while(&mut self, now: Instant) {
        (self.due, self.reminders_left) = (Some(now), REMINDERS);
    }

    pub fn start(&mut self, now: Instant) -> bool {
        let is_due = self.due.take_if(|due| *due <= now).is_some();
        if is_due && self.reminders_left > 0 {
            self.reminders_left -= 1;
            self.due = Some(now + REMINDER_PAUSE);
        }
        is_due
    }

    /// Returns whether a fetch was waiting for it.
    pub fn finish(&mut self) -> bool {
        mem::take(&mut self.is_awaited)
    }
}
