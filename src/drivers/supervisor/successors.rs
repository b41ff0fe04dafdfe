//! A second IKEv2 SA beside one on which neither traffic nor its renewal gets an answer. No I/O.
//!
//! The peer may have restarted, which a new IKE SA shows long before the DPD timeout would. If only the path is down,
//! the old one is still there when it mends.

use std::collections::BTreeMap;

use crate::drivers::state::{Child, State};

/// The IKE SAs that get no answer, by the daemon's numbers.
#[derive(Default)]
pub struct Successors(BTreeMap<u64, Step>);

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Needed,
    /// The daemon has been told to take this IKE SA for no new child.
    Prepared,
    Begun,
}

impl Successors {
    /// Returns whether this is news.
    pub fn needed(&mut self, ike: u64) -> bool {
        let is_news = !self.0.contains_key(&ike);
        self.0.entry(ike).or_insert(Step::Needed);
        is_news
    }

    pub fn note(&mut self, state: &State) {
        self.0.retain(|&ike, _| state.ike(ike).is_some());
    }

    /// Returns the children whose connections must have their timers shifted.
    pub fn prepare<'a>(&mut self, state: &'a State) -> Vec<&'a Child> {
        self.advance(state, Step::Needed, Step::Prepared)
    }

    /// Returns the children to negotiate again.
    pub fn begin<'a>(&mut self, state: &'a State) -> Vec<&'a Child> {
        self.advance(state, Step::Prepared, Step::Begun)
    }

    fn advance<'a>(&mut self, state: &'a State, from: Step, to: Step) -> Vec<&'a Child> {
        let children = state.children.iter().filter(|child| self.0.get(&child.ike) == Some(&from)).collect();
        for step in self.0.values_mut().filter(|step| **step == from) {
            *step = to;
        }
        children
    }

    /// Returns the children of each IKE SA that has been replaced in full.
    pub fn replaced<'a>(&self, state: &'a State) -> impl Iterator<Item = &'a Child> {
        let has_successor = |old: &Child| {
            state.children.iter().any(|new| new.ike > old.ike && new.definition.name == old.definition.name)
        };
        let of = |ike: u64| state.children.iter().filter(move |child| child.ike == ike);
        self.0.keys().copied().filter(move |&ike| of(ike).all(has_successor)).flat_map(of)
    }
}
