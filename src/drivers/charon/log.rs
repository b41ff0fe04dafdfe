//! What a line of charon's log means. Before 6.0.3 its events give no reason for a failure. No I/O.

use std::collections::BTreeSet;

use super::remarks;
use crate::{
    drivers::events::{MAX_FOLLOWED, Meaning, Remark, starts_with_any},
    model::{Quote, Reason, owner},
};

/// These are the starts of lines. Peers choose what follows, so matching anywhere would let them choose the reason.
const FAILURES: &[(Reason, &[&str])] = &[
    (
        Reason::AuthenticationFailed,
        &[
            "received AUTHENTICATION_FAILED",
            "received INVALID_HASH_INFORMATION",
            "tried ",
            "no shared key found",
            "invalid HASH_V1 payload length",
            "invalid ID_V1 payload length",
            "calculated HASH does not match",
            "no matching peer config found",
            "no peer config found",
            "constraint check failed",
            "IDir '",
        ],
    ),
    (
        Reason::NoIkeProposal,
        &["received NO_PROPOSAL_CHOSEN notify error", "received proposals unacceptable", "no proposal found"],
    ),
    (
        Reason::NoEspProposal,
        &[
            "received NO_PROPOSAL_CHOSEN notify, no CHILD_SA",
            "no acceptable proposal found",
            "no matching proposal found",
        ],
    ),
    (
        Reason::SelectorsRefused,
        &[
            "received TS_UNACCEPTABLE",
            "received SINGLE_PAIR_REQUIRED",
            "received INVALID_ID_INFORMATION",
            "traffic selectors ",
            "no matching CHILD_SA config found",
            "no acceptable traffic selectors found",
        ],
    ),
    (Reason::DeadPeer, &["DPD check timed out", "giving up after"]),
    (
        Reason::LocalFailure,
        &[
            "unable to install inbound",
            "unable to install outbound",
            "unable to install IPsec policies",
            "KDF_PRF",
        ],
    ),
];

const FOUND_NAT: [&str; 3] =
    ["local host is behind NAT", "remote host is behind NAT", "faking NAT situation"];
/// The third message of main mode is the first that depends on the key.
const UNANSWERED_IDENTITY: &str = "sending retransmit 2 of request message ID 0, seq 3";

/// The IKE SAs that have moved to port 4500.
#[derive(Default)]
pub(crate) struct Context(BTreeSet<u64>);

impl Context {
    /// Libreswan ignores a main mode that it cannot decrypt. The same silence through NAT may be a blocked port.
    pub fn meaning(&mut self, ike: u64, line: &str) -> Meaning {
        if starts_with_any(line, &FOUND_NAT) {
            self.0.insert(ike);
            if self.0.len() > MAX_FOLLOWED {
                self.0.pop_first();
            }
        }
        if line == UNANSWERED_IDENTITY && !self.0.contains(&ike) {
            return Meaning::Failed(Reason::AuthenticationFailed);
        }
        meaning(line)
    }

    pub fn remark(&self, ike: u64, line: &str) -> Option<Remark> {
        // These are the first messages of IKEv2 and of main mode that go to the new port.
        let is_unanswered =
            ["retransmit 2 of request with message ID 1", UNANSWERED_IDENTITY].contains(&line);
        if is_unanswered && self.0.contains(&ike) {
            return Some(Remark::Quote(Quote::SilentOnNatPort));
        }
        remarks::remark(line)
    }
}

pub fn meaning(line: &str) -> Meaning {
    if starts_with_any(line, &["parsed ", "generating "]) {
        return exchange(line);
    }
    if starts_with_any(
        line,
        &["sending packet: ", "received packet: ", "sending DPD request", "sending keep alive"],
    ) {
        return Meaning::Chatter;
    }
    if let Some((reason, _)) = FAILURES.iter().find(|(_, failures)| starts_with_any(line, failures)) {
        return Meaning::Failed(*reason);
    }
    let words: Vec<_> = line.split(' ').take(5).collect();
    let found = match words[..] {
        ["retransmit", count, "of", "request", ..] | ["sending", "retransmit", count, "of", "request"] => {
            count.parse().ok().map(Meaning::Retransmit)
        }
        ["initiating", "IKE_SA" | "Main" | "Aggressive", ..] => Some(Meaning::Initiating),
        [address, "is", "initiating", ..] => address.parse().ok().map(Meaning::InitiatedBy),
        ["IKE_SA", _, "established", ..] => Some(Meaning::Established),
        // The peer refuses for some other reason, such as NO_ADDITIONAL_SAS.
        ["received", _, "notify,", "no", "CHILD_SA"] => Some(Meaning::Failed(Reason::NoEspProposal)),
        ["received", _, "notify", "error"] => Some(Meaning::Failed(Reason::NoIkeProposal)),
        ["establishing", "CHILD_SA", child, ..] => owner(child).map(Meaning::AskingForChild),
        _ => None,
    };
    found.unwrap_or(Meaning::Other)
}

