//! What becomes of the SAs that an earlier daemon has left.

use super::{
    super::inheritance::{Inheritance, digests},
    *,
};
use crate::namespace::{InheritedSa, SaId, SettingsDigests};

/// The SA of `settings(1)`, which has just been inherited.
struct Case {
    sa: InheritedSa,
    noted: SettingsDigests,
    job: Job,
    state: State,
    inheritance: Inheritance,
    now: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Carries,
    /// It stays, but its connection no longer counts as up.
    Unheard,
    Receives,
    Ends,
}

impl Case {
    fn new() -> Self {
        let (job, Tunnel { local, peer, .. }) = (job(&[("", settings(1))]), tunnel(settings(1)));
        let pairs: Vec<_> = settings(1).subnets.pairs().collect();
        let sa = InheritedSa {
            id: SaId { peer, spi: 7 },
            local,
            sending: pairs.clone(),
            pairs,
            age: Some(100 * SECOND),
            algorithms: "cbc(aes)".into(),
            nat_traversal: false,
            bytes_in: 0,
            bytes_out: 0,
        };
        let noted = digests(&job, &selection(&[settings(1)]));
        let noted = noted.into_iter().map(|(key, digest)| (key, digest.unwrap())).collect();
        Self {
            sa,
            noted,
            job,
            state: State::default(),
            inheritance: Inheritance::default(),
            now: Instant::now(),
        }
    }

    fn after(&mut self, seconds: u32) -> Fate {
        self.now += seconds * SECOND;
        self.sa.age = self.sa.age.map(|age| age + seconds * SECOND);
        let done =
            self.inheritance.settle(vec![self.sa.clone()], &self.noted, &self.job, &self.state, self.now);
        self.sa.sending.retain(|&pair| !done.replaced.contains(&(self.sa.id, pair)));
        match (
            done.ended.is_empty(),
            self.sa.sending.is_empty(),
            self.inheritance.dependents(&self.job).is_empty(),
        ) {
            (false, ..) => Fate::Ends,
            (_, true, _) => Fate::Receives,
            (_, _, true) => Fate::Unheard,
            _ => Fate::Carries,
        }
    }
}

#[test]
fn an_sa_stays_only_if_the_present_settings_would_make_it() {
    let other_subnets = Settings { subnets: settings(2).subnets, ..settings(1) };
    let other_peer = Settings { peer: settings(2).peer, ..settings(1) };
    let table = [
        (Some(settings(1)), Fate::Carries, Fate::Carries),
        (
            Some(Settings { mtu: 1200, initiator: Initiator::ResponseOnly, ..settings(1) }),
            Fate::Carries,
            Fate::Carries,
        ),
        (Some(with_key("new", settings(1))), Fate::Ends, Fate::Carries),
        (Some(other_subnets), Fate::Ends, Fate::Ends),
        (Some(other_peer), Fate::Ends, Fate::Ends),
        (None, Fate::Ends, Fate::Ends),
    ];
    for (row, (now_wanted, with_notes, without)) in table.into_iter().enumerate() {
        let job = job(&Vec::from_iter(now_wanted.map(|settings| ("", settings))));
        assert_eq!(Case { job: job.clone(), ..Case::new() }.after(0), with_notes, "row {row}");
        assert_eq!(Case { job, noted: [].into(), ..Case::new() }.after(0), without, "row {row}");
    }
}

#[test]
fn a_failure_to_authenticate_ends_only_an_sa_whose_key_is_unknown() {
    for (mut case, fate) in
        [(Case::new(), Fate::Carries), (Case { noted: [].into(), ..Case::new() }, Fate::Ends)]
    {
        case.after(0);
        case.inheritance.failed_to_authenticate(connection_id(1));
        assert_eq!(case.after(1), fate);
    }
}

#[test]
fn a_connection_whose_peer_is_still_being_looked_up_keeps_its_sa() {
    let mut case = Case::new();
    case.job.wanted.insert(connection_id(1), Wanted::Keep);
    assert_eq!(case.after(0), Fate::Carries);
}

#[test]
fn a_reset_and_the_lifetime_end_it() {
    let mut case = Case::new();
    assert_eq!([case.after(0), case.after(3499), case.after(1)], [Fate::Carries, Fate::Unheard, Fate::Ends]);
    let mut case = Case::new();
    case.job.orders.push((connection_id(1), Order::Close));
    assert_eq!(case.after(0), Fate::Ends);
}

#[test]
fn it_counts_as_up_while_the_peer_is_heard_within_the_dpd_timeout() {
    let mut case = Case::new();
    assert_eq!(
        [case.after(0), case.after(119), case.after(1)],
        [Fate::Carries, Fate::Carries, Fate::Unheard]
    );
    case.sa.bytes_in += 84;
    assert_eq!(case.after(15), Fate::Carries);
}

#[test]
fn it_sends_until_the_peer_has_the_successor_and_receives_until_the_peer_uses_that() {
    for (is_v1, is_responder, at_first) in
        [(false, false, Fate::Receives), (true, false, Fate::Carries), (false, true, Fate::Carries)]
    {
        let mut case = Case { state: all_up(&selection(&[settings(1)]), VICI), ..Case::new() };
        (case.state.children[0].is_v1, case.state.ikes[0].is_responder) = (is_v1, is_responder);
        assert_eq!(
            [case.after(0), case.after(1), case.after(60)],
            [at_first, Fate::Receives, Fate::Receives]
        );
        case.state.children[0].bytes_in += 84;
        case.sa.bytes_in += 84;
        assert_eq!([case.after(1), case.after(2)], [Fate::Receives, Fate::Ends]);
    }
}

#[test]
fn a_retry_ends_nothing_until_the_inherited_sa_falls_silent() {
    let mut case = Case::new();
    let orders = [(connection_id(1), AGAIN), (connection_id(1), Order::Close), (connection_id(2), AGAIN)];
    assert_eq!(case.after(0), Fate::Carries);
    assert_eq!(case.inheritance.destructive(&orders), orders[1..]);
    assert_eq!(case.after(settings(1).dpd.timeout), Fate::Unheard);
    assert_eq!(case.inheritance.destructive(&orders), orders);
}
