//! Which of two connections for the same subnets sends.

use super::{super::select::set_ranks, *};

fn rival(peer_subnets: &str) -> Settings {
    Settings { subnets: Subnets::new(nets("10.1.0.0/24"), nets(peer_subnets)).unwrap(), ..settings(2) }
}

fn numbers(standbys: Standbys) -> Vec<(u64, u64)> {
    standbys.into_iter().map(|(standby, sender)| (number(standby), number(sender))).collect()
}

/// Both connections are up, and the second one's SA is the newer.
struct Twins {
    selection: Selection,
    state: State,
    memory: Memory,
    now: Instant,
}

impl Twins {
    fn new(names: [&str; 2], second: Settings) -> Self {
        let mut selection = selection(&[settings(1), second.clone()]);
        set_ranks(&mut selection, &job(&[(names[0], settings(1)), (names[1], second)]));
        let mut state = all_up(&selection, VICI);
        state.children[1].age = Some(50);
        Self { selection, state, memory: Memory::default(), now: Instant::now() }
    }

    /// Lists the SAs now and two seconds later. Returns the connections that are renewed, and the standbys.
    fn look(&mut self) -> (Vec<u64>, Vec<(u64, u64)>) {
        let mut renewed = Vec::new();
        for _ in 0..2 {
            self.memory.note(&self.selection, &mut self.state, self.now);
            let children = self.memory.redundancy.renewals(&self.state, self.now);
            renewed.extend(children.iter().filter_map(|child| child.definition.owner).map(number));
            self.now += 2 * SECOND;
        }
        (renewed, numbers(self.memory.redundancy.standbys(&self.state)))
    }

    fn rekey(&mut self, connection: usize) {
        let child = &mut self.state.children[connection - 1];
        *child = Child { id: child.id + 1, age: Some(0), bytes_out: 0, ..child.clone() };
    }
}

#[test]
fn the_preferred_connection_is_renewed_if_the_other_is_newer() {
    let table = [
        (["", ""], "10.128.1.0/24", vec![1], vec![(1, 2)]),
        (["b", "a"], "10.128.1.0/24", vec![], vec![(1, 2)]),
        (["", ""], "10.128.1.0/24 10.9.0.0/24", vec![1], vec![(1, 2)]),
        (["", ""], "10.128.0.0/16", vec![], vec![]),
    ];
    for (names, subnets, renewed, standbys) in table {
        assert_eq!(Twins::new(names, rival(subnets)).look(), (renewed, standbys), "{names:?} {subnets}");
    }
}

#[test]
fn a_connection_with_a_pair_of_its_own_is_no_standby() {
    for (subnets, standbys) in [("10.128.1.0/24", vec![(2, 1)]), ("10.128.1.0/24 10.9.0.0/24", vec![])] {
        let mut twins = Twins::new(["", ""], rival(subnets));
        twins.look();
        twins.rekey(1);
        assert_eq!(twins.look(), (vec![], standbys));
    }
}

#[test]
fn a_peer_that_refuses_the_renewal_is_asked_ever_more_rarely() {
    let mut twins = Twins::new(["", ""], rival("10.128.1.0/24"));
    assert_eq!((0..900).flat_map(|_| twins.look().0).count(), 11);
}

#[test]
fn a_silent_peer_gives_way_until_it_is_silent_no_more() {
    let mut twins = Twins::new(["b", "a"], rival("10.128.1.0/24"));
    twins.look();
    assert!(twins.memory.redundancy.peer_is_silent(connection_id(2), twins.now));
    assert_eq!(twins.look().0, [1]);
    twins.rekey(1);
    assert_eq!(twins.look(), (vec![], vec![(2, 1)]));
    twins.now += 15 * SECOND;
    assert_eq!(twins.look().0, [2]);
}

#[test]
fn the_counters_overrule_the_ages() {
    let mut twins = Twins::new(["b", "a"], rival("10.128.1.0/24"));
    twins.look();
    twins.state.children[0].bytes_out += 84;
    assert_eq!(twins.look(), (vec![2], vec![(2, 1)]));
}

#[test]
fn an_answer_through_the_other_connection_is_an_answer() {
    for (subnets, renewals) in [("10.128.1.0/24", 0), ("10.9.0.0/24", 1)] {
        let Twins { selection, mut state, mut memory, now } = Twins::new(["", ""], rival(subnets));
        for at in [now, now + 15 * SECOND] {
            state.children[0].bytes_out += 84;
            state.children[1].bytes_in += 84;
            memory.note(&selection, &mut state, at);
        }
        assert_eq!(memory.counters.renewals(&state, now + 15 * SECOND).len(), renewals);
    }
}

#[test]
fn where_one_sa_fits_the_turn_passes_on_each_failure_and_stays_with_what_is_up() {
    let both = [settings(1), rival("10.128.1.0/24")];
    let (job, now) = (job(&both.clone().map(|each| ("", each))), Instant::now());
    let (mut memory, mut state) = (Memory::default(), State::default());
    let mut waiting_after = |failed: Option<(u8, u32)>, state: &State| {
        failed.inspect(|&(n, second)| memory.turns.failed(connection_id(n), now + second * SECOND));
        numbers(memory.turns.waiting(&job, state, &BTreeMap::new()))
    };
    let turns = [None, Some((1, 1)), Some((2, 2))].map(|failed| waiting_after(failed, &state));
    assert_eq!(turns, [[(2, 1)], [(1, 2)], [(2, 1)]]);
    state.children = all_up(&selection(&both), PLUTO).children.split_off(1);
    assert_eq!(waiting_after(Some((2, 3)), &state), [(1, 2)]);
}
