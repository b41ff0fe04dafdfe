//! The steps that look at what an established tunnel carries.

use jiff::{SignedDuration, Timestamp};

use super::{Facts, Mender, Step, Suspect};
use crate::{
    model::{Cause, KernelSa, SaDetails},
    observe::units::{age, list},
};

/// Traffic is unanswered if it has gone on for this long after the last packet the other way.
const UNANSWERED: SignedDuration = SignedDuration::from_secs(5);
/// Older traffic says nothing of the present.
const RECENT: SignedDuration = SignedDuration::from_mins(5);
/// The alert for flapping has the same number.
const FLAPS_AN_HOUR: usize = 3;

pub fn discards(facts: &Facts) -> Step {
    const STEP: &str = "dropped packets";
    let peer = facts.details.real_peer();
    let inbound = facts.kernel_sas.iter().flatten().filter(|sa| Some(sa.source) == peer);
    let sum = |count: fn(&KernelSa) -> u64| inbound.clone().map(count).sum::<u64>();
    let passed = sum(|sa| sa.packets);
    let kinds = [
        (
            "integrity",
            sum(|sa| sa.damaged),
            "failed the integrity check",
            "Look for a device on the path that alters packets, or a faulty offload.",
        ),
        (
            "replay",
            sum(|sa| sa.replayed),
            "came twice or too late",
            "Look for a path that reorders or repeats packets, as traffic shaping can.",
        ),
    ];
    // Any path loses a few packets, and the tenant feels one in a hundred.
    if let Some((cause, count, what, remedy)) =
        kinds.into_iter().find(|&(_, count, ..)| count >= 3 && count * 100 > passed)
    {
        let finding = format!("{count} of the peer's {} packets {what}", count + passed);
        return Step::fault(STEP, Suspect::new(cause, finding, Mender::Peer, remedy));
    }
    let Some(counters) = facts.overview.details.counters.get(&facts.router.id) else {
        return Step::not_checked(STEP, "the counters cannot be read");
    };
    let dropped = counters
        .discards
        .iter()
        .filter(|&(_, &count)| count > 0)
        .map(|(cause, count)| format!("{count} {cause}"));
    match &Vec::from_iter(dropped)[..] {
        [] => Step::ok(STEP, "none on this router"),
        dropped => Step::ok(STEP, format!("on the whole router, ever: {}", list(dropped))),
    }
}

pub fn packets(facts: &Facts) -> Step {
    const STEP: &str = "traffic";
    let (sas, now) = (&facts.details.sas, facts.now);
    if sas.is_empty() {
        return Step::not_checked(STEP, "the daemon has no SA to ask");
    }
    let when =
        |time: Option<Timestamp>| time.map_or("never".into(), |time| format!("{} ago", age(time, now)));
    let lasts =
        |last_in, last_out| format!("last packet in: {}; last packet out: {}", when(last_in), when(last_out));
    let (last_in, last_out) = (
        sas.iter().filter_map(|sa| sa.last_packet_in).max(),
        sas.iter().filter_map(|sa| sa.last_packet_out).max(),
    );
    let standbys = &facts.overview.details.standbys;
    if standbys.iter().any(|(standby, sender)| [standby, sender].contains(&&facts.connection.id)) {
        return Step::ok(
            STEP,
            format!("{}; a redundant connection may carry the rest", lasts(last_in, last_out)),
        );
    }

    let is_unanswered = |asked: Option<Timestamp>, answered: Option<Timestamp>| {
        asked.is_some_and(|asked| {
            now.duration_since(asked) < RECENT
                && answered.is_none_or(|answered| answered + UNANSWERED < asked)
        })
    };
    let about = |sa: &SaDetails<_>| {
        format!(
            "{} to {}; {}",
            list(&sa.local_subnets),
            list(&sa.peer_subnets),
            lasts(sa.last_packet_in, sa.last_packet_out)
        )
    };
    if let Some(sa) = sas.iter().find(|sa| is_unanswered(sa.last_packet_out, sa.last_packet_in)) {
        let remedy =
            "Check the routes and the firewall behind the peer, and that ESP and UDP 4500 pass both ways.";
        return Step::fault(
            STEP,
            Suspect::new(
                "one-way",
                format!("the cloud sends, and nothing comes back ({})", about(sa)),
                Mender::Peer,
                remedy,
            ),
        );
    }
    if let Some(sa) = sas.iter().find(|sa| is_unanswered(sa.last_packet_in, sa.last_packet_out)) {
        let finding = format!("the peer's packets arrive, and nothing in the cloud answers ({})", about(sa));
        let remedy = "Check that the instance runs, and its security groups, firewall and routes.";
        return Step::fault(STEP, Suspect::new("unanswered", finding, Mender::Tenant, remedy));
    }
    if last_in.max(last_out).is_none() {
        let totals = facts.overview.totals_of(facts.router.id, facts.connection.id).unwrap_or_default();
        // A drop loses the times, and so with pluto does a restart of the agent.
        if totals.packets_in + totals.packets_out > 0 {
            let (packets_in, packets_out) = (totals.packets_in, totals.packets_out);
            return Step::ok(
                STEP,
                format!("none of late; earlier, {packets_in} packets in and {packets_out} out"),
            );
        }
        let finding = "the tunnel is up, and no packet has entered it from either side";
        let remedy = "Send from an address in the connection's subnets. If nothing shows here then, check the sender's routes and security groups.";
        return Step::doubt(STEP, Suspect::new("idle", finding, Mender::TenantOrPeer, remedy));
    }
    Step::ok(STEP, lasts(last_in, last_out))
}

pub fn mtu(facts: &Facts) -> Step {
    const STEP: &str = "MTU";
    let (largest, mtu) = match &facts.path {
        Ok(path) => (path.largest_ping, path.mtu),
        Err(why) => return Step::not_checked(STEP, why),
    };
    match largest {
        None => Step::not_checked(STEP, "the peer answers no ping"),
        Some(largest) if largest >= mtu => Step::ok(STEP, format!("packets of {mtu} bytes reach the peer")),
        Some(largest) => {
            let finding = format!(
                "the peer answers pings of up to {largest} bytes and larger ones vanish, but the tunnel sends up to {mtu}"
            );
            Step::fault(
                STEP,
                Suspect::new(
                    "mtu",
                    finding,
                    Mender::Tenant,
                    format!("Set the connection's mtu to {largest}."),
                ),
            )
        }
    }
}

pub fn stability(facts: &Facts) -> Step {
    const STEP: &str = "stability";
    let drops = facts.drops.iter().filter_map(|drop| Some((drop.time, drop.reason?)));
    let drops: Vec<_> = drops.filter(|(_, cause)| !cause.is_deliberate()).collect();
    let Some(&(last, cause)) = drops.last() else {
        return Step::ok(STEP, "no drop is recorded in the last hour");
    };
    let finding = format!(
        "drops in the last hour: {}, the last {} ago with the reason {cause}",
        drops.len(),
        age(last, facts.now)
    );
    if drops.len() < FLAPS_AN_HOUR {
        return Step::ok(STEP, finding);
    }
    let who = match cause {
        Cause::PeerClosed | Cause::DEAD_PEER => Mender::Peer,
        Cause::Unknown | Cause::LOCAL_FAILURE => Mender::Operator,
        _ => Mender::TenantOrPeer,
    };
    Step::fault(STEP, Suspect::new("flapping", finding, who, cause.advice()))
}
