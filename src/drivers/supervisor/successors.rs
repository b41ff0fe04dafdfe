//! A second IKEv2 SA beside one on which neither traffic nor its renewal gets an answer. No I/O.
//!
//! The peer may have restarted, which a new IKE SA shows long before the DPD timeout would. If only the path is down,
//! the old one is still there when it mends.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    drivers::state::{Child, Ike, State},
    model::owner,
};

/// A successor gets this long. A peer that is still starting may answer the first message and then forget it.
const PATIENCE: Duration = Duration::from_secs(8);

/// The IKE SAs that get no answer, by the daemon's numbers.
#[derive(Default)]
pub struct Successors(BTreeMap<u64, Step>);

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Needed,
    /// The daemon has been told to take this IKE SA for no new child.
    Prepared,
    Begun(Instant),
    /// The successor has had its time. Another is begun once it has gone, or the daemon would queue behind it.
    Overdue,
}

impl Successors {
    /// Takes in that a request on this IKE SA is still unanswered. Returns whether that calls for a pass.
    pub fn needed(&mut self, ike: u64, now: Instant) -> bool {
        let next = match self.0.get(&ike) {
            None => Step::Needed,
            Some(&Step::Begun(at)) if now >= at + PATIENCE => Step::Overdue,
            Some(_) => return false,
        };
        self.0.insert(ike, next);
        true
    }

    pub fn note(&mut self, state: &State) {
        self.0.retain(|&ike, _| state.ike(ike).is_some());
    }

    /// Returns the children whose connections must have their timers shifted.
    pub fn prepare<'a>(&mut self, state: &'a State) -> Vec<&'a Child> {
        self.advance(state, |_, step| step == Step::Needed, Step::Prepared)
    }

    /// Returns the children to negotiate again.
    pub fn begin<'a>(&mut self, state: &'a State, now: Instant) -> Vec<&'a Child> {
        let is_due = |ike, step| {
            step == Step::Prepared || (step == Step::Overdue && half_open(state, ike).next().is_none())
        };
        let mut children = self.advance(state, is_due, Step::Begun(now));
        children.retain(|child| !has_successor(state, child));
        children
    }

    fn advance<'a>(
        &mut self,
        state: &'a State,
        is_due: impl Fn(u64, Step) -> bool,
        next: Step,
    ) -> Vec<&'a Child> {
        let mut children = Vec::new();
        for (&ike, step) in self.0.iter_mut().filter(|(ike, step)| is_due(**ike, **step)) {
            *step = next;
            children.extend(state.children_on(ike));
        }
        children
    }

    /// Returns the successors that have stayed half open for too long.
    pub fn overdue(&self, state: &State) -> impl Iterator<Item = u64> {
        let waiting = self.0.iter().filter(|(_, step)| **step == Step::Overdue);
        waiting.flat_map(|(&ike, _)| half_open(state, ike))
    }

    /// Returns the children of each IKE SA that has been replaced in full.
    pub fn replaced<'a>(&self, state: &'a State) -> impl Iterator<Item = &'a Child> {
        let is_replaced = |&ike: &u64| state.children_on(ike).all(|child| has_successor(state, child));
        self.0.keys().copied().filter(is_replaced).flat_map(|ike| state.children_on(ike))
    }

    /// The daemon does not report the end of a half-open IKE SA.
    pub fn next_look(&self, now: Instant) -> Option<Instant> {
        self.0.values().any(|&step| step == Step::Overdue).then_some(now)
    }
}

fn has_successor(state: &State, old: &Child) -> bool {
    state.children.iter().any(|new| new.ike > old.ike && new.definition.name == old.definition.name)
}

/// Returns our unfinished successors to an IKE SA. The starter names one after whichever connection began it.
fn half_open(state: &State, old: u64) -> impl Iterator<Item = u64> {
    let is_for_old = move |new: &&Ike| {
        state.ike(old).is_some_and(|old| old.name == new.name)
            || owner(&new.name).is_some_and(|id| state.children_of(id).any(|child| child.ike == old))
    };
    let ours = state.ikes.iter().filter(move |ike| ike.id > old && ike.is_half_open && !ike.is_responder);
    ours.filter(is_for_old).map(|ike| ike.id)
}
