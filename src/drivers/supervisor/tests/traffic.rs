//! What the SAs' counters and ages lead to.

use super::*;
use crate::{
    config::{DataPath, Exceptions, Workarounds},
    drivers::supervisor::select::{limit_data_path, set_workarounds},
};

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
fn a_peer_that_makes_its_duplicate_again_may_keep_it() {
    let (Pass { selection, .. }, mut state) = established(&[settings(1)], VICI);
    let (mut memory, now) = (Memory::default(), Instant::now());
    let mut ended_after_adding = |id| {
        state.children.push(Child { id, age: Some(100 - id), ..state.children[0].clone() });
        let ended = memory.surplus(&selection, &state, now);
        assert_eq!(memory.surplus(&selection, &state, now), [].into(), "nothing else goes meanwhile");
        state.children.retain(|child| !ended.contains(&ChildSa(child.id)));
        ended.len()
    };
    assert_eq!([20, 30, 40].map(&mut ended_after_adding), [1, 0, 1]);
}

#[test]
fn the_sas_of_single_cpus_are_no_duplicates() {
    let (Pass { selection, .. }, mut state) = established(&[settings(1)], VICI);
    let for_one_cpu = |id| Child { id, age: Some(50), is_for_one_cpu: true, ..state.children[0].clone() };
    let further = [20, 30].map(for_one_cpu);
    state.children.extend(further);
    assert_eq!(Memory::default().surplus(&selection, &state, Instant::now()), [].into());
    assert!(!Memory::default().needs_pass(&state));
}

#[test]
fn the_data_path_uses_only_what_the_protocols_and_the_kernel_have() {
    let all = DataPath { extended_sequence_numbers: true, hardware_offload: true, per_cpu_sas: true };
    let none = DataPath { extended_sequence_numbers: false, hardware_offload: false, per_cpu_sas: false };
    let table = [
        (IkeVersion::V2, Protocol::Esp, false, all),
        (IkeVersion::V2, Protocol::Ah, false, DataPath { hardware_offload: false, ..all }),
        (IkeVersion::V1, Protocol::Esp, false, DataPath { hardware_offload: true, ..none }),
        (IkeVersion::V2, Protocol::Esp, true, none),
    ];
    for (version, protocol, is_esp_in_user_space, expected) in table {
        let mut settings = settings(1);
        (settings.ike.version, settings.ipsec.protocol) = (version, protocol);
        let mut selection = selection(&[settings]);
        let chassis = Workarounds { data_path: all, ..Workarounds::default() };
        set_workarounds(&mut selection, chassis, &Exceptions::default());
        limit_data_path(&mut selection, is_esp_in_user_space);
        assert_eq!(
            selection.running[&connection_id(1)].workarounds.data_path,
            expected,
            "{version} {protocol}"
        );
    }
}

/// Lists the SAs whenever the watcher would, for two hours. Returns the seconds at which they were renewed, and
/// whether a warning stands at the end.
fn renewals(traffic: impl Fn(u64) -> (u64, u64)) -> (Vec<u64>, bool) {
    let (Pass { selection, .. }, mut state) = established(&[settings(1)], VICI);
    let (mut memory, start, mut renewals) = (Memory::default(), Instant::now(), Vec::new());
    let mut timer = None;
    for second in 1..7200 {
        let (now, (received, sent)) = (start + Duration::from_secs(second), traffic(second));
        state.children[0].bytes_in += received;
        state.children[0].bytes_out += sent;
        if second % 15 != 0 && timer.is_none_or(|at| now < at) {
            continue;
        }
        memory.note(&selection, &mut state, now);
        if !memory.counters.renewals(&state, now).is_empty() {
            renewals.push(second);
            state.children[0] = Child { id: second, bytes_in: 0, bytes_out: 0, ..state.children[0].clone() };
        }
        timer = memory.next_look(now);
    }
    (renewals, memory.counters.one_way(connection_id(1)).count() == 1)
}

