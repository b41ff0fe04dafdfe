//! What to load and which SAs to end, given the files, the marker and the daemon's state. No I/O.
//!
//! An SA ends only when the API's settings change. Any other change to the text, such as an edited
//! template or a name that resolves differently, waits for the tunnel to be down if loading would end it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Changes, Daemon, Files, Refusals, State, Tunnels,
    configuration::digest,
    marker::{Applied, Marker},
    variables::encoded,
};
use crate::{
    drivers::strongswan::layout::child_name,
    model::{ConnectionId, PeerAddress, Tunnel, Wanted, owner},
};

pub struct Plan<'a> {
    pub changes: Changes<'a>,
    /// Their SAs are out of date or unwanted.
    pub close: BTreeSet<ConnectionId>,
    /// To be loaded once they are down.
    pub deferred: BTreeSet<ConnectionId>,
    /// As it will be when all is done.
    pub marker: Marker,
}

/// Running daemons' markers hold it. A change to what it digests renegotiates every tunnel on upgrade.
pub fn settings_digest<D: Daemon>(salt: &str, id: ConnectionId, tunnel: &Tunnel) -> String {
    let (settings, name) = (&tunnel.settings, child_name(salt, id, tunnel));
    if !D::LOADING_ENDS_SAS {
        return name;
    }
    // These could not take effect while the SA lasts.
    let timeout = settings.dpd.timeout.to_string();
    digest([&name, settings.initiator.as_str(), settings.dpd.action.as_str(), &timeout])
}

pub fn is_applied<D: Daemon>(marker: &Marker, id: ConnectionId, tunnel: &Tunnel) -> bool {
    marker.connections.get(&id).is_some_and(|applied| {
        applied.settings.is_empty() || applied.settings == settings_digest::<D>(&marker.salt, id, tunnel)
    })
}

/// Splits the connections that are to run into those that can and those that cannot.
pub fn select<D: Daemon>(wanted: &BTreeMap<ConnectionId, Wanted>, marker: &Marker) -> (Tunnels, Refusals) {
    let mut candidates = Vec::new();
    for (&id, wanted) in wanted {
        if let Wanted::Run(tunnel) = wanted {
            candidates.push((id, tunnel));
        }
    }
    // Of two keys for one pair of identities, the one in use wins.
    candidates.sort_by_key(|&(id, tunnel)| !is_applied::<D>(marker, id, tunnel));
    let (mut tunnels, mut refusals) = (Tunnels::new(), Refusals::new());
    for (id, tunnel) in candidates {
        let clash = tunnel.check_key_among(tunnels.iter().map(|(&id, other)| (id, other)));
        match D::check(tunnel).and(clash).err() {
            Some(why) => drop(refusals.insert(id, why)),
            None => drop(tunnels.insert(id, tunnel.clone())),
        }
    }
    (tunnels, refusals)
}

/// A marker for a daemon that has none. The Python agent keeps SAs that no longer match the API.
pub fn inherit<D: Daemon>(wanted: &BTreeMap<ConnectionId, Wanted>, files: &Files, state: &State) -> Marker {
    let is_current = |id, tunnel: &Tunnel| {
        let (settings, key) = (&tunnel.settings, encoded(&tunnel.settings.psk));
        state.is_defined(id) && files.secrets.split_whitespace().any(|word| word == key) && state.children_of(id).all(|child| {
            !matches!((&settings.peer, child.peer), (PeerAddress::Address(now), Some(then)) if *now != then)
                && settings.subnets.enclose(&child.definition.local, &child.definition.remote)
        })
    };
    let mut marker = Marker::fresh();
    for (&id, wanted) in wanted {
        let settings = match wanted {
            Wanted::Run(tunnel) if is_current(id, tunnel) => settings_digest::<D>(&marker.salt, id, tunnel),
            Wanted::Run(_) => continue,
            Wanted::Keep => String::new(),
        };
        marker.connections.insert(id, Applied { settings, ..Applied::default() });
    }
    marker
}

pub struct Inputs<'a> {
    pub files: &'a Files,
    pub state: &'a State,
    pub marker: &'a Marker,
    /// The connections whose present settings are in the files.
    pub tunnels: &'a Tunnels,
    /// The other wanted ones.
    pub kept: &'a BTreeSet<ConnectionId>,
    /// Ordered to close in this pass.
    pub closing: &'a BTreeSet<ConnectionId>,
}

