//! The overview as `status` prints it.

use jiff::Timestamp;

use super::{
    Overview,
    table::{Style, Style::Plain, Table},
    units::{age, list, size},
};
use crate::model::{
    Cause, ConnectionDetails, DaemonDetails, Stranger, Successor,
    snapshot::{ConnectionState, RouterState},
};

pub(crate) const NO_ROUTER: &str = "No router with a VPN connection is on this chassis.";

/// `if_empty` is what to say when the overview has no router.
pub(crate) fn show_overview(overview: &Overview, now: Timestamp, coloured: bool, if_empty: &str) -> String {
    let snapshot = &overview.snapshot;
    let mut links = Table::default();
    links.note(&match &snapshot.problem {
        None => format!("The agent on {} is ready.", snapshot.host),
        Some(problem) => format!("The agent on {} is not ready: {problem}", snapshot.host),
    });
    if overview.details.is_drained {
        links.note("The chassis is drained, and gets no router until `undrain`.");
    }
    if let Some(problem) = &overview.details.history_problem {
        links.note(&format!("The history is not being recorded: {problem}"));
    }
    links.note("");
    links.header(&["LINK", "STATE", "FOR", "DETAIL"]);
    for (name, link) in overview.links() {
        let routine = match (name, snapshot.last_sync) {
            ("neutron", Some(last)) => format!("last sync {} ago", age(last, now)),
            ("southbound", _) if snapshot.heartbeat_lag > 0 => {
                format!("heartbeat {} behind", snapshot.heartbeat_lag)
            }
            _ => String::new(),
        };
        let state = if link.up { ("up", Style::Green) } else { ("down", Style::Red) };
        links.row([
            (name, Plain),
            state,
            (&age(link.since, now), Plain),
            (link.detail.as_ref().unwrap_or(&routine), Plain),
        ]);
    }

    let mut routers = Table::default();
    for router in &snapshot.routers {
        add_router(&mut routers, overview, router, now);
    }
    let standbys = &overview.details.standby_routers;
    if snapshot.routers.is_empty() && standbys.is_empty() {
        routers.note("");
        routers.note(if_empty);
    }
    for id in standbys {
        routers.note("");
        routers.note(&format!("Router {id} stands by here, and its primary has the tunnels."));
    }
    for id in &snapshot.unlisted_routers {
        routers
            .note(&format!("Router {id} was found here, and is left alone until Neutron says whose it is."));
    }
    links.render(coloured) + &routers.render(coloured)
}

fn add_router(table: &mut Table, overview: &Overview, router: &RouterState, now: Timestamp) {
    table.note("");
    table.note(&format!("Router {}", router.id));
    if let Some(problem) = &router.problem {
        table.note(&format!("  Problem: {problem}"));
    }
    for note in overview.daemon_of(router.id).into_iter().flat_map(daemon_notes) {
        table.note(&format!("  {note}"));
    }
    for Stranger { address, attempts, last_attempt } in
        overview.details.strangers.get(&router.id).into_iter().flatten()
    {
        let last = age(*last_attempt, now);
        table.note(&format!(
            "  Attempts from {address}, which matches no connection: {attempts}, the last {last} ago"
        ));
    }
    table.header(&["CONNECTION", "PROJECT", "PEER", "STATE", "FOR", "IN", "OUT"]);
    for connection in &router.connections {
        let totals =
            overview.totals_of(router.id, connection.id).map(|totals| [totals.bytes_in, totals.bytes_out]);
        let of_sas = connection.tunnel.as_ref().map(|tunnel| [tunnel.bytes_in, tunnel.bytes_out]);
        let [received, sent] = totals.or(of_sas).map_or(["-".into(), "-".into()], |bytes| bytes.map(size));
        table.row([
            (connection.id.to_string(), Plain),
            (connection.project.clone(), Plain),
            (connection.peer.clone().unwrap_or("-".into()), Plain),
            (connection.status.to_string(), connection.status.into()),
            (age(connection.since, now), Plain),
            (received, Plain),
            (sent, Plain),
        ]);
        let course = overview.details_of(connection.id).map(|details| course(connection, details, now));
        for note in
            notes(connection, overview.cause_of(connection)).into_iter().chain(course.unwrap_or_default())
        {
            table.note(&format!("    {note}"));
        }
        if let Some(successor) = overview.successor_of(connection.id) {
            let next = match successor {
                Successor::Negotiating => "a new one is negotiated",
                Successor::AwaitsPeer => "the peer negotiates again",
            };
            table.note(&format!("    An earlier daemon's SA carries the traffic until {next}."));
        }
        if let Some(sender) = overview.standby_for(connection.id) {
            table.note(&format!("    Standby: connection {sender} sends for the same subnets."));
        }
        for warning in overview.warnings_of(connection.id) {
            table.note(&format!("    Warning: {}: {}", warning.kind, warning.detail));
        }
    }
}

