//! Limits how many negotiations begin together.
//!
//! A thousand at once queue up in the switch, the CPU or a shared peer for longer than an attempt lasts, and
//! then none succeeds. Each answer makes room for the next, so the pace is that of the slowest part.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::model::RouterId;

/// Repeated attempts may take half, so that dead peers never keep a new connection waiting.
pub const WINDOW: usize = 64;
/// A peer that has not answered by then no longer counts.
pub const TURN: Duration = Duration::from_secs(2);
/// Short enough for nearly a thousand dead peers to be tried every 30 s.
const REPEATED_TURN: Duration = Duration::from_secs(1);

/// The attempts that are due on one router.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub count: usize,
    pub is_repeated: bool,
}

#[derive(Debug, Default)]
pub struct Admission {
    /// Each with the time at which it came.
    waiting: BTreeMap<RouterId, (Demand, Instant)>,
    /// Each with the end of its turn.
    negotiating: BTreeMap<RouterId, (usize, Instant)>,
}

impl Admission {
    pub fn ask(&mut self, router: RouterId, demand: Option<Demand>, now: Instant) {
        let since = self.waiting.remove(&router).map_or(now, |(_, since)| since);
        self.waiting.extend(demand.map(|demand| (router, (demand, since))));
    }

    pub fn leave(&mut self, router: RouterId) {
        self.negotiating.remove(&router);
    }

    /// The next router whose turn it is, if there is room.
    pub fn admit(&mut self, now: Instant) -> Option<RouterId> {
        self.negotiating.retain(|_, (_, until)| now < *until);
        let (&router, &(demand, _)) =
            self.waiting.iter().min_by_key(|(_, (demand, since))| (demand.is_repeated, *since))?;
        // One router with many connections must leave room, too.
        let used: usize = self.negotiating.values().map(|(count, _)| count.min(&(WINDOW / 4))).sum();
        if used >= if demand.is_repeated { WINDOW / 2 } else { WINDOW } {
            return None;
        }
        self.waiting.remove(&router);
        self.negotiating
            .insert(router, (demand.count, now + if demand.is_repeated { REPEATED_TURN } else { TURN }));
        Some(router)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.negotiating.values().map(|&(_, until)| until).min().filter(|_| !self.waiting.is_empty())
    }
}
