//! The supervisor's decisions, with no daemon.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use proptest::{prelude::*, test_runner::RngSeed};

use super::{failures::Exchanges, load_plan, record::Record, sa_plan, select::select, takeover::inherit};
use crate::{
    drivers::{
        backend::{Abilities, Backend, Digests, Sa, Sa::Child as ChildSa, Sa::Ike as IkeSa},
        charon::log::meaning,
        events::LogLine,
        libreswan::Pluto,
        selection::{Selection, examples::*},
        starter::Starter,
        state::{Child, Definition, Ike, State},
        templates::Files,
        vici::Vici,
    },
    model::{examples::*, *},
};

const VICI: Abilities = Vici::ABILITIES;
const STARTER: Abilities = Starter::ABILITIES;
const PLUTO: Abilities = Pluto::ABILITIES;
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
    let mut selection = select(&wanted(all), record, &BTreeSet::new(), abilities, |_| Ok(()));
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
    sa_plan::endings(selection, state, &orders, abilities).sas.into_iter().collect()
}

fn starts(selection: &Selection, state: &State, order: Order) -> Vec<String> {
    let starts = sa_plan::starts(selection, state, &[(connection_id(1), order)]);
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

#[test]
fn of_two_settled_twins_one_goes() {
    let table = [(3, "b", None), (50, "0", Some(1)), (101, "b", Some(1)), (99, "0", Some(2))];
    for (age, spi, loser) in table {
        let (Pass { selection, .. }, mut state) = established(&[settings(1)], VICI);
        state.children[0].spi = "a".into();
        state.ikes.push(Ike { id: 2, ..state.ikes[0].clone() });
        state.children.push(Child {
            id: 20,
            ike: 2,
            age: Some(age),
            spi: spi.into(),
            ..state.children[0].clone()
        });
        assert_eq!(ends(&selection, &state, &[], VICI), Vec::from_iter(loser.map(IkeSa)), "{age} {spi}");
    }
}

#[test]
fn subnets_are_offered_together_and_then_pair_by_pair() {
    let definition = |suffix: &str, remote: &str| {
        Definition::new(format!("{}{suffix}", connection_id(1)), nets("10.1.0.0/24"), nets(remote))
    };
    let (both, one, other) = ("10.8.0.0/24 10.9.0.0/24", "10.8.0.0/24", "10.9.0.0/24");
    let all = [definition("", both), definition("_0", one), definition("_1", other)];
    let table: [(&[Definition], &str, bool, &[&str]); 7] = [
        (&all, "", false, &[""]),
        (&all, "", true, &["_0", "_1"]),
        (&all, "10.8.0.0/25", false, &["_1"]),
        (&all, both, false, &[]),
        (&all[1..], "", false, &["_0", "_1"]),
        (&all[..1], "", true, &[""]),
        (&all[..1], one, false, &[]),
    ];
    for (row, (definitions, carried, split, expected)) in table.into_iter().enumerate() {
        let child = Child { definition: definition("", carried), ..Child::default() };
        let children = Vec::from_iter((!carried.is_empty()).then_some(child));
        let state = State { definitions: definitions.into(), children, ..State::default() };
        let order = Order::Initiate { again: false, split };
        assert_eq!(starts(&selection(&[settings(1)]), &state, order), expected, "row {row}");
    }
}

#[test]
fn a_failure_reaches_the_connections_that_it_concerns_in_the_daemons_words() {
    let (selection, start) = (selection(&[settings(1), sibling(), settings(3)]), Instant::now());
    let asking = format!("establishing CHILD_SA {}", connection_id(2));
    type Failures = &'static [(u8, Reason)];
    let table: [(&str, u64, Failures); 6] = [
        (
            "received AUTHENTICATION_FAILED",
            0,
            &[(1, Reason::AuthenticationFailed), (2, Reason::AuthenticationFailed)],
        ),
        (&asking, 0, &[]),
        ("received TS_UNACCEPTABLE", 0, &[(2, Reason::SelectorsRefused)]),
        ("retransmit 1 of request with message ID 2", 0, &[]),
        ("retransmit 2 of request with message ID 2", 1, &[]),
        ("retransmit 9 of request with message ID 2", 999, &[(1, Reason::DeadPeer), (2, Reason::DeadPeer)]),
    ];
    for name in [selection.running[&connection_id(1)].ike_name.clone(), connection_id(1).to_string()] {
        let mut exchanges = Exchanges::default();
        for (text, seconds, failures) in table {
            let (name, meaning) = (name.clone(), meaning(text));
            let line = LogLine { ike: Some(7), name, connection: None, text: text.into(), meaning };
            let mut reading = exchanges.read(&line, &selection, Some(start + Duration::from_secs(seconds)));
            reading.notices.retain(|notice| !matches!(notice, Notice::Logged(..)));
            let failed =
                |&(n, reason)| Notice::Failed(connection_id(n), Failure { reason, words: text.into() });
            assert_eq!(reading.notices, Vec::from_iter(failures.iter().map(failed)), "{text}");
            assert_eq!(reading.has_timed_out, seconds == 999);
        }
    }
}

#[test]
fn a_flood_of_failures_does_not_hide_a_dead_peer() {
    let (selection, start, mut exchanges) = (selection(&[settings(1)]), Instant::now(), Exchanges::default());
    let mut read = |ike, text: &str, seconds| {
        let line = LogLine {
            ike: Some(ike),
            name: connection_id(1).to_string(),
            connection: None,
            text: text.into(),
            meaning: meaning(text),
        };
        exchanges.read(&line, &selection, Some(start + Duration::from_secs(seconds))).has_timed_out
    };
    read(1, "retransmit 1 of request with message ID 2", 0);
    assert!(!(2..1000).any(|ike| read(ike, "tried 1 shared key", 1)));
    assert!(read(1, "retransmit 9 of request with message ID 2", 999));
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
