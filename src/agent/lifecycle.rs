//! What a router is to this chassis, from its first trace to its teardown.
//!
//! Only a router whose settings are known has a `Hosted`, so no other can be converged. Only a listed one is
//! reported, and a pass over one that is being removed tears it down.

use std::time::Instant;

use super::{events::Trace, hosted::Hosted};

#[derive(Debug, Default)]
pub enum Lifecycle {
    /// The chassis has nothing of the router.
    #[default]
    Absent,
    /// An earlier run has left something, and no answer has decided on it. The agent does not touch it.
    Leftover(Trace),
    /// The server's last answer lists the router.
    Listed(Box<Hosted>),
    /// The router runs on settings from the disk or from an earlier answer.
    Unconfirmed(Box<Hosted>),
    /// The router is gone, and its teardown has not succeeded yet.
    Removing,
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// A search of the host has found a trace of the router.
    Found(Trace),
    /// Its settings have been read from the disk.
    Restored,
    /// An answer lists it.
    Listed,
    /// An answer does not list it, but that proves nothing.
    Omitted,
    /// A cast, or an answer that is believed, says that it is gone.
    Removed,
    /// Its teardown has succeeded.
    TornDown,
}

impl Lifecycle {
    pub fn after(self, change: Change, now: Instant) -> Self {
        use Lifecycle::{Absent, Leftover, Listed, Removing, Unconfirmed};

        match (self, change) {
            (Absent | Leftover(_), Change::Found(trace)) => Leftover(trace),
            (Absent | Leftover(_), Change::Restored) => Unconfirmed(Box::new(Hosted::new(now))),
            (Absent | Leftover(_) | Removing, Change::Listed) => Listed(Box::new(Hosted::new(now))),
            (Listed(hosted) | Unconfirmed(hosted), Change::Listed) => Listed(hosted),
            (Listed(hosted), Change::Omitted) => Unconfirmed(hosted),
            (Leftover(_) | Listed(_) | Unconfirmed(_), Change::Removed) => Removing,
            (Removing, Change::TornDown) => Absent,

            // A search and the disk know less than the server does.
            (state @ (Listed(_) | Unconfirmed(_) | Removing), Change::Found(_) | Change::Restored) => state,
            (state @ (Absent | Leftover(_) | Unconfirmed(_) | Removing), Change::Omitted) => state,
            (state @ (Absent | Removing), Change::Removed) => state,
            // A router can come back while its teardown runs.
            (state @ (Absent | Leftover(_) | Listed(_) | Unconfirmed(_)), Change::TornDown) => state,
        }
    }

    /// Returns whether the chassis has the router and means to keep it for now.
    pub fn is_held(&self) -> bool {
        matches!(self, Self::Leftover(_) | Self::Listed(_) | Self::Unconfirmed(_))
    }

    pub fn is_listed(&self) -> bool {
        matches!(self, Self::Listed(_))
    }

    pub fn hosted(&self) -> Option<&Hosted> {
        match self {
            Self::Listed(hosted) | Self::Unconfirmed(hosted) => Some(hosted),
            Self::Absent | Self::Leftover(_) | Self::Removing => None,
        }
    }

    pub fn hosted_mut(&mut self) -> Option<&mut Hosted> {
        match self {
            Self::Listed(hosted) | Self::Unconfirmed(hosted) => Some(hosted),
            Self::Absent | Self::Leftover(_) | Self::Removing => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::router;

    fn state(name: &str, now: Instant) -> Lifecycle {
        let mut hosted = Box::new(Hosted::new(now));
        hosted.update(router(1), now);
        match name {
            "absent" => Lifecycle::Absent,
            "idle" => Lifecycle::Leftover(Trace::Idle),
            "listed" => Lifecycle::Listed(hosted),
            "unconfirmed" => Lifecycle::Unconfirmed(hosted),
            _ => Lifecycle::Removing,
        }
    }

    /// A "new" state has none of the connections that the one before it had.
    fn name(state: &Lifecycle) -> &'static str {
        match state {
            Lifecycle::Absent => "absent",
            Lifecycle::Leftover(Trace::Idle) => "idle",
            Lifecycle::Leftover(Trace::Running) => "running",
            Lifecycle::Listed(hosted) if hosted.trackers.is_empty() => "new listed",
            Lifecycle::Listed(_) => "listed",
            Lifecycle::Unconfirmed(hosted) if hosted.trackers.is_empty() => "new unconfirmed",
            Lifecycle::Unconfirmed(_) => "unconfirmed",
            Lifecycle::Removing => "removing",
        }
    }

    #[test]
    fn each_change_leads_from_each_state_to_the_right_one() {
        use Change::*;

        let changes = [Found(Trace::Running), Restored, Listed, Omitted, Removed, TornDown];
        let table = [
            ("absent", ["running", "new unconfirmed", "new listed", "absent", "absent", "absent"]),
            ("idle", ["running", "new unconfirmed", "new listed", "idle", "removing", "idle"]),
            ("listed", ["listed", "listed", "listed", "unconfirmed", "removing", "listed"]),
            (
                "unconfirmed",
                ["unconfirmed", "unconfirmed", "listed", "unconfirmed", "removing", "unconfirmed"],
            ),
            ("removing", ["removing", "removing", "new listed", "removing", "removing", "absent"]),
        ];
        let now = Instant::now();
        for (before, expected) in table {
            let after = changes.map(|change| name(&state(before, now).after(change, now)));
            assert_eq!(after, expected, "from {before}");
        }
    }
}
