//! The settings that can be put to a daemon in two ways.

use std::sync::Arc;

use super::*;
use crate::drivers::{
    selection::Spelling,
    supervisor::choices::{self, Choices, Switches},
};

fn probing_every(interval: u32, settings: Settings) -> Settings {
    Settings { dpd: Dpd { interval, ..settings.dpd }, ..settings }
}

#[test]
fn connections_that_differ_only_in_timers_share_an_ike_sa_and_keep_their_children() {
    let all = [settings(1), probing_every(5, sibling()), probing_every(2, settings(3))];
    let share = |state: &State, stored: &Choices| {
        let mut selection = selection(&all);
        let chosen = choices::share_timers(&mut selection, state, stored);
        assert_eq!(selection.by_peer().len(), 2);
        assert_eq!(ends(&selection, state, &[], VICI), []);
        (Vec::from_iter(selection.running.values().map(|running| running.timers.dpd.interval)), chosen)
    };
    assert_eq!(share(&State::default(), &Choices::new()).0, [5, 5, 2]);

    let (intervals, chosen) = share(&all_up(&selection(&all[..1]), VICI), &Choices::new());
    assert_eq!(intervals, [30, 30, 2], "the IKE SA that is up keeps its timers");
    // Release 0.1.0 gave each of them an IKE SA.
    assert_eq!(share(&all_up(&selection(&all), VICI), &chosen).0, [30, 30, 2]);
    assert_eq!(share(&State::default(), &chosen).0, [5, 5, 2]);
}

type Check = fn(&Tunnel) -> Result<(), Invalid>;

fn select_with_peer_id(sent: &str, check: Check) -> Selection {
    let settings = Settings { peer_id: Identity::from_server(sent).unwrap(), ..settings(1) };
    let mut router = router(1);
    let labels = &mut router.connections.get_mut(&connection_id(1)).unwrap().labels;
    labels.extra = Arc::new([("peer_id".into(), sent.into())].into());
    select(&wanted(&[settings]), &router, &Record::fresh(), &BTreeSet::new(), VICI, check)
}

/// Returns the selection after each attempt, the one before having failed for its reason.
fn after_failures<const N: usize>(fresh: &Selection, reasons: [Reason; N]) -> [Selection; N] {
    let (mut selection, mut stored) = (fresh.clone(), Choices::new());
    choices::apply(&mut selection, &stored, &Switches::new(), VICI);
    reasons.map(|reason| {
        let (state, mut failures) = (State::default(), [(connection_id(1), reason)].into());
        assert!(choices::switches(&selection, &state, &mut failures, &[]).is_empty());
        let switches = choices::switches(&selection, &state, &mut failures, &[(connection_id(1), AGAIN)]);
        selection = fresh.clone();
        stored = choices::apply(&mut selection, &stored, &switches, VICI);
        selection.clone()
    })
}

#[test]
fn each_failure_to_authenticate_brings_the_other_spelling() {
    use Spelling::{AsSent, Typed};
    let reasons = [Reason::AuthenticationFailed, Reason::NoEspProposal, Reason::AuthenticationFailed];
    let table: [(&str, Check, _); 4] = [
        ("@ops@example.org", Vici::check, [AsSent, AsSent, Typed]),
        ("@branch.example.org", Vici::check, [Typed; 3]),
        ("@#0a0b", Vici::check, [AsSent, AsSent, Typed]),
        ("@#0a0b", Pluto::check, [AsSent; 3]),
    ];
    for (sent, check, expected) in table {
        let selections = after_failures(&select_with_peer_id(sent, check), reasons);
        assert_eq!(selections.map(|each| each.running[&connection_id(1)].spelling), expected, "{sent}");
    }
}

#[test]
fn the_halves_of_the_default_route_are_offered_whole_and_apart_by_turns() {
    let subnets = Subnets::new(nets("10.1.0.0/24"), nets("0.0.0.0/1 128.0.0.0/1")).unwrap();
    let fresh = selection(&[Settings { subnets, ..settings(1) }]);
    let selections =
        after_failures(&fresh, [Reason::NoResponse, Reason::SelectorsRefused, Reason::SelectorsRefused]);
    let offered =
        selections.map(|each| each.running[&connection_id(1)].tunnel.settings.subnets.peer().to_vec());
    assert_eq!(offered, ["0.0.0.0/0", "0.0.0.0/1 128.0.0.0/1", "0.0.0.0/0"].map(nets));
}
