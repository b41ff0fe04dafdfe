//! How a peer is asked for pairs of subnets, some of which it refuses or ignores.

use super::*;
use crate::drivers::supervisor::{failures::Exchanges, warnings};

#[test]
fn subnets_are_offered_together_and_then_pair_by_pair() {
    let definition = |suffix: &str, remote: &str| {
        Definition::new(format!("{}{suffix}", connection_id(1)), nets("10.1.0.0/24"), nets(remote))
    };
    let (both, one, other) = ("10.8.0.0/24 10.9.0.0/24", "10.8.0.0/24", "10.9.0.0/24");
    let all = [definition("", both), definition("_0", one), definition("_1", other)];
    let table: [(&[Definition], &str, bool, &[&str]); 7] = [
        (&all, "", false, &[""]),
        (&all, "", true, &["_0"]),
        (&all, "10.8.0.0/25", false, &["_1"]),
        (&all, both, false, &[]),
        (&all[1..], "", false, &["_0"]),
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

/// One IKEv1 connection with four pairs, and a daemon that does as the test says.
struct Peer {
    selection: Selection,
    state: State,
    memory: Memory,
    exchanges: Exchanges,
    now: Instant,
}

impl Peer {
    fn new() -> Self {
        let subnets =
            Subnets::new(nets("10.1.0.0/24"), nets("10.9.0.0/24 10.9.1.0/24 10.9.2.0/24 10.9.3.0/24"));
        let mut settings = Settings { subnets: subnets.unwrap(), ..settings(1) };
        settings.ike.version = IkeVersion::V1;
        let definition = |(n, (local, peer))| {
            Definition::new(format!("{}_{n}", connection_id(1)), vec![local], vec![peer])
        };
        let state = State {
            definitions: settings.subnets.pairs().enumerate().map(definition).collect(),
            ikes: vec![Ike { id: 1, name: connection_id(1).to_string(), ..Ike::default() }],
            ..State::default()
        };
        let (memory, exchanges) = Default::default();
        Self { selection: selection(&[settings]), state, memory, exchanges, now: Instant::now() }
    }

    /// Returns the pair that a pass asks for.
    fn pass(&mut self, order: Option<Order>) -> Option<usize> {
        self.memory.note(&self.selection, &mut self.state, self.now);
        let orders = Vec::from_iter(order.map(|order| (connection_id(1), order)));
        let starts = self.memory.pairs.starts(&self.selection, &self.state, &orders, STARTER, self.now);
        assert!(starts.len() <= 1);
        let asked = starts.first()?.definition.name[37..].parse().ok();
        self.state.pending.insert(connection_id(1).to_string());
        asked
    }

    fn grant(&mut self, pair: usize) {
        let definition = self.state.definitions[pair].clone();
        self.state.children.push(Child { id: pair as u64, ike: 1, definition, ..Child::default() });
        self.state.pending.clear();
    }

    /// Returns the reasons of the failures that the line shows.
    fn log(&mut self, text: &str) -> Vec<Reason> {
        let line = charon_line(1, &connection_id(1).to_string(), text);
        let reading = self.exchanges.read(&line, &self.selection, &mut self.memory, VICI, self.now);
        assert!(!reading.has_timed_out);
        let reason =
            |notice| if let Notice::Failed(_, failure) = notice { Some(failure.reason) } else { None };
        reading.notices.into_iter().filter_map(reason).collect()
    }

    fn refuse(&mut self) {
        assert_eq!(self.log("received INVALID_ID_INFORMATION error notify"), [Reason::SelectorsRefused]);
        self.state.pending.clear();
    }

    fn ignore(&mut self) {
        assert_eq!(
            self.log("sending retransmit 3 of request message ID 7, seq 4"),
            [Reason::SelectorsRefused]
        );
        self.state.pending.clear();
    }

    /// Returns the seconds between the next requests, each of which gets this `answer`.
    fn gaps(&mut self, answer: fn(&mut Self)) -> [u64; 7] {
        [(); 7].map(|()| {
            let began = self.now;
            while self.pass(None).is_none() {
                self.now = self.memory.next_look(self.now).unwrap();
            }
            answer(self);
            (self.now - began).as_secs()
        })
    }

    fn warning(&self) -> String {
        warnings::all(&self.selection, &self.state, &self.memory, |_, _| true)[&connection_id(1)][0]
            .detail
            .clone()
    }
}

#[test]
fn a_bad_pair_holds_up_no_other_and_is_named_and_asked_for_rarely() {
    type Answer = fn(&mut Peer);
    let table: [(Answer, [u64; 7], &str); 2] = [
        (Peer::refuse, [2, 4, 8, 16, 32, 60, 60], "received INVALID_ID_INFORMATION error notify"),
        (
            Peer::ignore,
            [20, 80, 320, 900, 900, 900, 900],
            "the peer does not answer the quick mode for 10.1.0.0/24 to 10.9.0.0/24",
        ),
    ];
    for (answer, gaps, words) in table {
        let mut peer = Peer::new();
        assert_eq!([peer.pass(None), peer.pass(Some(FIRST)), peer.pass(None)], [None, Some(0), None]);
        answer(&mut peer);
        for pair in 1..4 {
            assert_eq!([peer.pass(None), peer.pass(None)], [Some(pair), None]);
            peer.grant(pair);
        }
        assert_eq!(peer.gaps(answer), gaps);
        assert_eq!(
            peer.warning(),
            format!("10.1.0.0/24 to 10.9.0.0/24 has no SA: selectors-refused ({words})")
        );

        peer.state.children.clear();
        assert_eq!(peer.pass(Some(AGAIN)), Some(1), "the bad pair is asked for last");
    }
}

#[test]
fn a_round_asks_for_each_pair_once_and_ends_with_the_ike_sa() {
    let mut peer = Peer::new();
    for pair in 0..4 {
        assert_eq!(peer.pass((pair == 0).then_some(FIRST)), Some(pair));
        peer.refuse();
    }
    peer.now += 999 * SECOND;
    assert_eq!([peer.pass(None), peer.pass(Some(AGAIN))], [None, Some(0)]);
    assert_eq!(peer.log("received AUTHENTICATION_FAILED error notify"), [Reason::AuthenticationFailed]);
    peer.state.pending.clear();
    assert_eq!((peer.pass(None), peer.memory.next_look(peer.now)), (None, None));
}

#[test]
fn an_ignored_quick_mode_is_left_behind_on_an_ike_sa_without_children() {
    let mut peer = Peer::new();
    peer.grant(0);
    assert_eq!(peer.pass(None), Some(1));
    peer.log("sending retransmit 3 of request message ID 7, seq 4");
    let steps = |peer: &mut Peer| {
        peer.now += SECOND;
        assert_eq!(peer.pass(None), None);
        let ended = Vec::from_iter(peer.memory.surplus(&peer.selection, &peer.state, peer.now));
        (ended, peer.memory.stalls.renewals(&peer.state, peer.now))
    };
    assert_eq!([steps(&mut peer), steps(&mut peer)], [(vec![], vec![1]), (vec![], vec![])]);
    peer.state.ikes.push(Ike { id: 2, is_half_open: true, ..peer.state.ikes[0].clone() });
    peer.state.children[0].ike = 2;
    assert_eq!(steps(&mut peer), (vec![], vec![]), "the peer still has the children on the old IKE SA");
    peer.state.ikes[1].is_half_open = false;
    assert_eq!(steps(&mut peer), (vec![IkeSa(1)], vec![]));
}

#[test]
fn a_child_that_was_rekeyed_and_lost_its_successor_counts_and_gets_another() {
    let mut peer = Peer::new();
    (0..4).for_each(|pair| peer.grant(pair));
    peer.state.children[2].phase = Phase::Replaced;
    let up = peer.state.established(connection_id(1), |_| true).unwrap();
    assert_eq!((up.sa_count, peer.pass(None)), (4, Some(2)));
    peer.state.children.push(Child { id: 9, phase: Phase::Installed, ..peer.state.children[2].clone() });
    peer.state.children.iter_mut().for_each(|child| child.bytes_in = 1);
    let up = peer.state.established(connection_id(1), |_| true).unwrap();
    assert_eq!((up.sa_count, up.bytes_in), (4, 5));
}

#[test]
fn a_pair_that_is_covered_only_in_part_is_narrowed() {
    let subnets = Subnets::new(nets("10.1.0.0/24"), nets("10.8.0.0/24 10.9.0.0/24")).unwrap();
    let table: [(&[&str], bool, &str); 7] = [
        (&["10.8.0.0/24 10.9.0.0/24"], false, ""),
        (&["10.8.0.0/24"], false, ""),
        (&["10.0.0.0/8"], false, ""),
        (&["10.8.0.0/25", "10.8.0.128/25"], false, ""),
        (&["10.8.0.0/25 10.9.0.0/24"], false, "takes only 10.1.0.0/24 to 10.8.0.0/25"),
        (&["10.8.0.0/25", "10.9.0.9/32"], false, "10.8.0.0/25 (and 1 more like it)"),
        (&["10.8.0.0/24"], true, "10.8.0.0/24, and only for some protocols or ports"),
    ];
    for (granted, is_restricted, ending) in table {
        let child = |remote: &&str| Child {
            definition: Definition::new(connection_id(1).to_string(), nets("10.1.0.0/24"), nets(remote)),
            is_restricted,
            ..Child::default()
        };
        let state = State { children: granted.iter().map(child).collect(), ..State::default() };
        let detail = warnings::narrowed(&subnets, &state, connection_id(1)).map(|warning| warning.detail);
        assert_eq!(detail.is_none(), ending.is_empty(), "{granted:?}");
        assert!(detail.unwrap_or_default().ends_with(ending), "{granted:?}");
    }
}
