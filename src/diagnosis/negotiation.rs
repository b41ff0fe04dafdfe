//! The steps that look at what the two ends have agreed on, or failed to.

use jiff::SignedDuration;

use super::{Facts, Mender, Step, Suspect};
use crate::{
    model::{Cause, Quote, Reason, Stranger, WarningKind},
    observe::units::{age, list},
};

/// A scanner passes once, and a peer that has the wrong address keeps trying.
const PERSISTENT_ATTEMPTS: u64 = 3;
const RECENT: SignedDuration = SignedDuration::from_mins(10);

pub fn strangers(facts: &Facts) -> Step {
    const STEP: &str = "other peers";
    let all = facts.overview.details.strangers.get(&facts.router.id).map_or(&[][..], Vec::as_slice);
    let recent: Vec<_> =
        all.iter().filter(|each| facts.now.duration_since(each.last_attempt) < RECENT).collect();
    let Some(Stranger { address, attempts, last_attempt }) = recent.iter().max_by_key(|each| each.attempts)
    else {
        return Step::ok(STEP, "no attempt from an address that matches no connection");
    };
    let addresses = list(&Vec::from_iter(recent.iter().map(|each| each.address)));
    let is_unheard = matches!(
        facts.connection.reason,
        Some(Reason::NoResponse | Reason::WaitingForPeer | Reason::Connecting)
    );
    if !is_unheard || facts.details.quote.is_some() || *attempts < PERSISTENT_ATTEMPTS {
        return Step::ok(STEP, format!("attempts that match no connection have come from {addresses}"));
    }
    let (last, peer) = (age(*last_attempt, facts.now), facts.connection.peer.as_deref().unwrap_or_default());
    let finding = format!(
        "{address} has tried {attempts} times, last {last} ago, and matches no connection; peer_address is {peer}"
    );
    let remedy = format!("If that is the peer, set peer_address to {address}.");
    Step::fault(STEP, Suspect::new("wrong-address", finding, Mender::Tenant, remedy))
}

/// Returns how far a negotiation gets before it fails for this reason.
fn stage(reason: Reason) -> u8 {
    match reason {
        Reason::NoIkeProposal => 1,
        Reason::AuthenticationFailed => 2,
        Reason::NoEspProposal | Reason::SelectorsRefused => 3,
        _ => 0,
    }
}

pub fn ike(facts: &Facts) -> Step {
    const STEP: &str = "IKE";
    let (connection, cause) = (facts.connection, facts.overview.cause_of(facts.connection));
    if let Some(tunnel) = &connection.tunnel {
        let peer = facts.details.real_peer().map_or(String::new(), |peer| format!(" with {peer}"));
        let nat = if tunnel.nat_traversal { ", through NAT" } else { "" };
        return Step::ok(STEP, format!("established{peer}{nat}: {}", tunnel.ike_algorithms));
    }
    let cause = cause.unwrap_or(Reason::Connecting.into());
    let (who, summary) = match cause {
        Cause::Reason(Reason::NoResponse) => (Mender::Peer, silence(facts)),
        Cause::Reason(Reason::NoIkeProposal) => {
            (Mender::TenantOrPeer, "the two ends have no IKE proposal in common")
        }
        Cause::Reason(Reason::AuthenticationFailed) => {
            (Mender::TenantOrPeer, "the pre-shared keys or the identities differ")
        }
        Cause::Reason(Reason::NoEspProposal) => {
            (Mender::TenantOrPeer, "IKE works, and the two ends have no IPsec proposal in common")
        }
        Cause::Reason(Reason::SelectorsRefused) => {
            (Mender::TenantOrPeer, "IKE works, and the two ends disagree on the subnets")
        }
        Cause::Reason(Reason::WaitingForPeer) => {
            (Mender::Peer, "this side only responds, and the peer has not initiated")
        }
        Cause::Reason(Reason::Connecting) => {
            (Mender::Operator, "a negotiation is under way, and has not failed yet")
        }
        Cause::DEAD_PEER => (Mender::Peer, "the tunnel was up, and the peer has stopped answering"),
        Cause::PeerClosed => (Mender::Peer, "the peer has ended the tunnel"),
        _ => return Step::not_checked(STEP, "an earlier step is in the way"),
    };
    // The peer's own attempts say more than its refusals of ours, unless ours have got further.
    let reached = connection.reason.map_or(0, stage);
    if let Some(quote) = facts.details.quote.as_ref().filter(|quote| stage(quote.reason()) >= reached) {
        return Step::fault(STEP, from_quote(quote, facts));
    }
    let finding = connection.detail.as_ref().map_or(summary.into(), |detail| format!("{summary} ({detail})"));
    Step::fault(STEP, Suspect::new(cause.as_str(), finding, who, cause.advice()))
}

