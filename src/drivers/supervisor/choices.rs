//! Where a connection's settings can be put to the daemon in two ways, which of them is used. No I/O.
//!
//! The daemon's record keeps the choices, so that they outlive the agent. None changes a name or ends an SA.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::warnings;
use crate::{
    drivers::{
        backend::Abilities,
        names,
        selection::{Running, Selection, Spelling},
        state::{Child, State},
    },
    model::{ConnectionId, DpdAction, Order, Reason, Settings},
};

/// Each choice that is not the default has a key.
pub type Choices = BTreeSet<String>;
/// Each key comes with whether it is to be among the choices.
pub type Switches = BTreeMap<String, bool>;

/// The daemon started beside the SAs of an earlier one. Taking this back would give each peer a second IKE SA.
const HAS_INHERITED: &str = "has inherited";

/// Connections with the same ends must choose alike, since they share an IKE SA and a key.
fn key_of_ends(choice: &str, running: &Running) -> String {
    let tunnel = &running.tunnel;
    let ends =
        [tunnel.settings.peer.to_string(), tunnel.local_id().to_string(), tunnel.peer_id().to_string()];
    format!("{choice} {}", names::digest(ends.iter().map(String::as_str)))
}

fn spelling_key(running: &Running) -> String {
    key_of_ends("identities", running)
}

fn shift_key(running: &Running) -> String {
    key_of_ends("shifted", running)
}

fn halves_key(id: ConnectionId) -> String {
    format!("halves {id}")
}

fn whole_key(id: ConnectionId) -> String {
    format!("whole {id}")
}

fn timers_key(id: ConnectionId) -> String {
    format!("timers {id}")
}

/// Returns the other choice for each connection that the peer has refused in a way that it could mend.
pub fn switches(
    selection: &Selection,
    state: &State,
    failures: &mut BTreeMap<ConnectionId, Reason>,
    orders: &[(ConnectionId, Order)],
) -> Switches {
    let mut switches = Switches::new();
    for (&id, running) in &selection.running {
        // One attempt can fail many times over, so an initiator switches only when it begins the next.
        let begins = orders.iter().any(|&(ordered, order)| ordered == id && order != Order::Close);
        let is_weighed = begins || state.is_up(id) || !running.tunnel.initiates();
        let failure = if is_weighed { failures.remove(&id) } else { None };

        if let Some(other) = running.other_spelling() {
            let key = spelling_key(running);
            let is_up = |(&id, each): (&ConnectionId, &Running)| state.is_up(id) && spelling_key(each) == key;
            let has_sa = |spelling| {
                state
                    .ikes
                    .iter()
                    .any(|ike| ike.name == running.ike_name_for(spelling) && state.has_children(ike.id))
            };
            if (failure == Some(Reason::AuthenticationFailed) && !selection.running.iter().any(is_up))
                || (has_sa(other) && !has_sa(running.spelling))
            {
                switches.insert(key, other == Spelling::AsSent);
            }
        }
        let offers_whole = running.joins_halves;
        if running.has_halves() {
            let is_narrowed = || warnings::narrowed(&running.tunnel.settings.subnets, state, id).is_some();
            if (failure == Some(Reason::SelectorsRefused) && !state.is_up(id))
                || (offers_whole && is_narrowed())
            {
                switches.extend([(halves_key(id), offers_whole), (whole_key(id), !offers_whole)]);
            }
        }
    }
    switches
}

/// Shifts the timers of these children's connections, or shifts them back.
pub fn shifts(selection: &Selection, children: &[&Child]) -> Switches {
    let all = children.iter().filter_map(|child| selection.running.get(&child.definition.owner?));
    all.map(|running| (shift_key(running), !running.timers.is_shifted)).collect()
}

pub fn at_start(inherits: bool) -> Switches {
    [(HAS_INHERITED.into(), inherits)].into()
}

