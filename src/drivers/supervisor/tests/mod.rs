//! The supervisor's decisions, with no daemon.

mod choices;
mod failures;
mod inheritance;
mod pairs;
mod redundancy;
mod traffic;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use proptest::{prelude::*, test_runner::RngSeed};

use super::{load_plan, memory::Memory, record::Record, sa_plan, select::select, takeover::inherit};
use crate::{
    drivers::{
        backend::{Abilities, Backend, Digests, Sa, Sa::Child as ChildSa, Sa::Ike as IkeSa},
        charon,
        events::LogLine,
        libreswan::Pluto,
        selection::{Selection, examples::*},
        starter::Starter,
        state::{Child, Definition, Ike, Phase, State},
        templates::Files,
        vici::Vici,
    },
    model::{examples::*, *},
};

const VICI: Abilities = Vici::ABILITIES;
const STARTER: Abilities = Starter::ABILITIES;
const PLUTO: Abilities = Pluto::ABILITIES;
const SECOND: Duration = Duration::from_secs(1);
const FIRST: Order = Order::Initiate { again: false, split: false };
const AGAIN: Order = Order::Initiate { again: true, split: false };

fn number(id: ConnectionId) -> u64 {
    (id.0.as_u128() as u8).into()
}

fn with_key(key: &str, settings: Settings) -> Settings {
    Settings { psk: Psk::new(key).unwrap(), ..settings }
}

/// Connections are numbered from 1.
fn wanted(all: &[Settings]) -> BTreeMap<ConnectionId, Wanted> {
    (1..).zip(all).map(|(n, each)| (connection_id(n), Wanted::Run(tunnel(each.clone())))).collect()
}

/// Connections are numbered from 1, and each has the name that is given for it.
fn job(all: &[(&str, Settings)]) -> Job {
    let mut router = Router::default();
    for (n, (name, settings)) in (1..).zip(all) {
        let mut connection = connection(1, settings.clone());
        connection.labels.name = name.to_string();
        router.connections.insert(connection_id(n), connection);
    }
    Job {
        id: router_id(1),
        router: Arc::new(router),
        transit: None,
        encap_ip: None,
        is_confirmed: true,
        wanted: wanted(&Vec::from_iter(all.iter().map(|(_, settings)| settings.clone()))),
        depth: Depth::Full,
        orders: Vec::new(),
    }
}

/// Each IKE SA has the number of its first connection, and each child ten times that of its own.
fn all_up(selection: &Selection, abilities: Abilities) -> State {
    let mut state = State::default();
    for (&id, running) in &selection.running {
        let first = selection.sharing(&running.ike_name).next().unwrap();
        let (ike_name, name) = match abilities.names_have_digests {
            true => (running.ike_name.clone(), running.child_name.clone()),
            false => (first.to_string(), id.to_string()),
        };
        if first == id {
            state.ikes.push(Ike { id: number(id), name: ike_name, age: Some(100), ..Ike::default() });
        }
        let subnets = &running.tunnel.settings.subnets;
        let definition = Definition::new(name, subnets.local().into(), subnets.peer().into());
        state.definitions.push(definition.clone());
        let (id, ike) = (number(id) * 10, number(first));
        state.children.push(Child { id, ike, definition, age: Some(100), ..Child::default() });
    }
    state
}

/// A line of charon's log about the IKE SA with this number and name.
fn charon_line(ike: u64, name: &str, text: &str) -> LogLine {
    let meaning = charon::log::meaning(text);
    LogLine { ike: Some(ike), name: name.into(), connection: None, text: text.into(), meaning, remark: None }
}

#[derive(Debug)]
struct Pass {
    selection: Selection,
    loaded: Vec<u64>,
    deferred: Vec<u64>,
    ended: Vec<Sa>,
    record: Record,
}

