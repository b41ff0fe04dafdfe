//! When to negotiate a connection, and why it last failed. The agent is the only one who starts over.

use std::time::{Duration, Instant};

use crate::{
    model::{DpdAction, Order, Reason},
    retry::Backoff,
};

const LONGEST_DELAY: Duration = Duration::from_secs(30);
/// An attempt that gets no answer goes on retransmitting for at least this long.
const PATIENCE: Duration = Duration::from_secs(10);
/// An SA that ends sooner does not earn a fresh back-off, or a peer that hangs up at once would spin us.
const STABLE: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Attempts {
    pub due: Instant,
    pub failure: Option<Reason>,
    /// While an attempt has no verdict: when to try again should it fail.
    retry_at: Option<Instant>,
    pub has_tried: bool,
    has_dropped: bool,
    backoff: Backoff,
}

impl Attempts {
    pub fn new(now: Instant) -> Self {
        let backoff = Backoff::exact(Duration::from_secs(1), LONGEST_DELAY);
        Self { due: now, failure: None, retry_at: None, has_tried: false, has_dropped: false, backoff }
    }

    /// Something has changed that may let it work now.
    pub fn hurry(&mut self, now: Instant) {
        self.due = now;
        self.backoff.reset();
    }

    pub fn start(&mut self, now: Instant) -> Order {
        let delay = self.backoff.next_delay();
        (self.due, self.retry_at) = (now + delay.max(PATIENCE), Some(now + delay));
        let again = std::mem::replace(&mut self.has_tried, true);
        Order::Initiate { again, split: self.failure == Some(Reason::SelectorsRefused) }
    }

    pub fn awaits_answer(&self) -> bool {
        self.retry_at.is_some()
    }

    pub fn failed(&mut self, reason: Reason) {
        if reason != Reason::NoResponse {
            self.failure = Some(reason);
            self.due = self.retry_at.take().unwrap_or(self.due);
        } else if self.failure.is_none()
            || (self.retry_at.is_some() && self.failure != Some(Reason::DeadPeer))
        {
            // Silence after a refusal, or from a peer already found dead, is no news.
            self.failure = Some(reason);
        }
    }

    pub fn succeeded(&mut self) {
        (self.failure, self.retry_at, self.has_tried) = (None, None, false);
    }

    pub fn dropped(&mut self, lasted: Duration, action: DpdAction, now: Instant) {
        let is_first = !std::mem::replace(&mut self.has_dropped, true) || lasted >= STABLE;
        if is_first {
            self.backoff.reset();
        }
        self.due = now
            + match (self.failure == Some(Reason::DeadPeer), action) {
                (true, DpdAction::Clear) => LONGEST_DELAY,
                (true, DpdAction::Hold) => self.backoff.next_delay(),
                _ if is_first => Duration::ZERO,
                _ => self.backoff.next_delay(),
            };
    }
}