fn daemon_notes(daemon: &DaemonDetails) -> Vec<String> {
    let missing: Vec<_> = daemon.missing_walls.iter().map(|wall| wall.as_str()).collect();
    let sandbox = match (daemon.sandboxed, &missing[..]) {
        (false, _) => "no sandbox".into(),
        (true, []) => "in a sandbox".into(),
        (true, _) => format!("in a sandbox that lacks: {}", missing.join(", ")),
    };
    let why_stale = match &daemon.replaced_files[..] {
        [] => "it predates the sandbox".into(),
        [file] => format!("{file} has been replaced"),
        [file, others @ ..] => format!("{file} and {} more files have been replaced", others.len()),
    };
    let stale = daemon.stale.then(|| format!("Stale: {why_stale}. `restart-daemons --stale` replaces it."));
    [format!("Daemon: {} {}, {sandbox}", daemon.program, daemon.version)].into_iter().chain(stale).collect()
}

fn notes(connection: &ConnectionState, cause: Option<Cause>) -> Vec<String> {
    let mut notes = Vec::new();
    if !connection.name.is_empty() {
        notes.push(format!("Name: {}", connection.name));
    }
    if let Some(reason) = cause {
        notes.push(format!(
            "Reason: {reason}{}",
            connection.detail.as_ref().map_or(String::new(), |detail| format!(" ({detail})"))
        ));
        notes.push(reason.advice().into());
    }
    let Some(tunnel) = &connection.tunnel else { return notes };
    let nat = if tunnel.nat_traversal { "NAT-T" } else { "no NAT-T" };
    let sas = if tunnel.sa_count == 1 { "SA" } else { "SAs" };
    notes.push(format!(
        "IKE {}, IPsec {}, {nat}, {} {sas}",
        tunnel.ike_algorithms, tunnel.ipsec_algorithms, tunnel.sa_count
    ));
    if !tunnel.follows_policy {
        notes.push("What was negotiated is not what the connection's policies say.".into());
    }
    if let Some((local, peer)) = tunnel.missing_pairs.first() {
        notes.push(format!(
            "Pairs of subnets without an SA: {}, such as {local} to {peer}.",
            tunnel.missing_pairs.len()
        ));
    }
    if tunnel.bytes_in == 0 && tunnel.bytes_out > 0 {
        notes.push("Nothing has come back through the present SAs.".into());
    }
    notes
}

/// Returns the notes that say where a connection leads, what it did last and what it does next.
fn course(connection: &ConnectionState, details: &ConnectionDetails, now: Timestamp) -> Vec<String> {
    let real_peer = details.known_peer().map(|address| address.to_string());
    let (local, peer) = (&details.local_subnets, &details.peer_subnets);
    let last_drop = details.last_drop.as_ref();
    let notes = [
        (!local.is_empty()).then(|| format!("Subnets: {} to {}", list(local), list(peer))),
        real_peer
            .filter(|real| Some(real) != connection.peer.as_ref())
            .map(|real| format!("Peer's address: {real}")),
        details.next_attempt.map(|time| format!("Next attempt: in {}", age(now, time))),
        details.next_rekey().map(|time| format!("Next rekey: in {}", age(now, time))),
        last_drop
            .map(|drop| format!("Last drop: {} ago, {} ({})", age(drop.time, now), drop.reason, drop.detail)),
    ];
    notes.into_iter().flatten().collect()
}