/// Takes the steps of a full pass, in which each connection is rendered as `text`.
fn pass(all: &[Settings], text: &str, state: &State, record: &Record, abilities: Abilities) -> Pass {
    let mut selection =
        select(&wanted(all), &Router::default(), record, &BTreeSet::new(), abilities, |_| Ok(()));
    let connections = selection.running.keys().map(|&id| (id, text.into())).collect();
    let digests = Digests { whole: text.into(), connections, ..Digests::default() };
    let plan = load_plan::plan(&selection, &digests, state, record, &[], abilities);
    let loaded = plan.load.iter().copied().map(number).collect();
    let ended = ends(&selection, state, &[], abilities);
    let (record, deferred) = plan.finish(&mut selection, state, record, abilities);
    Pass { selection, loaded, deferred: deferred.into_iter().map(number).collect(), ended, record }
}

fn established(all: &[Settings], abilities: Abilities) -> (Pass, State) {
    let first = pass(all, "a", &State::default(), &Record::with_salt("salt".into()), abilities);
    let state = all_up(&first.selection, abilities);
    (first, state)
}

fn ends(selection: &Selection, state: &State, orders: &[(u8, Order)], abilities: Abilities) -> Vec<Sa> {
    let orders: Vec<_> = orders.iter().map(|&(n, order)| (connection_id(n), order)).collect();
    let surplus = Memory::default().surplus(selection, state, Instant::now());
    sa_plan::endings(selection, state, &orders, &surplus, abilities).sas.into_iter().collect()
}

fn starts(selection: &Selection, state: &State, order: Order) -> Vec<String> {
    let starts =
        Memory::default().pairs.starts(selection, state, &[(connection_id(1), order)], VICI, Instant::now());
    starts.iter().map(|start| start.definition.name[36..].into()).collect()
}

#[test]
fn a_change_of_settings_ends_its_own_sas_and_no_others() {
    for abilities in [VICI, STARTER, PLUTO] {
        let (first, state) = established(&[settings(1), sibling(), settings(3)], abilities);
        assert_eq!(first.loaded, [1, 2, 3]);
        let moved = Settings { subnets: settings(9).subnets, ..settings(1) };
        let table: [(&[Settings], &[u64], &[Sa]); 4] = [
            (&[settings(1), sibling(), Settings { mtu: 1200, ..settings(3) }], &[], &[]),
            (&[settings(1), sibling(), with_key("new", settings(3))], &[3], &[IkeSa(3)]),
            (&[settings(1), moved, settings(3)], &[2], &[ChildSa(20)]),
            (&[settings(1)], &[], &[IkeSa(3), ChildSa(20)]),
        ];
        for (row, (all, loaded, ended)) in table.into_iter().enumerate() {
            let second = pass(all, "a", &state, &first.record, abilities);
            assert_eq!((&second.loaded[..], &second.ended[..]), (loaded, ended), "{abilities:?}, row {row}");
        }
        let close = [(1, Order::Close), (3, Order::Close)];
        assert_eq!(ends(&first.selection, &state, &close, abilities), [IkeSa(3), ChildSa(10)]);
    }
}

#[test]
fn an_edited_template_waits_for_the_tunnel_to_be_down_if_loading_would_end_it() {
    for (abilities, is_up, loaded, deferred) in
        [(PLUTO, true, 0, 1), (PLUTO, false, 1, 0), (STARTER, true, 1, 0)]
    {
        let (first, mut state) = established(&[settings(1)], abilities);
        state.children.retain(|_| is_up);
        let second = pass(&[settings(1)], "b", &state, &first.record, abilities);
        assert_eq!((second.loaded.len(), second.deferred.len(), second.ended), (loaded, deferred, vec![]));
    }
}

#[test]
fn of_two_keys_the_one_in_use_wins_even_after_a_crash_and_an_edit() {
    for abilities in [VICI, STARTER, PLUTO] {
        let mut record = established(&[settings(3), sibling()], abilities).0.record;
        record.connections.remove(&connection_id(1));
        record.note_start("");
        for in_use in [sibling(), Settings { subnets: settings(9).subnets, ..sibling() }] {
            let after =
                pass(&[with_key("other", settings(1)), in_use], "a", &State::default(), &record, abilities);
            assert!(after.selection.refused.keys().eq([&connection_id(1)]), "{after:?}");
        }
    }
}

