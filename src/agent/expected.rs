//! Keeps asking for a new router that a cast has named and no answer lists. A server process that lags behind
//! the Southbound database may be hiding it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use super::trust::DOUBT;
use crate::model::RouterId;

/// The time between fetches while a router is expected.
const PAUSE: Duration = Duration::from_secs(3);

/// Each answer that lists anything replaces this with the default.
#[derive(Debug, Default)]
pub struct Expected {
    /// A further cast about one of these routers does not mean that it is new.
    departed: BTreeSet<RouterId>,
    until: Option<Instant>,
}

impl Expected {
    pub fn mark_departed(&mut self, routers: impl IntoIterator<Item = RouterId>) {
        self.departed.extend(routers);
    }

    /// Takes note of a `[]`, although casts had `named` routers. This host has those that are `held`.
    pub fn note_empty_answer(&mut self, named: &BTreeSet<RouterId>, held: &BTreeSet<RouterId>, now: Instant) {
        if named.iter().any(|router| !held.contains(router) && !self.departed.contains(router)) {
            self.until = Some(now + DOUBT);
        }
    }

    pub fn next_fetch(&self, now: Instant) -> Option<Instant> {
        self.until.is_some_and(|until| now < until).then_some(now + PAUSE)
    }
}
