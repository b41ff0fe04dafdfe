//! When to have the heartbeat announce the agent. A server process that has just started knows no agent until
//! that agent's next write: its RPC workers answer `[]`, and its API sends no casts.

use std::time::{Duration, Instant};

/// When a part of the control plane comes back, Neutron's API has often restarted too, at about the same time.
const REMINDERS: u32 = 30;
const REMINDER_PAUSE: Duration = Duration::from_secs(1);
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
    reminders_left: u32,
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
        self.reminders_left = REMINDERS;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// Returns whether to announce now.
    pub fn start(&mut self, now: Instant) -> bool {
        let is_due = self.due.take_if(|due| *due <= now).is_some();
        if is_due && self.reminders_left > 0 {
            self.reminders_left -= 1;
            self.due = Some(now + REMINDER_PAUSE);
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