pub fn plan<'a, D: Daemon>(
    &Inputs { files, state, marker, tunnels, kept, closing }: &Inputs<'a>,
) -> Plan<'a> {
    let is_wanted = |id: &ConnectionId| tunnels.contains_key(id) || kept.contains(id);
    let mut next = marker.clone();
    next.connections.retain(|id, _| is_wanted(id));
    (next.shared, next.files) = (files.digest_of(None), files.digest(&marker.salt));

    let mut close: BTreeSet<_> = state.owners().into_iter().filter(|id| !is_wanted(id)).collect();
    let (mut load, mut deferred) = (BTreeSet::new(), BTreeSet::new());
    for (&id, tunnel) in tunnels {
        let is_stale = !is_applied::<D>(marker, id, tunnel);
        let text = digest([next.shared.as_str(), &files.digest_of(Some(id))]);
        let applied = next.connections.entry(id).or_default();
        applied.settings = settings_digest::<D>(&marker.salt, id, tunnel);
        if is_stale {
            close.insert(id);
        } else if applied.text == text && (state.is_defined(id) || applied.refusal.is_some()) {
            continue;
        } else if D::LOADING_ENDS_SAS && state.is_up(id) && !closing.contains(&id) {
            deferred.insert(id);
            continue;
        }
        (applied.text, applied.refusal) = (text, None);
        load.insert(id);
    }
    // A new daemon has yet to hear of these.
    load.extend(kept.iter().filter(|_| marker.files.is_empty()).filter(|&&id| !state.is_defined(id)));

    let is_new = |id: Option<ConnectionId>| id.map_or(next.shared != marker.shared, |id| load.contains(&id));
    let sections = files.sections().filter(|section| section.name().is_some_and(|name| name != "%default"));
    let names = state.definitions.iter().map(|definition| definition.name.as_str());
    let must_go = |name: &&str| match owner(name) {
        Some(id) => load.contains(&id) || !is_wanted(&id),
        None => is_new(None),
    };
    let changes = Changes {
        files,
        load: sections.filter(|section| is_new(section.owner())).collect(),
        unload: names.filter(must_go).collect(),
    };
    Plan { changes, close, deferred, marker: next }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        drivers::{
            files::{Child, Definition},
            libreswan::Pluto,
            starter::Starter,
        },
        model::{Psk, Settings, examples::*},
    };

    /// Connections are numbered from 1.
    fn world(all: &[Settings], line: &str) -> (Tunnels, Files) {
        let tunnels: Tunnels =
            (1..).zip(all).map(|(n, each)| (connection_id(n), tunnel(each.clone()))).collect();
        let conf = tunnels.keys().map(|id| format!("conn {id}\n\t{line}\n")).collect();
        let secrets = all.iter().map(|each| format!("a b : PSK {}\n", encoded(&each.psk))).collect();
        (tunnels, Files { conf, secrets, ..Files::default() })
    }

    fn all_up(tunnels: &Tunnels) -> State {
        let definition = |(id, tunnel): (&ConnectionId, &Tunnel)| Definition {
            name: id.to_string(),
            local: tunnel.settings.subnets.local().into(),
            remote: tunnel.settings.subnets.peer().into(),
        };
        let definitions: Vec<_> = tunnels.iter().map(definition).collect();
        let children = definitions.iter().map(|each| Child { definition: each.clone(), ..Child::default() });
        State { children: children.collect(), definitions, ..State::default() }
    }

    fn wanted(tunnels: &Tunnels) -> BTreeMap<ConnectionId, Wanted> {
        tunnels.iter().map(|(&id, tunnel)| (id, Wanted::Run(tunnel.clone()))).collect()
    }

    /// The numbers of the connections that are loaded, unloaded, closed and deferred; then the next marker.
    fn step<D: Daemon>(
        (tunnels, files): &(Tunnels, Files),
        state: &State,
        marker: &Marker,
    ) -> ([String; 4], Marker) {
        let none = &BTreeSet::new();
        let plan = plan::<D>(&Inputs { files, state, marker, tunnels, kept: none, closing: none });
        let lists: [Vec<_>; 4] = [
            plan.changes.load.iter().filter_map(|section| section.owner()).collect(),
            plan.changes.unload.iter().filter_map(|name| owner(name)).collect(),
            plan.close.into_iter().collect(),
            plan.deferred.into_iter().collect(),
        ];
        (lists.map(|ids| ids.iter().map(|id| id.to_string().split_off(35)).collect()), plan.marker)
    }

    #[test]
    fn only_a_change_of_settings_ends_an_sa_and_only_its_own() {
        let before = world(&[settings(1), settings(2)], "x=1");
        let (first, marker) = step::<Pluto>(&before, &State::default(), &Marker::fresh());
        assert_eq!(first[0], "12");
        let new_key = Settings { psk: Psk::new("new").unwrap(), ..settings(2) };
        let table = [
            (before.clone(), ["", "", "", ""]),
            (world(&[settings(1), Settings { mtu: 1200, ..settings(2) }], "x=1"), ["", "", "", ""]),
            (world(&[settings(1), new_key], "x=1"), ["2", "2", "2", ""]),
            (world(&[settings(1)], "x=1"), ["", "2", "2", ""]),
            (world(&[settings(1), settings(2)], "x=2"), ["", "", "", "12"]),
        ];
        for (row, (after, expected)) in table.iter().enumerate() {
            assert_eq!(step::<Pluto>(after, &all_up(&before.0), &marker).0, *expected, "row {row}");
        }
        let down = State { children: Vec::new(), ..all_up(&before.0) };
        assert_eq!(step::<Pluto>(&table[4].0, &down, &marker).0, ["12", "12", "", ""]);
    }

    #[test]
    fn a_takeover_ends_only_the_sas_that_no_longer_match() {
        let python = world(&[settings(1), settings(2), settings(3)], "x=1");
        let new_key = Settings { psk: Psk::new("new").unwrap(), ..settings(2) };
        let ours =
            world(&[settings(1), new_key, Settings { subnets: settings(9).subnets, ..settings(3) }], "x=2");
        let state = all_up(&python.0);
        let marker = inherit::<Pluto>(&wanted(&ours.0), &python.1, &state);
        assert_eq!(step::<Pluto>(&ours, &state, &marker).0, ["23", "23", "23", "1"]);
        let marker = inherit::<Starter>(&wanted(&ours.0), &python.1, &state);
        assert_eq!(step::<Starter>(&ours, &state, &marker).0, ["123", "123", "23", ""]);
    }

    #[test]
    fn of_two_keys_for_the_same_identities_the_one_in_use_wins() {
        let in_use = world(&[settings(3), settings(1)], "");
        let marker = step::<Pluto>(&in_use, &State::default(), &Marker::fresh()).1;
        let clashing = world(&[Settings { psk: Psk::new("other").unwrap(), ..settings(1) }, settings(1)], "");
        let (tunnels, refusals) = select::<Pluto>(&wanted(&clashing.0), &marker);
        assert!(tunnels.keys().eq([&connection_id(2)]) && refusals.keys().eq([&connection_id(1)]));
    }
}
