//! The state as an operator sees it.

use std::{collections::BTreeSet, time::Instant};

use jiff::Timestamp;

use super::{hosted::Hosted, links::Link, state::Agent, tracker::Tracker};
use crate::model::{
    Connection, ConnectionId, Reason, RouterId, Status, Tunnel,
    snapshot::{ConnectionState, LinkState, LinkStates, RouterState, Snapshot},
};

impl Agent {
    /// `clock` gives the time of day of an instant.
    pub fn snapshot(&self, clock: &impl Fn(Instant) -> Timestamp) -> Snapshot {
        let link = |link: &Link| LinkState {
            up: link.is_up(),
            since: clock(link.since),
            detail: link.fault.clone(),
        };
        let problem = self.why_not_ready();
        Snapshot {
            version: env!("CARGO_PKG_VERSION").into(),
            host: self.links.host.clone(),
            ready: problem.is_none(),
            problem,
            links: LinkStates {
                ovs: link(&self.links.switch),
                southbound: link(&self.links.southbound),
                rabbitmq: link(&self.links.broker),
                neutron: link(&self.links.neutron),
            },
            last_sync: self.fetcher.last_answer.map(clock),
            heartbeat_lag: self.links.heartbeat_lag,
            routers: self.hosted.iter().map(|(&id, hosted)| self.router_state(id, hosted, clock)).collect(),
            unlisted_routers: self.leftovers.keys().copied().collect(),
        }
    }

    pub fn why_not_ready(&self) -> Option<String> {
        let links = &self.links;
        let all = [
            ("Open vSwitch", &links.switch),
            ("the Southbound database", &links.southbound),
            ("RabbitMQ", &links.broker),
            ("Neutron", &links.neutron),
        ];
        let down = all.into_iter().find_map(|(name, link)| {
            let fault = link.fault.as_ref()?;
            Some(if fault.starts_with("waiting for") {
                fault.clone()
            } else {
                format!("waiting for {name}: {fault}")
            })
        });
        links.host_mismatch().or(down).or((!self.has_started).then(|| "setting up its routers".into()))
    }

    pub fn connections(&self) -> BTreeSet<ConnectionId> {
        self.hosted.values().flat_map(|hosted| hosted.trackers.keys()).copied().collect()
    }

    pub fn has_connection(&self, connection: ConnectionId) -> bool {
        self.tracker(connection).is_some()
    }

    /// `None` also while its settings are invalid or its peer has no address.
    pub fn tunnel(&self, connection: ConnectionId) -> Option<Tunnel> {
        self.tracker(connection)?.tunnel()
    }

    fn tracker(&self, connection: ConnectionId) -> Option<&Tracker> {
        self.hosted.values().find_map(|hosted| hosted.trackers.get(&connection))
    }

    fn router_state(
        &self,
        id: RouterId,
        hosted: &Hosted,
        clock: &impl Fn(Instant) -> Timestamp,
    ) -> RouterState {
        let unbound = !hosted.ports_are_bound(&self.links);
        let problem = [
            hosted
                .is_doubted
                .then(|| "Neutron has not confirmed that this router is still on this chassis".into()),
            hosted.failure.clone(),
            hosted
                .transit
                .error
                .as_ref()
                .map(|error| format!("cannot get the router's ports from Neutron: {error}")),
            unbound.then(|| "OVN has not bound both of the router's ports to this chassis".into()),
        ];
        let connections = hosted.router.connections.iter().zip(hosted.trackers.values());
        RouterState {
            id,
            problem: problem.into_iter().flatten().next(),
            connections: connections
                .map(|((&id, connection), tracker)| connection_state(id, connection, tracker, clock))
                .collect(),
        }
    }
}

fn connection_state(
    id: ConnectionId,
    connection: &Connection,
    tracker: &Tracker,
    clock: &impl Fn(Instant) -> Timestamp,
) -> ConnectionState {
    let verdict = tracker.verdict.as_ref();
    let reason = verdict.map_or(Some(Reason::Connecting), |verdict| verdict.reason);
    ConnectionState {
        id,
        service: connection.service,
        project: connection.labels.project.clone(),
        name: connection.labels.name.clone(),
        peer: tracker.settings.as_ref().map(|settings| settings.peer.to_string()),
        status: reason.map_or(Status::Active, Reason::status),
        reason,
        detail: verdict.and_then(|verdict| verdict.detail.clone()),
        advice: reason.map(|reason| reason.advice().into()),
        since: clock(tracker.since),
        tunnel: tracker.established().cloned(),
    }
}
