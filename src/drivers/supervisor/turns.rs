//! Which of several connections for the same subnets is loaded, where the daemon holds one SA for them. No I/O.
//!
//! pluto ends one connection's SAs when another's arrive, so two that both initiate would fight. They take turns
//! instead: one keeps its turn while it is up, and passes it on when it fails.

use std::{collections::BTreeMap, time::Instant};

use crate::{
    drivers::{selection::Refusals, state::State},
    model::{ConnectionId, Job, Standbys},
};

/// When each redundant connection last failed.
#[derive(Default)]
pub struct Turns(BTreeMap<ConnectionId, Instant>);

impl Turns {
    pub fn failed(&mut self, id: ConnectionId, now: Instant) {
        self.0.insert(id, now);
    }

    /// Returns the connections that must wait. One that only responds never does, since it starts no fight.
    pub fn waiting(&mut self, job: &Job, state: &State, refused: &Refusals) -> Standbys {
        self.0.retain(|id, _| job.wanted.contains_key(id));
        let mut queue = job.redundant();
        queue.retain(|(id, tunnel)| !refused.contains_key(id) && (tunnel.initiates() || state.is_up(*id)));
        queue.sort_by_key(|(id, _)| (!state.is_up(*id), self.0.get(id).copied()));
        let mut waiting = Standbys::new();
        for (at, &(id, tunnel)) in queue.iter().enumerate().filter(|(_, (_, tunnel))| tunnel.initiates()) {
            let holder = queue[..at].iter().find(|(other, its)| {
                !waiting.contains_key(other) && its.settings.subnets.includes(&tunnel.settings.subnets)
            });
            waiting.extend(holder.map(|&(holder, _)| (id, holder)));
        }
        waiting
    }
}