#[test]
fn an_sa_is_renewed_only_while_traffic_goes_unanswered() {
    assert_eq!(renewals(|_| (0, 0)), (vec![], false));
    assert_eq!(renewals(|_| (1, 0)), (vec![], false));
    assert_eq!(renewals(|second| (u64::from(second % 4 == 0), 1)), (vec![], false));
    assert_eq!(renewals(|second| (0, u64::from(second % 600 == 0))), (vec![], false));
    assert_eq!(renewals(|second| (u64::from(!(91..=110).contains(&second)), 1)), (vec![110], false));
    assert_eq!(renewals(|_| (0, 1)), (vec![20, 40, 80, 160, 320, 640, 1280, 2560, 5120], true));
}

#[test]
fn a_rekey_without_pfs_is_outside_the_policy_but_a_first_child_is_not() {
    let (Pass { selection, .. }, mut state) = established(&[settings(1)], STARTER);
    let mut memory = Memory::default();
    let had_own_exchange = [10, 10, 11].map(|id| {
        state.children[0].id = id;
        memory.note(&selection, &mut state, Instant::now());
        state.children[0].had_own_exchange
    });
    assert_eq!(had_own_exchange, [false, false, true]);
}

#[test]
fn an_ike_sa_that_gets_no_answer_ends_only_when_its_successor_has_every_child() {
    let (Pass { selection, .. }, mut state) = established(&[settings(1), sibling()], VICI);
    let (mut memory, now) = (Memory::default(), Instant::now());
    assert_eq!([memory.successors.needed(1, now), memory.successors.needed(1, now)], [true, false]);
    let successors = &mut memory.successors;
    let steps = [
        successors.begin(&state, now),
        successors.prepare(&state),
        successors.begin(&state, now),
        successors.begin(&state, now),
    ];
    assert_eq!(steps.map(|children| children.len()), [0, 2, 2, 0]);

    state.ikes.push(Ike { id: 2, age: Some(0), ..state.ikes[0].clone() });
    let ended = [0, 1].map(|old| {
        state.children.push(Child {
            id: 30 + old as u64,
            ike: 2,
            age: Some(0),
            ..state.children[old].clone()
        });
        let surplus = memory.surplus(&selection, &state, Instant::now());
        Vec::from_iter(sa_plan::endings(&selection, &state, &[], &surplus, VICI).sas)
    });
    assert_eq!(ended, [vec![], vec![IkeSa(1)]]);
}

#[test]
fn a_successor_that_stays_half_open_gives_way_to_another() {
    for abilities in [VICI, STARTER] {
        let (Pass { selection, .. }, mut state) = established(&[settings(1), sibling()], abilities);
        let (mut memory, start) = (Memory::default(), Instant::now());
        // Returns what a pass ends and how many children it asks for, after a retransmission on the old IKE SA.
        let mut after_retransmit = |state: &State, second: u32| {
            let now = start + second * SECOND;
            memory.successors.needed(1, now);
            memory.successors.prepare(state);
            let surplus = memory.surplus(&selection, state, now);
            let ended = Vec::from_iter(sa_plan::endings(&selection, state, &[], &surplus, abilities).sas);
            (ended, memory.successors.begin(state, now).len())
        };
        assert_eq!(after_retransmit(&state, 0), (vec![], 2));

        let name = match abilities.names_have_digests {
            true => state.ikes[0].name.clone(),
            false => connection_id(2).to_string(),
        };
        state.ikes.push(Ike { id: 2, name: name.clone(), is_half_open: true, ..Ike::default() });
        state.ikes.push(Ike { id: 3, name, is_half_open: true, is_responder: true, ..Ike::default() });
        assert_eq!(after_retransmit(&state, 5), (vec![], 0));
        assert_eq!(after_retransmit(&state, 10), (vec![IkeSa(2)], 0));
        state.ikes.remove(1);
        assert_eq!(after_retransmit(&state, 11), (vec![], 2));

        // This time the peer refuses one child, which alone is asked for again.
        state.ikes.push(Ike { id: 4, age: Some(0), ..state.ikes[0].clone() });
        state.children.push(Child { id: 30, ike: 4, age: Some(0), ..state.children[0].clone() });
        assert_eq!([15, 20].map(|second| after_retransmit(&state, second)), [(vec![], 0), (vec![], 1)]);
    }
}