/// Whether several more lines of chatter are about to follow.
pub fn begins_liveness_check(line: &str) -> bool {
    let is_request =
        |heading| line.starts_with(heading) && (line.ends_with(" [ ]") || line.ends_with(" N(DPD) ]"));
    line == "sending DPD request"
        || is_request("parsed INFORMATIONAL request")
        || is_request("parsed INFORMATIONAL_V1 request")
}

/// IKEv1 has one notification for both kinds of proposal. Only in phase 2 does a hash protect it.
fn exchange(line: &str) -> Meaning {
    let (heading, payloads) = line.split_once(" [ ").unwrap_or((line, ""));
    let is_received_v1 = heading.starts_with("parsed INFORMATIONAL_V1");
    // OpenIKED refuses the first child without authenticating, and charon then logs only that an identity is missing.
    let is_auth_response = heading.starts_with("parsed IKE_AUTH response");
    match payloads {
        "N(NO_PROP) ]" if is_auth_response => Meaning::Failed(Reason::NoEspProposal),
        "N(TS_UNACCEPT) ]" if is_auth_response => Meaning::Failed(Reason::SelectorsRefused),
        "N(NO_PROP) ]" if is_received_v1 => Meaning::Failed(Reason::NoIkeProposal),
        "HASH N(NO_PROP) ]" if is_received_v1 => Meaning::Failed(Reason::NoEspProposal),
        "]" | "HASH N(DPD) ]" | "HASH N(DPD_ACK) ]" => Meaning::Chatter,
        _ => Meaning::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::{Meaning::*, Reason::*, *};
    use crate::model::examples::connection_id;

    #[test]
    fn a_hang_up_is_no_liveness_check() {
        for (payloads, expected) in [("[ ]", true), ("[ D ]", false)] {
            assert_eq!(
                begins_liveness_check(&format!("parsed INFORMATIONAL request 2 {payloads}")),
                expected
            );
        }
    }

    #[test]
    fn silence_at_the_first_encrypted_message_is_a_wrong_key_unless_the_port_has_changed() {
        let mut context = Context::default();
        context.meaning(2, "remote host is behind NAT");
        let meanings = [1, 2].map(|ike| context.meaning(ike, UNANSWERED_IDENTITY));
        assert_eq!(meanings, [Failed(AuthenticationFailed), Retransmit(2)]);
    }

    #[test]
    fn charons_lines_are_understood() {
        let child = format!("establishing CHILD_SA {}_0123{{4}} reqid 1", connection_id(1));
        let table = [
            ("received AUTHENTICATION_FAILED notify error", Failed(AuthenticationFailed)),
            ("tried 1 shared key for '198.18.1.1' - 'b', but MAC mismatched", Failed(AuthenticationFailed)),
            ("invalid HASH_V1 payload length, decryption failed?", Failed(AuthenticationFailed)),
            ("received NO_PROPOSAL_CHOSEN notify error", Failed(NoIkeProposal)),
            ("received NO_PROPOSAL_CHOSEN notify, no CHILD_SA built", Failed(NoEspProposal)),
            ("parsed INFORMATIONAL_V1 request 7 [ N(NO_PROP) ]", Failed(NoIkeProposal)),
            ("parsed INFORMATIONAL_V1 request 7 [ HASH N(NO_PROP) ]", Failed(NoEspProposal)),
            ("received TS_UNACCEPTABLE notify, no CHILD_SA built", Failed(SelectorsRefused)),
            ("received NO_ADDITIONAL_SAS notify, no CHILD_SA built", Failed(NoEspProposal)),
            ("parsed IKE_AUTH response 1 [ N(NO_PROP) ]", Failed(NoEspProposal)),
            ("parsed IKE_AUTH response 1 [ N(TS_UNACCEPT) ]", Failed(SelectorsRefused)),
            ("parsed IKE_AUTH response 1 [ IDr AUTH N(NO_PROP) ]", Other),
            ("received INVALID_SYNTAX notify error", Failed(NoIkeProposal)),
            ("DPD check timed out, enforcing DPD action", Failed(DeadPeer)),
            ("KDF_PRF with PRF_AES128_CMAC not supported", Failed(LocalFailure)),
            ("retransmit 3 of request with message ID 0", Retransmit(3)),
            ("sending retransmit 2 of request message ID 0, seq 1", Retransmit(2)),
            ("sending retransmit 2 of response message ID 0, seq 1", Other),
            ("198.18.0.1 is initiating an IKE_SA", InitiatedBy([198, 18, 0, 1].into())),
            ("initiating Main Mode IKE_SA ike_1[1] to 198.18.0.1", Initiating),
            ("IKE_SA ike_1[1] established between a[a]...b[b]", Established),
            (&child, AskingForChild(connection_id(1))),
            ("generating INFORMATIONAL request 2 [ ]", Chatter),
            ("looking for peer configs matching a...b[received TS_UNACCEPTABLE]", Other),
        ];
        for (line, expected) in table {
            assert_eq!(meaning(line), expected, "{line}");
        }
    }
}
