//! What the lines of pluto's log mean. No I/O.

use std::{collections::BTreeSet, net::IpAddr};

use super::{remarks, status::named};
use crate::{
    drivers::{
        events::{Event, IGNORED_AFTER, LogLine, MAX_FOLLOWED, Meaning, starts_with_any},
        templates::LogReader,
    },
    model::{Reason, owner},
};

/// These are the starts of lines. Peers choose what follows, so matching anywhere would let them choose the reason.
const FAILURES: &[(Reason, &[&str])] = &[
    (
        Reason::AuthenticationFailed,
        &[
            "IKE SA authentication request rejected by peer",
            "authentication failed",
            "probable authentication failure",
            "Can't authenticate",
            "received Hash Payload does not match",
            "Peer ID '",
        ],
    ),
    (Reason::NoIkeProposal, &["no acceptable Oakley Transform"]),
    (Reason::NoEspProposal, &["no acceptable Proposal in IPsec SA"]),
    (
        Reason::SelectorsRefused,
        &[
            "No IKEv2 connection found with compatible Traffic Selectors",
            "cannot respond to IPsec SA request",
        ],
    ),
    (Reason::DeadPeer, &["DPD action", "liveness action"]),
    (Reason::LocalFailure, &["netlink response for Add SA", "kernel: xfrm XFRM_MSG_UPDSA"]),
];
/// These lines are made of pluto's words alone, among them a notification's name.
const NOTIFICATIONS: &[&str] = &[
    "dropping unexpected IKE_SA_INIT message containing ",
    "ignoring IKE_SA_INIT response containing ",
    "IKE_AUTH response rejected Child SA with ",
    "CREATE_CHILD_SA failed with error notification ",
    "ignoring informational payload ",
    "ignoring secured informational payload ",
    "ignoring unsecured informational payload ",
    "responding to ",
];
const CHATTER: &[&str] = &["  ", "IKE SA proposals", "Child SA proposals", "WARNING: ", "warning: "];
const BEGINNINGS: &[&str] = &["initiating IKEv", "responding to Main Mode", "responding to Aggressive Mode"];
const IKE_ESTABLISHED: &[&str] = &[
    "IKE SA established",
    "ISAKMP SA established",
    "initiator established IKE",
    "responder established IKE",
];

#[derive(Default)]
pub struct Reader {
    /// The serial numbers of IKE SAs that have not authenticated.
    half_open: BTreeSet<u64>,
}

impl LogReader for Reader {
    fn read(&mut self, line: &str) -> Vec<Event> {
        let line = without_time(line);
        let line = line.strip_prefix("ERROR: ").unwrap_or(line);
        if let Some((peer, text)) = line.strip_prefix("packet from ").and_then(|rest| rest.split_once(": ")) {
            let peer = peer
                .rsplit_once(':')
                .and_then(|(host, _)| host.trim_matches(['[', ']']).parse::<IpAddr>().ok());
            let meaning = peer.map_or(Meaning::Other, Meaning::InitiatedBy);
            let remark = peer.and_then(|peer| remarks::of_packet(text, peer));
            let line = LogLine {
                ike: None,
                name: String::new(),
                connection: None,
                text: text.into(),
                meaning,
                remark,
            };
            return vec![Event::Logged(line)];
        }
        let Some((name, (instance, text))) =
            named(line).and_then(|(name, rest)| Some((name, rest.split_once(": ")?)))
        else {
            return Vec::new();
        };
        let Some(id) = owner(name).filter(|_| !starts_with_any(text, CHATTER)) else { return Vec::new() };
        let serial = instance.rsplit_once('#').and_then(|(_, serial)| serial.parse().ok()).unwrap_or(0);
        if starts_with_any(text, BEGINNINGS) {
            self.half_open.insert(serial);
            if self.half_open.len() > MAX_FOLLOWED {
                self.half_open.pop_first();
            }
        } else if starts_with_any(text, IKE_ESTABLISHED) {
            self.half_open.remove(&serial);
        }

        let meaning =
            failure(text, self.half_open.contains(&serial)).map_or_else(|| progress(text), Meaning::Failed);
        let remark = remarks::remark(text, serial);
        let line = LogLine {
            ike: None,
            name: name.into(),
            connection: Some(id),
            text: text.into(),
            meaning,
            remark,
        };
        let mut events = vec![Event::Logged(line)];
        let concerns_child = ["established Child SA", "IPsec SA established", "traffic information"];
        if concerns_child.iter().any(|words| text.contains(words)) {
            events.push(Event::SasChanged);
        }
        events
    }
}

/// The time is like `Dec 25 13:57:22.123456: `.
fn without_time(line: &str) -> &str {
    let is_time =
        |head: &str| head.len() <= 22 && head.matches(':').count() == 2 && !head.starts_with(['"', 'p']);
    line.split_once(": ").filter(|(head, _)| is_time(head)).map_or(line, |(_, rest)| rest)
}

