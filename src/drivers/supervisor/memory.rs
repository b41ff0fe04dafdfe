//! What the supervisor has learned of one daemon's SAs over time. Passes and the watcher share it. No I/O.
//!
//! If it is lost, as in a restart, the back-offs and the observations start over.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::{
    counters::Counters, duplicates::Duplicates, inheritance::Inheritance, pairs::Pairs,
    redundancy::Redundancy, stalls::Stalls, strangers::Strangers, successors::Successors, turnover::Turnover,
    turns::Turns,
};
use crate::{
    drivers::{
        backend::Sa,
        selection::Selection,
        state::{Child, State, Traffic},
    },
    model::{ConnectionId, Reason},
};

/// A child that is this many seconds younger than its IKE SA was not made with it.
const LATER_THAN_IKE: u64 = 5;
/// What is due and cannot be done yet must not make passes follow each other at once.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Memory {
    pub pairs: Pairs,
    pub stalls: Stalls,
    pub successors: Successors,
    pub counters: Counters,
    pub redundancy: Redundancy,
    pub turns: Turns,
    pub inheritance: Inheritance,
    pub turnover: Turnover,
    pub strangers: Strangers,
    duplicates: Duplicates,
    children: BTreeMap<u64, Sighting>,
    /// The connections that have a child, by the name of its IKE SA, which can outlive whoever gave it that name.
    pub connections_on: BTreeMap<String, BTreeSet<ConnectionId>>,
    /// The failures that have not yet been weighed against a connection's other choice.
    pub failures: BTreeMap<ConnectionId, Reason>,
}

#[derive(Clone, Copy)]
struct Sighting {
    first: Instant,
    ike: u64,
    had_own_exchange: bool,
}

impl Memory {
    /// Takes in a list of the SAs, and adds what only their history tells. Returns whether the children are others.
    pub fn note(&mut self, selection: &Selection, state: &mut State, now: Instant) -> bool {
        let sighting = |child: &Child| {
            let known = self.children.get(&child.id).copied().unwrap_or_else(|| {
                let ages = state.ike(child.ike).and_then(|ike| ike.age).zip(child.age);
                let had_own_exchange = ages.is_some_and(|(ike, own)| ike >= own + LATER_THAN_IKE)
                    || self.children.values().any(|older| older.ike == child.ike);
                Sighting { first: now, ike: child.ike, had_own_exchange }
            });
            (child.id, Sighting { ike: child.ike, ..known })
        };
        let children: BTreeMap<_, _> = state.children.iter().map(sighting).collect();
        let has_changed = !children.keys().eq(self.children.keys());
        self.children = children;
        for child in &mut state.children {
            let sighting = self.children[&child.id];
            child.age = child.age.or(Some((now - sighting.first).as_secs()));
            child.had_own_exchange = sighting.had_own_exchange;
        }

        self.connections_on.clear();
        for child in &state.children {
            if let Some(ike) = state.ike(child.ike) {
                self.connections_on.entry(ike.name.clone()).or_default().extend(child.definition.owner);
            }
        }
        self.failures.retain(|&id, _| selection.wants(id));
        self.pairs.note(selection, state, now);
        self.stalls.note(state, now);
        self.successors.note(state);
        self.counters.note(state, now);
        self.redundancy.note(selection, state, now);
        self.turnover.note(selection, state, now);
        has_changed
    }

    pub fn is_up(&self, id: ConnectionId) -> bool {
        self.connections_on.values().any(|ids| ids.contains(&id))
    }

    /// Returns the SAs that should end although their settings are current.
    pub fn surplus(&mut self, selection: &Selection, state: &State, now: Instant) -> BTreeSet<Sa> {
        // While nothing returns, the SA that would be kept may be the one that the peer lacks.
        let is_eligible = |traffic: &Traffic| {
            selection.running.get(&traffic.owner).is_some_and(|running| !running.is_outdated)
                && !self.counters.is_silent(traffic)
        };
        let duplicates = self.duplicates.surplus(state, is_eligible, now).into_iter().map(Sa::Child);
        let spent: Vec<_> = self.stalls.spent(state, now).map(Sa::Ike).collect();
        if !spent.is_empty() {
            // The quick mode that is left behind may have been a renewal.
            self.counters.repeat_renewals(now);
        }
        let replaced = self.successors.replaced(state).map(|child| Sa::Child(child.id));
        let overdue = self.successors.overdue(state).map(Sa::Ike);
        duplicates.chain(spent).chain(replaced).chain(overdue).collect()
    }

    /// Whether there may be something to renew, to end, to tell or to take back a warning about.
    pub fn needs_pass(&self, state: &State) -> bool {
        self.counters.has_news()
            || self.turnover.has_notices()
            || self.duplicates.has_excess(state)
            || self.redundancy.has_overtaken(state)
            || !self.inheritance.is_empty()
    }

    /// Returns when a pass is needed even if the daemon reports nothing.
    pub fn next_look(&self, now: Instant) -> Option<Instant> {
        [
            self.pairs.next_look(),
            self.stalls.next_look(now),
            self.successors.next_look(now),
            self.counters.next_look(now),
            self.redundancy.next_look(),
            self.inheritance.next_look(),
        ]
        .into_iter()
        .flatten()
        .min()
        .map(|at| at.max(now + SHORTEST_PAUSE))
    }
}
