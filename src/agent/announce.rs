//! When to have the heartbeat announce the agent. A server process that has just started knows no agent until
//! that agent's next write: its RPC workers answer `[]`, and its API sends no casts.

use std::time::{Duration, Instant};

/// When a part of the control plane comes back, Neutron's API has often restarted too, at about the same time.
const REMINDING: Duration = Duration::from_secs(30);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Every server process reads the reminders of every agent. In a large cloud they would swamp it, but there the
/// fetches after an outage also queue up. So the pause between reminders is this many times a fetch's duration.
const PAUSE_FOR_WAIT: u32 = 5;
/// The time that every server process is given to see an announcement.
const CACHE_DELAY: Duration = Duration::from_secs(1);
/// A process that restarts forgets the agent, so an announcement vouches for answers only this long.
const LIFETIME: Duration = Duration::from_secs(10);

/// The announcement that a fetch relies on. No fetch relies on a reminder.
#[derive(Debug, Default)]
enum Announcement {
    #[default]
    None,
    Awaited,
    Committed(Instant),
}

#[derive(Debug, Default)]
pub struct Announcer {
    due: Option<Instant>,
    reminds_until: Option<Instant>,
    announcement: Announcement,
}

impl Announcer {
    pub fn before_next_fetch(&mut self, now: Instant) {
        self.due = Some(now);
        self.announcement = Announcement::Awaited;
    }

    pub fn once(&mut self, now: Instant) {
        self.due = Some(now);
    }

    pub fn for_a_while(&mut self, now: Instant) {
        self.due = Some(now);
        self.reminds_until = Some(now + REMINDING);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Returns whether to announce now. `wait` is how long the server takes over a fetch.
    pub fn start(&mut self, wait: Duration, now: Instant) -> bool {
        let is_due = self.due.take_if(|due| *due <= now).is_some();
        if is_due && self.reminds_until.is_some_and(|until| now < until) {
            self.due = Some(now + (wait * PAUSE_FOR_WAIT).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
        }
        is_due
    }

    /// If a fetch was waiting for the announcement, this returns when it may begin.
    pub fn finish(&mut self, now: Instant) -> Option<Instant> {
        let Announcement::Awaited = self.announcement else { return None };
        self.announcement = Announcement::Committed(now);
        self.known_from(now)
    }

    /// An announcement says nothing of a registration that came after it.
    pub fn forget_committed(&mut self) {
        if let Announcement::Committed(_) = self.announcement {
            self.announcement = Announcement::None;
        }
    }

    /// Returns when a recent announcement will have reached every server process.
    pub fn known_from(&self, now: Instant) -> Option<Instant> {
        match self.announcement {
            Announcement::Committed(at) if now < at + LIFETIME => Some(at + CACHE_DELAY),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_server_gets_fewer_reminders() {
        let reminders = |wait| {
            let (mut announcer, start) = (Announcer::default(), Instant::now());
            announcer.for_a_while(start);
            let is_due = |&second: &u64| {
                announcer.start(Duration::from_millis(wait), start + Duration::from_secs(second))
            };
            Vec::from_iter((0..100).filter(is_due))
        };
        assert_eq!(reminders(100), Vec::from_iter(0..=30));
        assert_eq!(reminders(2000), [0, 10, 20, 30]);
        assert_eq!(reminders(60_000), [0, 15, 30]);
    }
}