/// pluto waits half a second for the first answer, and twice as long each time.
fn progress(text: &str) -> Meaning {
    match text.split_once(": retransmission; will wait 4 ") {
        Some(("STATE_QUICK_I1" | "QUICK_I1", _)) => Meaning::Retransmit(IGNORED_AFTER),
        _ => Meaning::Other,
    }
}

fn failure(text: &str, is_half_open: bool) -> Option<Reason> {
    if let Some((reason, _)) = FAILURES.iter().find(|(_, failures)| starts_with_any(text, failures)) {
        return Some(*reason);
    }
    if starts_with_any(text, NOTIFICATIONS) {
        let has = |word| text.contains(word);
        return if has("NO_PROPOSAL_CHOSEN") {
            Some(if is_half_open || has("IKE_SA_INIT") {
                Reason::NoIkeProposal
            } else {
                Reason::NoEspProposal
            })
        } else if has("AUTHENTICATION_FAILED") || (is_half_open && has("INVALID_ID_INFORMATION")) {
            Some(Reason::AuthenticationFailed)
        } else {
            (has("TS_UNACCEPTABLE") || has("INVALID_ID_INFORMATION")).then_some(Reason::SelectorsRefused)
        };
    }
    // With IKEv1, a wrong key shows only as messages that make no sense once decrypted.
    if is_half_open && text == "malformed payload in packet" {
        return Some(Reason::AuthenticationFailed);
    }
    let (state, event) = text.split_once(": ").filter(|(state, _)| !state.contains(' '))?;
    let has_timed_out = event.contains(" second timeout exceeded after ");
    if state.ends_with("ESTABLISHED_IKE_SA") {
        return has_timed_out.then_some(Reason::DeadPeer);
    }
    // A peer may ignore a main mode that it cannot decrypt, and pluto itself then suspects the key.
    if state.ends_with("MAIN_I3") && event.starts_with("retransmission; will wait 4 ") {
        return Some(Reason::AuthenticationFailed);
    }
    let is_first =
        ["PARENT_I1", "IKE_SA_INIT_I", "MAIN_I1", "AGGR_I1"].iter().any(|first| state.ends_with(first));
    (is_first && (has_timed_out || event.starts_with("retransmission; will wait 4 ")))
        .then_some(Reason::NoResponse)
}

#[cfg(test)]
mod tests {
    use super::{Reason::*, *};
    use crate::model::examples::connection_id as id;

    fn events(log: &str) -> Vec<Event> {
        let mut reader = Reader::default();
        log.lines().flat_map(|line| reader.read(line)).collect()
    }

    fn shows(events: &[Event], n: u8, meaning: Meaning) -> bool {
        let is_it = |line: &LogLine| line.connection == Some(id(n)) && line.meaning == meaning;
        events.iter().any(|event| matches!(event, Event::Logged(line) if is_it(line)))
    }

    /// The peer was killed at the end of each recording.
    #[test]
    fn both_versions_give_each_reason() {
        for log in [
            include_str!("../../../tests/recordings/libreswan-4.10/log.txt"),
            include_str!("../../../tests/recordings/libreswan-5.2/log.txt"),
        ] {
            let events = events(log);
            let table = [
                ([1, 12], DeadPeer),
                ([4, 13], AuthenticationFailed),
                ([5, 14], NoIkeProposal),
                ([6, 15], NoEspProposal),
                ([7, 16], SelectorsRefused),
                ([8, 17], NoResponse),
                ([9, 18], AuthenticationFailed),
            ];
            for (numbers, expected) in table {
                for n in numbers {
                    let has = |reason| shows(&events, n, Meaning::Failed(reason));
                    let is_news =
                        |reason: &Reason| *reason == expected || ![NoResponse, DeadPeer].contains(reason);
                    let found: Vec<_> =
                        Reason::ALL.iter().copied().filter(is_news).filter(|&r| has(r)).collect();
                    assert_eq!(found, [expected], "connection {n}");
                }
            }
            assert!(events.contains(&Event::SasChanged));
        }
    }

    #[test]
    fn silence_at_the_first_encrypted_message_is_a_wrong_key() {
        let line =
            format!("\"{}\" #3: STATE_MAIN_I3: retransmission; will wait 4 seconds for response", id(1));
        assert!(shows(&events(&line), 1, Meaning::Failed(AuthenticationFailed)));
    }

    #[test]
    fn a_peer_cannot_choose_the_reason() {
        let text = "Peer ID is ID_FQDN: '@x: 8 second timeout exceeded after TS_UNACCEPTABLE'";
        let line = format!("Dec 25 13:57:22.123456: \"{}\" #3: {text}", id(1));
        let events = events(&line);
        assert!(events.len() == 1 && shows(&events, 1, Meaning::Other));
    }
}
