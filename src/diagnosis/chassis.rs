//! The steps that come before any word with the peer.

use super::{Facts, Mender, Step, Suspect};
use crate::model::{Hop, OvnRelease, Profile, Reason};

/// Returns the connection's reason as a suspect, if it is one of these.
fn if_reason(facts: &Facts, reasons: &[(Reason, Mender, &str)]) -> Option<Suspect> {
    let &(reason, who, words) =
        reasons.iter().find(|(reason, ..)| Some(*reason) == facts.connection.reason)?;
    Some(Suspect::new(
        reason.as_str(),
        facts.connection.detail.as_deref().unwrap_or(words),
        who,
        reason.advice(),
    ))
}

pub fn settings(facts: &Facts) -> Step {
    const STEP: &str = "settings";
    let reasons = [
        (Reason::Disabled, Mender::Tenant, "the connection or its service has admin_state_up = false"),
        (Reason::InvalidConfiguration, Mender::Tenant, "the settings cannot be used"),
        (Reason::UnresolvedPeer, Mender::Tenant, "the peer's name has no address"),
    ];
    if_reason(facts, &reasons)
        .map_or_else(|| Step::ok(STEP, "enabled and valid"), |suspect| Step::fault(STEP, suspect))
}

pub fn daemon(facts: &Facts) -> Step {
    const STEP: &str = "daemon";
    if let Some(suspect) =
        if_reason(facts, &[(Reason::LocalFailure, Mender::Operator, "this host has failed")])
    {
        return Step::fault(STEP, suspect);
    }
    match facts.overview.daemon_of(facts.router.id) {
        Some(daemon) => Step::ok(STEP, format!("{} {} runs", daemon.program, daemon.version)),
        None => Step::not_checked(STEP, "no daemon has the connection"),
    }
}

pub fn ports(facts: &Facts) -> Step {
    const STEP: &str = "ports";
    let problem = facts.router.problem.as_deref();
    if facts.overview.details.fences.contains_key(&facts.router.id) {
        let remedy = "Mend this chassis's networks. The router may be at work on another.";
        return Step::fault(
            STEP,
            Suspect::new("fenced", problem.unwrap_or_default(), Mender::Operator, remedy),
        );
    }
    let unbound =
        (Reason::PortNotBound, Mender::Operator, problem.unwrap_or("OVN has not bound the router's ports"));
    if let Some(suspect) = if_reason(facts, &[unbound]) {
        return Step::fault(STEP, suspect);
    }
    match (facts.path.as_ref().map(|path| path.router), problem) {
        (Ok(Some(Hop { address, answers: false })), _) => {
            let finding = format!("the tenant's router does not answer ARP at {address} on the transit port");
            let finding = problem.map_or(finding.clone(), |problem| format!("{finding}; {problem}"));
            Step::fault(
                STEP,
                Suspect::new("port-not-bound", finding, Mender::Operator, Reason::PortNotBound.advice()),
            )
        }
        (_, Some(problem)) => Step::doubt(
            STEP,
            Suspect::new("router-problem", problem, Mender::Operator, "Read the agent's log."),
        ),
        (_, None) if facts.overview.details.profile == Profile::L3 => {
            Step::ok(STEP, "the router's external port is up, and has its address")
        }
        (Ok(Some(_)), None) => Step::ok(STEP, "OVN has bound both ports, and the tenant's router answers"),
        (_, None) => Step::ok(STEP, "OVN has bound both ports"),
    }
}

pub fn gateway(facts: &Facts) -> Step {
    const STEP: &str = "gateway";
    let silent = |finding: String| {
        let remedy =
            "Check the external network: this chassis's bridge mapping and uplink, and the subnet's gateway.";
        Step::fault(STEP, Suspect::new("gateway-silent", finding, Mender::Operator, remedy))
    };
    let hop = match &facts.path {
        Ok(path) => path.next_hop,
        Err(why) => return Step::not_checked(STEP, why),
    };
    let Some(Hop { address, answers }) = hop else {
        return silent("the external subnet has no gateway that leads to the peer".into());
    };
    let protocol = if address.is_ipv4() { "ARP" } else { "neighbour discovery" };
    match (facts.details.known_peer() == Some(address), answers) {
        (false, true) => Step::ok(STEP, format!("the gateway {address} answers {protocol}")),
        (false, false) => silent(format!("the gateway {address} does not answer {protocol}")),
        (true, true) => {
            Step::ok(STEP, format!("the peer {address} is on the external network, and answers {protocol}"))
        }
        // The IKE step can tell a wrong address from a peer that is off.
        (true, false) => {
            let finding =
                format!("the peer {address} is on the external network, and does not answer {protocol}");
            Step::doubt(STEP, Suspect::new("no-response", finding, Mender::Peer, Reason::NoResponse.advice()))
        }
    }
}

/// Answers to our own ARP requests still arrive, so the gateway's step cannot show this fault.
pub fn ovn_release(facts: &Facts) -> Option<Step> {
    let fault = facts.overview.details.ovn_release.as_ref()?.arp_fault()?;
    Some(Step::doubt("OVN", Suspect::new("ovn-drops-arp", fault, Mender::Operator, OvnRelease::ARP_REMEDY)))
}
