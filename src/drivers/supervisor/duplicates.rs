//! Which of several SAs for the same traffic to end. No I/O.
//!
//! The daemons are told to end none by themselves, because two owners can each end a different one.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use crate::drivers::state::{Child, Phase, State, Traffic};

/// A child is no duplicate before this age. A peer that retires a replaced SA by itself does so after ten seconds.
const SETTLED_AGE: u64 = 15;
/// The two ends may disagree on which of two children is newer if their ages differ by less than this.
const AGE_TOLERANCE: u64 = 5;
/// A duplicate that is back within this time is one that the peer wants.
const REMADE_WITHIN: Duration = Duration::from_secs(600);
const MAX_ALLOWED: usize = 8;

#[derive(Default)]
pub struct Duplicates(BTreeMap<Traffic, Tolerance>);

struct Tolerance {
    allowed: usize,
    /// The children that were last ended, and when.
    ended: Option<(BTreeSet<u64>, Instant)>,
}

impl Duplicates {
    pub fn has_excess(&self, state: &State) -> bool {
        state.by_traffic().iter().any(|(traffic, twins)| {
            let allowed = self.0.get(traffic).map_or(1, |tolerance| tolerance.allowed);
            twins.iter().filter(|child| child.phase == Phase::Installed && !child.is_for_one_cpu).count()
                > allowed
        })
    }

    /// Returns the children to end, among the traffic that `is_eligible`. At least one of each traffic stays.
    pub fn surplus(
        &mut self,
        state: &State,
        is_eligible: impl Fn(&Traffic) -> bool,
        now: Instant,
    ) -> BTreeSet<u64> {
        let all = state.by_traffic();
        self.0.retain(|traffic, _| all.contains_key(traffic));
        let mut surplus = BTreeSet::new();
        for (traffic, mut twins) in all {
            twins.retain(|child| child.phase != Phase::Replaced && !child.is_for_one_cpu);
            let is_settled =
                |child: &&Child| child.phase == Phase::Installed && child.age >= Some(SETTLED_AGE);
            if twins.len() < 2 || !twins.iter().all(is_settled) || !is_eligible(&traffic) {
                continue;
            }
            let tolerance = self.0.entry(traffic).or_insert(Tolerance { allowed: 1, ended: None });
            if let Some((ended, at)) = &tolerance.ended {
                // A child is listed until the peer has confirmed its end.
                if twins.iter().any(|child| ended.contains(&child.id)) {
                    continue;
                }
                if twins.len() > tolerance.allowed && now < *at + REMADE_WITHIN {
                    tolerance.allowed = MAX_ALLOWED.min(tolerance.allowed + 1);
                    tolerance.ended = None;
                }
            }
            // The newest stay. Between equals, both ends choose by SPI.
            let newest = twins.iter().filter_map(|child| child.age).min().unwrap_or_default();
            twins.sort_by_key(|child| {
                (child.age.filter(|&age| age >= newest + AGE_TOLERANCE), Reverse(&child.spi))
            });
            let ended: BTreeSet<_> = twins.iter().skip(tolerance.allowed).map(|child| child.id).collect();
            if !ended.is_empty() {
                surplus.extend(&ended);
                tolerance.ended = Some((ended, now));
            }
        }
        surplus
    }
}
