//! Which connections can run, and which of two keys wins. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::record::{Record, settings_digest};
use crate::{
    drivers::{
        backend::Abilities,
        names,
        selection::{Running, Selection},
    },
    model::{ConnectionId, Invalid, Tunnel, Wanted},
};

/// A connection's claim to its two identities, the strongest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    KeyInUse,
    HasRun,
    New,
}

pub fn select(
    wanted: &BTreeMap<ConnectionId, Wanted>,
    record: &Record,
    loaded_ike_names: &BTreeSet<String>,
    abilities: Abilities,
    check: impl Fn(&Tunnel) -> Result<(), Invalid>,
) -> Selection {
    let mut selection = Selection { salt: record.salt.clone(), ..Selection::default() };
    let mut candidates = Vec::new();
    for (&id, wanted) in wanted {
        let Wanted::Run(tunnel) = wanted else {
            selection.kept.insert(id);
            continue;
        };
        let (ike_name, child_name) = names::of(&record.salt, id, tunnel);
        let is_outdated = !record.has(id, &settings_digest(&child_name, &tunnel.settings, abilities));
        candidates.push((id, Running { tunnel: tunnel.clone(), ike_name, child_name, is_outdated }));
    }
    candidates.sort_by_key(|(id, running)| {
        if !running.is_outdated || loaded_ike_names.contains(&running.ike_name) {
            Claim::KeyInUse
        } else if record.connections.contains_key(id) {
            Claim::HasRun
        } else {
            Claim::New
        }
    });
    for (id, running) in candidates {
        match check(&running.tunnel).and_then(|()| running.tunnel.check_key_among(selection.tunnels())) {
            Ok(()) => {
                selection.running.insert(id, running);
            }
            Err(why) => selection.refuse(id, why),
        }
    }
    selection
}

/// The unchanged connections that the daemon has accepted before.
pub fn in_service(selection: &Selection, record: &Record) -> BTreeSet<ConnectionId> {
    let was_accepted = |id| record.connections.get(id).is_some_and(|entry| entry.refusal.is_none());
    let unchanged = selection.running.iter().filter(|(_, running)| !running.is_outdated);
    unchanged.map(|(id, _)| id).filter(|id| was_accepted(*id)).copied().collect()
}

/// The last good configuration goes on serving the connections that have not changed, and no others.
pub fn refuse_outdated(selection: &mut Selection, why: &Invalid) {
    let outdated: Vec<_> = selection.running.extract_if(.., |_, running| running.is_outdated).collect();
    for (id, _) in outdated {
        selection.refuse(id, why.clone());
    }
}
