//! Feeds systemd's watchdog. Each message passes through the main loop and the pass thread, so systemd restarts
//! the agent when either hangs, and only then.

use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use tokio::runtime::Handle;

pub struct Watchdog {
    /// The time between messages, if systemd asks for any.
    interval: Option<Duration>,
    due: Instant,
    pass_runtime: Handle,
}

impl Watchdog {
    pub fn new(pass_runtime: Handle) -> Self {
        let interval = sd_notify::watchdog_enabled().map(|limit| limit / 3);
        Self { interval, due: Instant::now(), pass_runtime }
    }

    /// Returns when to call it again.
    pub fn feed(&mut self, now: Instant) -> Option<Instant> {
        let interval = self.interval?;
        if now >= self.due {
            self.pass_runtime.spawn(async { sd_notify::notify(&[NotifyState::Watchdog]) });
            self.due = now + interval;
        }
        Some(self.due)
    }
}
