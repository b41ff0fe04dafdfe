//! Which SAs to end and which attempts to start, given those that exist. No I/O.

use std::collections::BTreeSet;

use crate::{
    drivers::{
        backend::{Abilities, Endings, Sa, Start},
        names,
        selection::Selection,
        state::{Child, Ike, State},
    },
    model::{ConnectionId, Order, owner},
};

/// A peer that has set up an IKE SA gets this many seconds to ask for its first child.
const PEERS_TURN: u64 = 10;
/// A child is no duplicate before this age. charon itself retires a replaced IKE SA after ten seconds.
const SETTLED_AGE: u64 = 15;
/// The two ends may disagree on which of two children is newer if their ages differ by less than this.
const AGE_TOLERANCE: u64 = 5;

/// Outdated and unwanted SAs end, as do duplicates and those that the orders name.
pub fn endings(
    selection: &Selection,
    state: &State,
    orders: &[(ConnectionId, Order)],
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
    let current = state.children.iter().filter(|child| !is_stale_child(child));
    let duplicates = duplicates(selection, current);
    let must_go = |child: &Child| {
        is_stale_child(child)
            || duplicates.contains(&child.id)
            || child.definition.owner.is_some_and(|id| closing.contains(&id))
    };

    let mut sas: BTreeSet<_> =
        state.children.iter().filter(|child| must_go(child)).map(|child| Sa::Child(child.id)).collect();
    for ike in &state.ikes {
        let children: Vec<_> = state.children.iter().filter(|child| child.ike == ike.id).collect();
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

/// Both ends may have initiated at once. The newer SA stays; between equals, both ends choose by SPI.
fn duplicates<'a>(selection: &Selection, children: impl Iterator<Item = &'a Child>) -> BTreeSet<u64> {
    let is_running =
        |child: &&Child| child.definition.owner.is_some_and(|id| selection.running.contains_key(&id));
    let mut settled: Vec<_> =
        children.filter(is_running).filter(|child| child.age >= Some(SETTLED_AGE)).collect();
    let traffic =
        |child: &'a Child| (child.definition.owner, &child.definition.local, &child.definition.remote);
    settled.sort_by_key(|&child| (traffic(child), child.age));

    let mut duplicates = BTreeSet::new();
    for twins in settled.chunk_by(|&one, &other| traffic(one) == traffic(other)) {
        let limit = twins[0].age.map(|age| age + AGE_TOLERANCE);
        let newest = twins.iter().filter(|child| child.age < limit);
        let keeper = newest.max_by_key(|child| &child.spi).map(|child| child.id);
        duplicates.extend(twins.iter().map(|child| child.id).filter(|&id| Some(id) != keeper));
    }
    duplicates
}

/// A child that was told to end is still listed while its request waits behind another. It no longer counts.
pub fn leave_out(state: &mut State, endings: &Endings) {
    let is_ending =
        |child: &Child| [Sa::Child(child.id), Sa::Ike(child.ike)].iter().any(|sa| endings.sas.contains(sa));
    state.children.retain(|child| !is_ending(child));
}

/// The definitions to initiate, given the state after `endings`.
pub fn starts<'a>(
    selection: &'a Selection,
    state: &'a State,
    orders: &[(ConnectionId, Order)],
) -> Vec<Start<'a>> {
    let mut starts = Vec::new();
    for &(id, order) in orders {
        let Order::Initiate { again, split } = order else { continue };
        let ike_name = selection.running.get(&id).map_or("", |running| &running.ike_name);
        // On an IKE SA with several connections, a pending child is most likely another's, unless we asked before.
        let is_pending = state.is_pending(id)
            || (state.pending.contains(ike_name) && (again || selection.sharing(ike_name).count() == 1));
        if is_pending || selection.refused.contains_key(&id) {
            continue;
        }
        // All subnets are offered at once where a definition allows it, unless the peer has refused that.
        let pairs: Vec<_> = state.missing_pairs(id).collect();
        let combined: Vec<_> = state.definitions_of(id).filter(|each| each.pair().is_none()).collect();
        let goes_by_pairs = state.is_up(id) || combined.is_empty() || (split && !pairs.is_empty());
        let definitions = if goes_by_pairs { pairs } else { combined };
        starts.extend(definitions.into_iter().map(|definition| Start { ike_name, definition }));
    }
    starts
}
