//! Which SAs to end, given those that exist. No I/O.

use std::collections::BTreeSet;

use crate::{
    drivers::{
        backend::{Abilities, Endings, Sa},
        names,
        selection::Selection,
        state::{Child, Ike, State},
    },
    model::{ConnectionId, Order, owner},
};

/// A peer that has set up an IKE SA gets this many seconds to ask for its first child.
const PEERS_TURN: u64 = 10;

/// Outdated and unwanted SAs end, as do the `surplus` and those that the orders name.
pub fn endings(
    selection: &Selection,
    state: &State,
    orders: &[(ConnectionId, Order)],
    surplus: &BTreeSet<Sa>,
    abilities: Abilities,
) -> Endings {
    // A connection that has no definition could not be negotiated again, so it keeps what it has.
    let ordered = |is_meant: fn(Order) -> bool| -> BTreeSet<_> {
        orders
            .iter()
            .filter(|&&(id, order)| is_meant(order) && state.is_defined(id))
            .map(|&(id, _)| id)
            .collect()
    };
    let closing = ordered(|order| order == Order::Close);
    let retrying = ordered(|order| matches!(order, Order::Initiate { again: true, .. }));
    let is_obsolete =
        |id| selection.running.get(&id).map_or(!selection.wants(id), |running| running.is_outdated);

    let is_stale_child = |child: &Child| {
        let name = &child.definition.name;
        let Some(id) = child.definition.owner else { return abilities.names_have_digests };
        match selection.running.get(&id) {
            Some(running) if abilities.names_have_digests && names::has_digest(name) => {
                !name.starts_with(&running.child_name)
            }
            _ => is_obsolete(id),
        }
    };
    let is_stale_ike = |ike: &Ike| match abilities.names_have_digests {
        // A half-open responder has not yet found its connection, and so its name.
        true => selection.sharing(&ike.name).next().is_none() && !(ike.is_responder && ike.is_half_open),
        false => owner(&ike.name).is_some_and(is_obsolete),
    };
    let must_go = |child: &Child| {
        is_stale_child(child)
            || surplus.contains(&Sa::Child(child.id))
            || child.definition.owner.is_some_and(|id| closing.contains(&id))
    };

    let mut sas: BTreeSet<_> =
        state.children.iter().filter(|child| must_go(child)).map(|child| Sa::Child(child.id)).collect();
    for ike in &state.ikes {
        let children: Vec<_> = state.children_on(ike.id).collect();
        if !children.iter().all(|child| sas.contains(&Sa::Child(child.id))) {
            continue;
        }
        let serves = |ids: &BTreeSet<_>| {
            owner(&ike.name).into_iter().chain(selection.sharing(&ike.name)).any(|id| ids.contains(&id))
        };
        let is_peers_turn =
            ike.is_responder && (ike.is_half_open || ike.age.is_some_and(|age| age < PEERS_TURN));
        if !children.is_empty()
            || is_stale_ike(ike)
            || surplus.contains(&Sa::Ike(ike.id))
            || serves(&closing)
            || (serves(&retrying) && !is_peers_turn)
        {
            sas.insert(Sa::Ike(ike.id));
            for child in children {
                sas.remove(&Sa::Child(child.id));
            }
        }
    }

    let mut connections = state.owners();
    connections.retain(|&id| {
        (is_obsolete(id) && !abilities.names_have_digests)
            || closing.contains(&id)
            || (retrying.contains(&id) && !state.is_up(id))
    });
    Endings { sas, connections }
}

/// A child that was told to end is still listed while its request waits behind another. It no longer counts.
pub fn leave_out(state: &mut State, endings: &Endings) {
    let is_ending =
        |child: &Child| [Sa::Child(child.id), Sa::Ike(child.ike)].iter().any(|sa| endings.sas.contains(sa));
    state.children.retain(|child| !is_ending(child));
}