#[test]
fn a_takeover_ends_only_the_sas_that_no_longer_match() {
    let theirs = [with_key("one", settings(1)), with_key("two", settings(2)), settings(3)];
    let mut files = Files::default();
    for (n, key) in [(1, "0sb25l"), (2, "0sdHdv"), (3, "0sb25l")] {
        files.conf += &format!("conn {}\n\tleftid=us\n\trightid=peer{n}\n", connection_id(n));
        files.secrets += &format!("us peer{n} : PSK {key}\n");
    }
    // The second connection now has the key of the first, and the third has other subnets.
    let moved = Settings { subnets: settings(9).subnets, ..settings(3) };
    let ours = [settings(1), settings(2), moved].map(|each| with_key("one", each));
    let state = all_up(&selection(&theirs), STARTER);
    for abilities in [VICI, STARTER, PLUTO] {
        let first = pass(&ours, "a", &state, &inherit(&wanted(&ours), &files, &state, abilities), abilities);
        assert_eq!(first.ended, [IkeSa(2), IkeSa(3)], "{abilities:?}");
        if abilities.names_have_digests {
            assert_eq!(pass(&ours, "a", &state, &first.record, abilities).ended, first.ended);
        }
    }
}

#[test]
fn a_kept_connection_keeps_its_sa_and_a_template_its_own_tunnels() {
    let kept = Selection { kept: [connection_id(1)].into(), ..Selection::default() };
    for (abilities, foreign) in [(VICI, vec![IkeSa(1)]), (STARTER, vec![])] {
        let (_, mut state) = established(&[settings(1)], abilities);
        assert_eq!(ends(&kept, &state, &[], abilities), []);
        state.ikes[0].name = "office".into();
        state.children[0].definition = Definition::new("office", vec![], vec![]);
        assert_eq!(ends(&kept, &state, &[], abilities), foreign);
    }
}

#[test]
fn attempts_do_not_pile_up() {
    for abilities in [VICI, STARTER] {
        let (Pass { selection, .. }, mut state) = established(&[settings(1)], abilities);
        let steps = |state: &State, order| {
            (ends(&selection, state, &[(1, order)], abilities), starts(&selection, state, order).len())
        };
        assert_eq!(steps(&state, AGAIN), (vec![], 0));
        state.children.clear();
        assert_eq!(steps(&state, FIRST), (vec![], 1));
        state.ikes[0].is_half_open = true;
        state.pending.insert(state.ikes[0].name.clone());
        assert_eq!([steps(&state, FIRST), steps(&state, AGAIN)], [(vec![], 0), (vec![IkeSa(1)], 0)]);
        state.ikes[0].is_responder = true;
        assert_eq!(steps(&state, AGAIN), (vec![], 0));
    }
}

fn any_router() -> impl Strategy<Value = Vec<Settings>> {
    let connection = (1..4u8, 1..4u8, "[ab]").prop_map(|(peer, nets, key)| {
        with_key(&key, Settings { subnets: settings(nets).subnets, ..settings(peer) })
    });
    prop::collection::vec(connection, 0..5)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn an_unchanged_connection_keeps_its_sa_and_a_second_pass_does_nothing(
        before in any_router(),
        after in any_router(),
        abilities in prop::sample::select(vec![VICI, STARTER, PLUTO]),
    ) {
        let (first, state) = established(&before, abilities);
        let second = pass(&after, "a", &state, &first.record, abilities);
        for child in &state.children {
            let id = child.definition.owner.unwrap();
            let is_unchanged = after.get(number(id) as usize - 1) == Some(&before[number(id) as usize - 1]);
            let stays = !second.ended.contains(&ChildSa(child.id)) && !second.ended.contains(&IkeSa(child.ike));
            prop_assert_eq!(stays, is_unchanged || second.selection.refused.contains_key(&id));
            prop_assert!(!is_unchanged || second.selection.running.contains_key(&id));
        }
        let third = pass(&after, "a", &all_up(&second.selection, abilities), &second.record, abilities);
        prop_assert_eq!((third.loaded, third.ended, third.record), (vec![], vec![], second.record));
    }
}
