//! How to get rid of a quick mode that the peer ignores. No I/O.
//!
//! charon cannot cancel one. It holds up every other exchange on its IKE SA, and in the end takes all children with
//! it. But a new IKE SA takes the children over and leaves the quick mode behind.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::drivers::state::{Ike, State};

/// The peer gets this long to move the children at its end, or it would delete them with the old IKE SA.
const HANDOVER: Duration = Duration::from_secs(1);

/// The stalled IKE SAs, by the daemon's numbers.
#[derive(Default)]
pub struct Stalls(BTreeMap<u64, Stall>);

#[derive(Clone, Copy, PartialEq)]
enum Stall {
    Found,
    /// The successor has been asked for. It was last seen unfinished at this time.
    Renewing(Instant),
}

impl Stalls {
    pub fn found(&mut self, ike: u64) {
        self.0.entry(ike).or_insert(Stall::Found);
    }

    pub fn note(&mut self, state: &State, now: Instant) {
        // An answer may have come after all.
        self.0.retain(|&id, _| {
            state.ike(id).is_some_and(|ike| !ike.is_half_open && state.pending.contains(&ike.name))
        });
        for (&id, stall) in self.0.iter_mut().filter(|(_, stall)| **stall != Stall::Found) {
            let is_successor = |other: &&Ike| state.ike(id).is_some_and(|old| old.name == other.name);
            if state.ikes.iter().filter(is_successor).any(|ike| ike.is_half_open) {
                *stall = Stall::Renewing(now);
            }
        }
    }

    /// Returns the IKE SAs that can now be ended at no cost to a child.
    pub fn spent(&self, state: &State, now: Instant) -> impl Iterator<Item = u64> {
        let has_waited = move |stall| !matches!(stall, Stall::Renewing(at) if now < at + HANDOVER);
        self.0
            .iter()
            .filter(move |&(&id, &stall)| !state.has_children(id) && has_waited(stall))
            .map(|(&id, _)| id)
    }

    /// Returns the IKE SAs that need a successor.
    pub fn renewals(&mut self, state: &State, now: Instant) -> Vec<u64> {
        let mut renewals = Vec::new();
        for (&id, stall) in &mut self.0 {
            if *stall == Stall::Found && state.has_children(id) {
                *stall = Stall::Renewing(now);
                renewals.push(id);
            }
        }
        renewals
    }

    pub fn next_look(&self, now: Instant) -> Option<Instant> {
        (!self.0.is_empty()).then_some(now + HANDOVER)
    }
}
