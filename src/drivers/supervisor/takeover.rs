//! Which SAs of a daemon that runs from somebody else's `ipsec.conf` may stay. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::record::{Entry, Record, settings_digest};
use crate::{
    drivers::{
        backend::Abilities,
        names,
        state::{Child, State},
        templates::Files,
    },
    model::{ConnectionId, PeerAddress, Settings, Wanted},
};

/// Works out a record for the daemon. The Python agent keeps SAs that no longer match the API.
pub fn inherit(
    wanted: &BTreeMap<ConnectionId, Wanted>,
    files: &Files,
    state: &State,
    abilities: Abilities,
) -> Record {
    let is_current = |id, settings: &Settings| {
        files.has_key(id, &settings.psk) && state.children_of(id).all(|child| matches(child, settings))
    };
    let mut record = Record::fresh();
    for (&id, wanted) in wanted {
        let settings = match wanted {
            Wanted::Run(tunnel) if is_current(id, &tunnel.settings) => {
                let (_, child_name) = names::of(&record.salt, id, tunnel);
                settings_digest(&child_name, &tunnel.settings, abilities)
            }
            Wanted::Run(_) => continue,
            Wanted::Keep => String::new(),
        };
        record.connections.insert(id, Entry { settings, ..Entry::default() });
    }
    record
}

/// An SA does not show its key, so one that is older than `ipsec.secrets` may have been made with another.
pub fn older_than(state: &State, secrets_age: Duration) -> BTreeSet<ConnectionId> {
    let is_older = |ike| state.ike(ike).is_some_and(|ike| ike.age > Some(secrets_age.as_secs()));
    state
        .children
        .iter()
        .filter(|child| is_older(child.ike))
        .filter_map(|child| child.definition.owner)
        .collect()
}

fn matches(child: &Child, settings: &Settings) -> bool {
    let has_moved = match (&settings.peer, child.peer) {
        (PeerAddress::Address(wanted), Some(actual)) => *wanted != actual,
        _ => false,
    };
    !has_moved && settings.subnets.enclose(&child.definition.local, &child.definition.remote)
}
