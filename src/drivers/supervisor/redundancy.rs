//! Which of several connections for the same subnets sends, and how to make that the preferred one. No I/O.
//!
//! charon sends through the SA that it installed last, and falls back on the others by itself, so a switch needs no
//! agent. The preferred connection therefore has its SA renewed whenever another's is newer.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use crate::{
    drivers::{
        selection::Selection,
        state::{Child, State},
    },
    model::{ConnectionId, Standbys},
    retry::doubled,
};

/// A responder sends through a rekeyed child only once its predecessor is deleted, which takes less than this.
const SETTLING: Duration = Duration::from_secs(1);
/// A peer counts as silent for this long after a retransmission. The next would have come by then.
const SILENCE: Duration = Duration::from_secs(15);
const FIRST_DELAY: Duration = Duration::from_secs(5);
const LONGEST_DELAY: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct Redundancy {
    listings: u64,
    /// The children of the redundant connections.
    children: BTreeMap<u64, Sighting>,
    /// When each connection's peer last left a request unanswered.
    silent: BTreeMap<ConnectionId, Instant>,
    /// The renewals that have not yet put a definition ahead, and when the next is due.
    renewals: BTreeMap<String, (u32, Instant)>,
    next_look: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Sighting {
    owner: ConnectionId,
    rank: usize,
    /// The listing that first showed it, and its age then. Unequal values give the order of installation.
    order: (u64, Reverse<u64>),
    first: Instant,
    bytes_out: u64,
}

type Contender<'a> = (&'a Child, Sighting);

impl Redundancy {
    pub fn note(&mut self, selection: &Selection, state: &State, now: Instant) {
        self.listings += 1;
        self.silent.retain(|&id, at| now < *at + SILENCE && state.is_up(id));
        let sighting = |child: &Child| {
            let owner = child.definition.owner?;
            let rank = selection.running.get(&owner)?.rank?;
            let (order, first) = match self.children.get(&child.id) {
                Some(known) => (known.order, known.first),
                None => ((self.listings, Reverse(child.age.unwrap_or(0))), now),
            };
            Some((child.id, Sighting { owner, rank, order, first, bytes_out: child.bytes_out }))
        };
        let children = state.children.iter().filter_map(sighting).collect();
        let before = std::mem::replace(&mut self.children, children);
        if before.keys().eq(self.children.keys()) {
            self.believe_counters(state, &before);
        }
    }

    /// charon also installs a child again when its peer's address changes, which only the counters show.
    fn believe_counters(&mut self, state: &State, before: &BTreeMap<u64, Sighting>) {
        let all = self.contenders(state);
        let has_sent = |child: &Child| child.bytes_out > before[&child.id].bytes_out;
        for (child, seen) in all.iter().filter(|(child, _)| has_sent(child)) {
            let mut ahead = all
                .iter()
                .filter(|(other, its)| its.order > seen.order && other.definition.includes(&child.definition))
                .peekable();
            if ahead.peek().is_some() && ahead.all(|(other, _)| !has_sent(other)) {
                self.children.insert(child.id, Sighting { order: (self.listings, Reverse(0)), ..*seen });
            }
        }
    }

    /// Returns whether this is news.
    pub fn peer_is_silent(&mut self, id: ConnectionId, now: Instant) -> bool {
        self.silent.insert(id, now).is_none()
    }

    /// The newest child of each traffic.
    fn contenders<'a>(&self, state: &'a State) -> Vec<Contender<'a>> {
        if self.children.is_empty() {
            return Vec::new();
        }
        let newest = |children: Vec<&'a Child>| {
            let seen = children.into_iter().filter_map(|child| Some((child, *self.children.get(&child.id)?)));
            seen.max_by_key(|(child, seen)| (seen.order, child.id))
        };
        state.by_traffic().into_values().filter_map(newest).collect()
    }

    fn is_preferred(&self, one: &Sighting, other: &Sighting) -> bool {
        let standing = |seen: &Sighting| (self.silent.contains_key(&seen.owner), seen.rank);
        standing(one) < standing(other)
    }

    /// Returns each child that should send and may not, with the time when the last of its rivals was first seen.
    fn overtaken<'a>(&self, state: &'a State) -> Vec<(&'a Child, Instant)> {
        let all = self.contenders(state);
        let overtaken = |&(child, seen): &Contender<'a>| {
            let rivals = all.iter().filter(|(other, _)| other.definition.shares_pair_with(&child.definition));
            let ahead = rivals.filter(|(_, its)| its.order >= seen.order && self.is_preferred(&seen, its));
            Some((child, ahead.map(|(_, its)| its.first).max()?))
        };
        all.iter().filter_map(overtaken).collect()
    }

    pub fn has_overtaken(&self, state: &State) -> bool {
        !self.overtaken(state).is_empty()
    }

    /// Returns the children that are due for a renewal.
    pub fn renewals<'a>(&mut self, state: &'a State, now: Instant) -> Vec<&'a Child> {
        let before = std::mem::take(&mut self.renewals);
        let mut renewals = Vec::new();
        for (child, since) in self.overtaken(state) {
            let name = &child.definition.name;
            let (mut count, mut due) = before.get(name).copied().unwrap_or((0, since + SETTLING));
            if due <= now {
                due = now + doubled(FIRST_DELAY, count, LONGEST_DELAY);
                count += 1;
                renewals.push(child);
            }
            self.renewals.insert(name.clone(), (count, due));
        }
        let due = self.renewals.values().map(|&(_, due)| due);
        self.next_look = due.chain(self.silent.values().map(|&at| at + SILENCE)).min();
        renewals
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.next_look
    }

    /// Returns the connections that are up and send for none of their pairs.
    pub fn standbys(&self, state: &State) -> Standbys {
        let all = self.contenders(state);
        let (mut standbys, mut senders) = (Standbys::new(), BTreeSet::new());
        for (child, seen) in &all {
            // A tie is about to be settled for the preferred one.
            let is_ahead = |its: &Sighting| {
                its.order > seen.order || (its.order == seen.order && self.is_preferred(its, seen))
            };
            let ahead: Vec<_> = all
                .iter()
                .filter(|(_, its)| its.owner != seen.owner && is_ahead(its))
                .filter(|(other, _)| other.definition.shares_pair_with(&child.definition))
                .collect();
            let is_taken = |local| {
                let serving = ahead.iter().filter(|(other, _)| other.definition.local.contains(local));
                let taken: BTreeSet<_> = serving.flat_map(|(other, _)| &other.definition.remote).collect();
                child.definition.remote.iter().all(|remote| taken.contains(remote))
            };
            match ahead.iter().max_by_key(|(_, its)| (its.order, Reverse(its.rank))) {
                Some((_, sender)) if child.definition.local.iter().all(is_taken) => {
                    standbys.insert(seen.owner, sender.owner);
                }
                _ => {
                    senders.insert(seen.owner);
                }
            }
        }
        standbys.retain(|id, _| !senders.contains(id));
        standbys
    }
}