fn silence(facts: &Facts) -> &'static str {
    match facts.path.as_ref().map(|path| path.largest_ping) {
        Ok(Some(_)) => "the peer answers pings and not IKE, so UDP 500 is filtered or its IKE service is off",
        Ok(None) => "the peer answers neither IKE nor pings",
        Err(_) => "the peer does not answer IKE",
    }
}

fn from_quote(quote: &Quote, facts: &Facts) -> Suspect {
    let (cause, who, remedy) = match quote {
        Quote::Identity { sent, expected } => (
            "wrong-identity",
            Mender::TenantOrPeer,
            format!("Set peer_id to {sent}, or have the peer identify as {expected}."),
        ),
        Quote::Subnets { .. } => {
            let (peer, local) = (list(&facts.details.peer_subnets), list(&facts.details.local_subnets));
            (
                quote.reason().as_str(),
                Mender::TenantOrPeer,
                format!("The connection has {peer} on the peer's side and {local} on ours."),
            )
        }
        Quote::SilentOnNatPort => ("nat-port-blocked", Mender::Peer, "Let UDP 4500 pass both ways.".into()),
        Quote::IkeOffer(_) | Quote::IpsecOffer(_) | Quote::OtherVersion => (
            quote.reason().as_str(),
            Mender::TenantOrPeer,
            "`peer-config` prints what the peer must have.".into(),
        ),
    };
    Suspect::new(cause, quote.to_string(), who, remedy)
}

pub fn pairs(facts: &Facts) -> Step {
    const STEP: &str = "SAs";
    let Some(tunnel) = &facts.connection.tunnel else { return Step::not_checked(STEP, "there is none") };
    let remedy = Reason::SelectorsRefused.advice();
    if let Some(warning) = facts.warning(WarningKind::MissingPair).or(facts.warning(WarningKind::Narrowed)) {
        return Step::fault(
            STEP,
            Suspect::new(warning.kind.as_str(), &warning.detail, Mender::TenantOrPeer, remedy),
        );
    }
    if !tunnel.missing_pairs.is_empty() {
        let missing =
            Vec::from_iter(tunnel.missing_pairs.iter().map(|(local, peer)| format!("{local} to {peer}")));
        let finding = format!("still without an SA: {}", list(&missing));
        return Step::fault(
            STEP,
            Suspect::new(WarningKind::MissingPair.as_str(), finding, Mender::TenantOrPeer, remedy),
        );
    }
    if let Some(warning) = facts.warning(WarningKind::OutsidePolicy) {
        let remedy = "`peer-config` prints what the peer should have.";
        return Step::doubt(
            STEP,
            Suspect::new(warning.kind.as_str(), &warning.detail, Mender::TenantOrPeer, remedy),
        );
    }
    let sas = facts
        .details
        .sas
        .iter()
        .map(|sa| format!("{} to {}", list(&sa.local_subnets), list(&sa.peer_subnets)));
    match &Vec::from_iter(sas)[..] {
        [] => Step::ok(STEP, "an earlier daemon's SA carries every pair"),
        sas => Step::ok(STEP, format!("every pair has one: {}", list(sas))),
    }
}

pub fn subnets(facts: &Facts) -> Step {
    const STEP: &str = "subnets";
    let remedies = [
        (WarningKind::InTheClear, "Change the connection's peer subnets."),
        (WarningKind::Overlap, "Renumber one side, or leave the shared addresses out of the connection."),
    ];
    let found = remedies.into_iter().find_map(|(kind, remedy)| Some((facts.warning(kind)?, remedy)));
    match found {
        Some((warning, remedy)) => {
            Step::fault(STEP, Suspect::new(warning.kind.as_str(), &warning.detail, Mender::Tenant, remedy))
        }
        None => Step::ok(STEP, "the peer's subnets overlap no local one"),
    }
}
