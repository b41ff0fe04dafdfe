//! Whose failure a line of the log shows.

use super::*;
use crate::drivers::supervisor::failures::Exchanges;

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
            let line = charon_line(7, &name, text);
            let mut reading = exchanges.read(
                &line,
                &selection,
                &mut Memory::default(),
                VICI,
                start + Duration::from_secs(seconds),
            );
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
        let line = charon_line(ike, &connection_id(1).to_string(), text);
        exchanges
            .read(&line, &selection, &mut Memory::default(), VICI, start + Duration::from_secs(seconds))
            .has_timed_out
    };
    read(1, "retransmit 1 of request with message ID 2", 0);
    assert!(!(2..1000).any(|ike| read(ike, "tried 1 shared key", 1)));
    assert!(read(1, "retransmit 9 of request with message ID 2", 999));
}

#[test]
fn an_ike_sa_that_has_outlived_its_name_still_concerns_its_children() {
    let (Pass { selection, .. }, mut state) = established(&[settings(1)], STARTER);
    state.ikes[0].name = connection_id(9).to_string();
    let (mut memory, text) = (Memory::default(), "giving up after 5 retransmits");
    memory.note(&selection, &mut state, Instant::now());
    let line = charon_line(1, &state.ikes[0].name, text);
    let reading = Exchanges::default().read(&line, &selection, &mut memory, STARTER, Instant::now());
    let failure = Failure { reason: Reason::DeadPeer, words: text.into() };
    assert_eq!(reading.notices.last(), Some(&Notice::Failed(connection_id(1), failure)));
}

#[test]
fn an_unanswered_quick_mode_is_a_dead_peer_only_after_the_children_had_their_chance_to_move() {
    let mut settings =
        Settings { dpd: Dpd { action: DpdAction::Hold, interval: 1, timeout: 3 }, ..settings(1) };
    settings.ike.version = IkeVersion::V1;
    let (selection, start) = (selection(&[settings]), Instant::now());
    let (mut exchanges, mut memory) = (Exchanges::default(), Memory::default());
    let timeouts = [(1, 1), (2, 3), (3, 6), (4, 11)].map(|(count, seconds)| {
        let text = format!("sending retransmit {count} of request message ID 7, seq 4");
        let line = charon_line(1, &connection_id(1).to_string(), &text);
        exchanges.read(&line, &selection, &mut memory, VICI, start + seconds * SECOND).has_timed_out
    });
    assert_eq!(timeouts, [false, false, false, true]);
}
