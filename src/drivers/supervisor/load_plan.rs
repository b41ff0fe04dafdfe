//! What to load into the daemon, and what its record says afterwards. No I/O.
//!
//! An SA ends only when the API's settings change. Any other change to the text, such as an edited
//! template or a name that resolves differently, waits for the tunnel to be down if loading would end it.

use std::collections::BTreeSet;

use super::record::{Record, settings_digest};
use crate::{
    drivers::{
        backend::{Abilities, Changes, Digests},
        selection::{Refusals, Selection},
        state::{Definition, State},
    },
    model::{ConnectionId, Invalid, Order, owner},
};

/// This stands in the record for settings that are known only to differ from the wanted ones.
const OUTDATED: &str = "outdated";

pub struct LoadPlan {
    pub load: BTreeSet<ConnectionId>,
    load_shared: bool,
    unload: Vec<String>,
    pub has_changes: bool,
    deferred: BTreeSet<ConnectionId>,
    next: Record,
}

pub fn plan(
    selection: &Selection,
    digests: &Digests,
    state: &State,
    record: &Record,
    orders: &[(ConnectionId, Order)],
    abilities: Abilities,
) -> LoadPlan {
    let mut next = record.clone();
    next.connections.retain(|&id, _| selection.wants(id));
    next.shared.clone_from(&digests.shared);
    next.whole.clone_from(&digests.whole);

    let (mut load, mut deferred) = (BTreeSet::new(), BTreeSet::new());
    for (&id, running) in &selection.running {
        let text = digests.connections.get(&id).cloned().unwrap_or_default();
        let entry = next.connections.entry(id).or_default();
        entry.settings = settings_digest(&running.child_name, &running.tunnel.settings, abilities);
        if !running.is_outdated {
            if entry.text == text && (state.is_defined(id) || entry.refusal.is_some()) {
                continue;
            }
            if abilities.loading_ends_sas && state.is_up(id) && !orders.contains(&(id, Order::Close)) {
                deferred.insert(id);
                continue;
            }
        }
        entry.text = text;
        entry.refusal = None;
        load.insert(id);
    }
    if record.whole.is_empty() {
        // A new daemon has yet to hear of the kept connections.
        load.extend(selection.kept.iter().filter(|&&id| !state.is_defined(id)));
    }

    let load_shared = next.shared != record.shared;
    let must_go = |definition: &&Definition| {
        definition.owner.map_or(load_shared, |id| load.contains(&id) || !selection.wants(id))
    };
    let unload: Vec<_> = state.definitions.iter().filter(must_go).map(|each| each.name.clone()).collect();
    let has_changes = next != *record || !load.is_empty() || !unload.is_empty();
    LoadPlan { load, load_shared, unload, has_changes, deferred, next }
}

impl LoadPlan {
    pub fn changes<'a, C>(&'a self, selection: &'a Selection, configuration: &'a C) -> Changes<'a, C> {
        Changes {
            configuration,
            selection,
            load: &self.load,
            load_shared: self.load_shared,
            unload: &self.unload,
        }
    }

    /// Records why each running connection that loading has left with no definition has none.
    pub fn note_refusals(&mut self, selection: &Selection, state: &State, mut said: Refusals, daemon: &str) {
        for (&id, entry) in &mut self.next.connections {
            if selection.running.contains_key(&id) && !state.is_defined(id) && entry.refusal.is_none() {
                let unexplained = || Invalid(format!("{daemon} loaded no conn named {id} from ipsec.conf"));
                entry.refusal = Some(said.remove(&id).unwrap_or_else(unexplained));
            }
        }
    }

    /// Refuses what the daemon has refused, in this pass or in an earlier one.
    pub fn refuse(&self, selection: &mut Selection) {
        for (&id, entry) in &self.next.connections {
            if let Some(why) = &entry.refusal
                && selection.running.contains_key(&id)
            {
                selection.refuse(id, why.clone());
            }
        }
    }

    /// Returns the new record and the deferred connections, given the state after the outdated SAs were ended.
    pub fn finish(
        mut self,
        selection: &mut Selection,
        state: &State,
        record: &Record,
        abilities: Abilities,
    ) -> (Record, BTreeSet<ConnectionId>) {
        // On an IKE SA that was taken over, the peer can still ask for a child with the old settings.
        let has_taken_over_ike =
            abilities.names_have_digests && state.ikes.iter().any(|ike| owner(&ike.name).is_some());
        for (&id, entry) in &mut self.next.connections {
            let may_have_old_sas = has_taken_over_ike || (selection.kept.contains(&id) && state.is_up(id));
            let stays_outdated = may_have_old_sas && !record.has(id, &entry.settings);
            if stays_outdated {
                entry.settings = record.connections.get(&id).map_or(OUTDATED, |old| &old.settings).into();
            }
            if let Some(running) = selection.running.get_mut(&id) {
                running.is_outdated = stays_outdated;
            }
        }
        (self.next, self.deferred)
    }
}
