//! The overview as `status --json` prints it. `schemas/status.json` describes these fields.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use jiff::Timestamp;
use serde::Serialize;

use super::{Overview, json};
use crate::model::{
    Cause, ConnectionDetails, ConnectionId, DaemonDetails, Discard, Established, FenceCause, LastDrop,
    Profile, RouterId, SaDetails, ServiceId, Status, Stranger, Successor, Totals, Warning,
    snapshot::{ConnectionState, LinkStates, RouterState},
};

#[derive(Serialize)]
struct Printed<'a> {
    version: &'a str,
    host: &'a str,
    profile: Profile,
    ready: bool,
    drained: bool,
    problem: &'a Option<String>,
    history_problem: &'a Option<String>,
    links: &'a LinkStates,
    last_sync: Option<Timestamp>,
    heartbeat_lag: u64,
    routers: Vec<PrintedRouter<'a>>,
    unlisted_routers: &'a [RouterId],
    standby_routers: &'a [RouterId],
}

#[derive(Serialize)]
struct PrintedRouter<'a> {
    id: RouterId,
    problem: &'a Option<String>,
    fenced: Option<FenceCause>,
    daemon: Option<&'a DaemonDetails>,
    dropped_packets: Option<&'a BTreeMap<Discard, u64>>,
    unmatched_peers: &'a [Stranger<Timestamp>],
    connections: Vec<PrintedConnection<'a>>,
}

#[derive(Serialize)]
struct PrintedConnection<'a> {
    id: ConnectionId,
    service: ServiceId,
    project: &'a str,
    name: &'a str,
    peer: &'a Option<String>,
    status: Status,
    reason: Option<Cause>,
    detail: &'a Option<String>,
    advice: Option<&'static str>,
    since: Timestamp,
    tunnel: &'a Option<Established>,
    warnings: &'a [Warning],
    standby_for: Option<ConnectionId>,
    inherited: Option<Successor>,
    local_subnets: &'a [IpNet],
    peer_subnets: &'a [IpNet],
    peer_address: Option<IpAddr>,
    next_attempt: Option<Timestamp>,
    next_rekey: Option<Timestamp>,
    last_drop: &'a Option<LastDrop<Timestamp>>,
    traffic: Option<Totals>,
    sas: &'a [SaDetails<Timestamp>],
}

impl Overview {
    pub fn json(&self) -> serde_json::Result<String> {
        let (snapshot, no_details) = (&self.snapshot, ConnectionDetails::default());
        json::pretty(&Printed {
            version: &snapshot.version,
            host: &snapshot.host,
            profile: self.details.profile,
            ready: snapshot.ready,
            drained: self.details.is_drained,
            problem: &snapshot.problem,
            history_problem: &self.details.history_problem,
            links: &snapshot.links,
            last_sync: snapshot.last_sync,
            heartbeat_lag: snapshot.heartbeat_lag,
            routers: snapshot.routers.iter().map(|router| self.printed_router(router, &no_details)).collect(),
            unlisted_routers: &snapshot.unlisted_routers,
            standby_routers: &self.details.standby_routers,
        })
    }

    fn printed_router<'a>(
        &'a self,
        router: &'a RouterState,
        no_details: &'a ConnectionDetails,
    ) -> PrintedRouter<'a> {
        let connection = |state: &'a ConnectionState| {
            let (details, reason) = (self.details_of(state.id).unwrap_or(no_details), self.cause_of(state));
            PrintedConnection {
                id: state.id,
                service: state.service,
                project: &state.project,
                name: &state.name,
                peer: &state.peer,
                status: state.status,
                reason,
                detail: &state.detail,
                advice: reason.map(Cause::advice),
                since: state.since,
                tunnel: &state.tunnel,
                warnings: self.warnings_of(state.id),
                standby_for: self.standby_for(state.id),
                inherited: self.successor_of(state.id),
                local_subnets: &details.local_subnets,
                peer_subnets: &details.peer_subnets,
                peer_address: details.known_peer(),
                next_attempt: details.next_attempt,
                next_rekey: details.next_rekey(),
                last_drop: &details.last_drop,
                traffic: self.totals_of(router.id, state.id),
                sas: &details.sas,
            }
        };
        PrintedRouter {
            id: router.id,
            problem: &router.problem,
            fenced: self.details.fences.get(&router.id).copied(),
            daemon: self.daemon_of(router.id),
            dropped_packets: self.details.counters.get(&router.id).map(|counters| &counters.discards),
            unmatched_peers: self.details.strangers.get(&router.id).map_or(&[], Vec::as_slice),
            connections: router.connections.iter().map(connection).collect(),
        }
    }
}
