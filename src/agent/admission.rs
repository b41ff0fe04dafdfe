//! Limits how many negotiations begin together.
//!
//! A thousand at once queue up in the switch, the CPU or a shared peer for longer than an attempt lasts, and
//! then none succeeds. Each answer makes room for the next, so the pace is that of the slowest part.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use crate::model::RouterId;

/// This many attempts may be under way. Repeated ones may take half, so that dead peers never keep a new
/// connection waiting.
pub const WINDOW: usize = 64;
/// A peer that has not answered within this time no longer counts.
pub const TURN: Duration = Duration::from_secs(2);
/// A repeated attempt's turn is short enough for nearly a thousand dead peers to be tried every 30 s.
const REPEATED_TURN: Duration = Duration::from_secs(1);
/// A router counts for no more attempts than this, so that one with many connections leaves room for others.
const MAX_SHARE: usize = WINDOW / 4;

/// The attempts that are due on one router.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub count: usize,
    pub is_repeated: bool,
}

#[derive(Debug)]
struct Waiting {
    demand: Demand,
    since: Instant,
}

#[derive(Debug)]
struct Turn {
    attempts: usize,
    ends: Instant,
}

#[derive(Debug, Default)]
pub struct Admission {
    waiting: BTreeMap<RouterId, Waiting>,
    /// The next pass over each of these routers may begin the attempts that are due.
    permits: BTreeSet<RouterId>,
    turns: BTreeMap<RouterId, Turn>,
}

impl Admission {
    /// Replaces what the router asks for. It keeps its place in the queue for as long as it asks for anything.
    pub fn set_demand(&mut self, router: RouterId, demand: Option<Demand>, now: Instant) {
        let since = self.waiting.remove(&router).map_or(now, |waiting| waiting.since);
        if let Some(demand) = demand
            && !self.permits.contains(&router)
        {
            self.waiting.insert(router, Waiting { demand, since });
        }
    }

    /// Gives the next router a permit, if there is room.
    pub fn admit(&mut self, now: Instant) -> Option<RouterId> {
        self.turns.retain(|_, turn| now < turn.ends);
        let (&router, &Waiting { demand, .. }) =
            self.waiting.iter().min_by_key(|(_, waiting)| (waiting.demand.is_repeated, waiting.since))?;
        let used: usize = self.turns.values().map(|turn| turn.attempts.min(MAX_SHARE)).sum();
        let limit = if demand.is_repeated { WINDOW / 2 } else { WINDOW };
        if used >= limit {
            return None;
        }
        let length = if demand.is_repeated { REPEATED_TURN } else { TURN };
        self.waiting.remove(&router);
        self.permits.insert(router);
        self.turns.insert(router, Turn { attempts: demand.count, ends: now + length });
        Some(router)
    }

    /// Returns whether the router had a permit.
    pub fn take_permit(&mut self, router: RouterId) -> bool {
        self.permits.remove(&router)
    }

    /// Ends the turn of a router that awaits no answer, unless its attempts have yet to begin.
    pub fn end_turn(&mut self, router: RouterId) {
        if !self.permits.contains(&router) {
            self.turns.remove(&router);
        }
    }

    pub fn forget(&mut self, router: RouterId) {
        self.waiting.remove(&router);
        self.permits.remove(&router);
        self.turns.remove(&router);
    }

    pub fn deadline(&self) -> Option<Instant> {
        if self.waiting.is_empty() {
            return None;
        }
        self.turns.values().map(|turn| turn.ends).min()
    }
}