/// The SAs that are taken over were made with the identities as the server sends them.
pub fn inherited(selection: &Selection) -> Switches {
    selection.running.values().map(|running| (spelling_key(running), true)).collect()
}

/// Applies the choices to the selection, and returns those that still concern a connection.
pub fn settle(
    selection: &mut Selection,
    state: &State,
    stored: &Choices,
    switches: &Switches,
    abilities: Abilities,
) -> Choices {
    let mut chosen = apply(selection, stored, switches, abilities);
    if abilities.timers_part_ike_sas {
        chosen.extend(share_timers(selection, state, stored));
    }
    chosen
}

pub fn apply(
    selection: &mut Selection,
    stored: &Choices,
    switches: &Switches,
    abilities: Abilities,
) -> Choices {
    let is_chosen = |key: &String| switches.get(key).copied().unwrap_or_else(|| stored.contains(key));
    let mut chosen = Choices::from_iter(Some(HAS_INHERITED.into()).filter(is_chosen));
    for (&id, running) in &mut selection.running {
        running.sends_initial_contact = !chosen.contains(HAS_INHERITED);
        let key = spelling_key(running);
        if running.other_spelling().is_some() && is_chosen(&key) {
            running.spelling = Spelling::AsSent;
            chosen.insert(key);
        }
        running.timers.is_shifted = is_chosen(&shift_key(running));
        chosen.extend(running.timers.is_shifted.then(|| shift_key(running)));
        // A peer that has the halves narrows the whole to them, but one that insists on the whole takes nothing less.
        let Some(subnets) = running.tunnel.settings.subnets.with_halves_joined() else { continue };
        chosen.extend([halves_key(id), whole_key(id)].into_iter().filter(is_chosen));
        if is_chosen(&whole_key(id)) || (abilities.narrows && !is_chosen(&halves_key(id))) {
            running.tunnel.settings = Arc::new(Settings { subnets, ..(*running.tunnel.settings).clone() });
            running.joins_halves = true;
        }
    }
    chosen
}

/// Gives the connections that differ only in their timers one IKE SA, because many peers keep only one.
///
/// An IKE SA cannot change its timers, so they stay while it has a child. Otherwise the strictest are used.
pub fn share_timers(selection: &mut Selection, state: &State, stored: &Choices) -> Choices {
    let mut groups: Vec<Vec<(ConnectionId, &mut Running)>> = Vec::new();
    for (&id, running) in &mut selection.running {
        match groups.iter_mut().find(|group| group[0].1.tunnel.can_share_ike_sa(&running.tunnel)) {
            Some(group) => group.push((id, running)),
            None => groups.push(vec![(id, running)]),
        }
    }
    let mut chosen = Choices::new();
    for group in groups.into_iter().filter(|group| group.len() > 1) {
        let is_up = |id, running: &Running| !running.is_outdated && state.is_up(id);
        let has_child = group.iter().any(|(id, running)| is_up(*id, running));
        let rank = |(id, running): &&(ConnectionId, &mut Running)| {
            let has_led = has_child && !running.is_outdated && stored.contains(&timers_key(*id));
            let (dpd, lifetime) = (running.timers.dpd, running.timers.lifetime.seconds());
            (!has_led, !is_up(*id, running), dpd.action == DpdAction::Disabled, dpd.interval, lifetime)
        };
        let Some((id, leader)) = group.iter().min_by_key(rank) else { continue };
        chosen.insert(timers_key(*id));
        let (ike_name, mut timers) = (leader.ike_name.clone(), leader.timers);
        // The margin stays too, unless a child would spend most of its life in it.
        let short_lived = group
            .iter()
            .filter(|(_, each)| each.tunnel.settings.ipsec.lifetime.seconds() < 3 * timers.margin);
        timers.margin = short_lived.map(|(_, running)| running.timers.margin).fold(timers.margin, u32::min);
        for (_, running) in group {
            running.ike_name.clone_from(&ike_name);
            running.timers = timers;
        }
    }
    chosen
}
