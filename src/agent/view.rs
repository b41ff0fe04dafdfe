//! The state as an operator sees it.

use std::{collections::BTreeSet, time::Instant};

use jiff::Timestamp;

use super::{hosted::Hosted, lifecycle::Lifecycle, links::Link, state::Agent, tracker::Tracker};
use crate::model::{
    Cause, Connection, ConnectionDetails, ConnectionId, Details, FenceCause, LastDrop, Reason, RouterId,
    SaDetails, Status, Stranger, Tunnel,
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
            routers: self.shown_routers().map(|(id, hosted)| self.router_state(id, hosted, clock)).collect(),
            unlisted_routers: self
                .routers
                .ids_where(|lifecycle| matches!(lifecycle, Lifecycle::Leftover(_)))
                .collect(),
        }
    }

    /// A standby's connections are shown by the host that has them.
    fn shown_routers(&self) -> impl Iterator<Item = (RouterId, &Hosted)> {
        self.routers.all_hosted().filter(|(_, hosted)| !hosted.is_standby())
    }

    pub(crate) fn details(&self, clock: &impl Fn(Instant) -> Timestamp, now: Instant) -> Details {
        let standbys = self.routers.all_hosted().filter(|(_, hosted)| hosted.is_standby());
        let mut all = Details {
            profile: self.links.profile,
            standby_routers: standbys.map(|(id, _)| id).collect(),
            fences: self.fences.clone(),
            is_drained: self.is_drained,
            arrived: self.arrived,
            ..Details::default()
        };
        for (router, hosted) in self.shown_routers() {
            all.include(hosted.details.shown.clone());
            let sightings = &hosted.details.sightings;
            for (&id, tracker) in &hosted.trackers {
                let sas = sightings.sas.get(&id).filter(|_| tracker.established().is_some());
                all.connections
                    .insert(id, connection_details(tracker, sas.map_or(&[], Vec::as_slice), clock, now));
            }
            for &Stranger { address, attempts, last_attempt } in &sightings.strangers {
                let stranger = Stranger { address, attempts, last_attempt: clock(last_attempt) };
                all.strangers.entry(router).or_default().push(stranger);
            }
        }
        all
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
            Some(format!("waiting for {name}: {fault}"))
        });
        let starting = (!self.has_started).then(|| "setting up its routers".into());
        links.host_mismatch().or(down).or(starting)
    }

    pub fn connections(&self) -> BTreeSet<ConnectionId> {
        self.routers.all_hosted().flat_map(|(_, hosted)| hosted.trackers.keys()).copied().collect()
    }

    pub fn has_connection(&self, connection: ConnectionId) -> bool {
        self.tracker(connection).is_some()
    }

    /// Returns `None` also while the connection has no valid settings, or its peer has no address.
    pub fn tunnel(&self, connection: ConnectionId) -> Option<Tunnel> {
        self.tracker(connection)?.tunnel()
    }

    pub(crate) fn name_of(&self, connection: ConnectionId) -> Option<&str> {
        let found =
            self.routers.all_hosted().find_map(|(_, hosted)| hosted.router.connections.get(&connection));
        Some(&found?.labels.name)
    }

    fn tracker(&self, connection: ConnectionId) -> Option<&Tracker> {
        self.routers.all_hosted().find_map(|(_, hosted)| hosted.trackers.get(&connection))
    }

    fn router_problem(&self, id: RouterId, hosted: &Hosted) -> Option<String> {
        let own = &self.links.host;
        let other_host = hosted.port_hosts.iter().find(|&host| host != own);
        if let Some(cause) = self.fences.get(&id) {
            let why = match cause {
                FenceCause::OtherOwner => "another chassis answers for its address",
                FenceCause::CutOff => "neither the control plane nor its gateway answers",
            };
            Some(format!("the router is fenced, and sends nothing: {why}"))
        } else if !self.routers.lifecycle(id).is_listed() {
            Some("Neutron has not confirmed that this router is still on this chassis".into())
        } else if let Some(failure) = &hosted.failure {
            Some(failure.clone())
        } else if let Some(gateway) = &hosted.gateway {
            gateway.problem().map(String::from)
        } else if let Some(error) = &hosted.transit.error {
            Some(format!("cannot get the router's ports from Neutron: {error}"))
        } else if let Some(other) = other_host.filter(|_| !hosted.ports_are_bound(&self.links)) {
            Some(format!("Neutron has bound the router's ports to {other:?}; run `move {id} --to {own}`"))
        } else if !hosted.ports_are_bound(&self.links) {
            Some("OVN has not bound both of the router's ports to this chassis".into())
        } else {
            None
        }
    }

    fn router_state(
        &self,
        id: RouterId,
        hosted: &Hosted,
        clock: &impl Fn(Instant) -> Timestamp,
    ) -> RouterState {
        let connections = hosted.router.connections.iter().zip(hosted.trackers.values());
        RouterState {
            id,
            problem: self.router_problem(id, hosted),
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
        since: clock(tracker.continuity.since),
        tunnel: tracker.established().cloned(),
    }
}

fn connection_details(
    tracker: &Tracker,
    sas: &[SaDetails<Instant>],
    clock: &impl Fn(Instant) -> Timestamp,
    now: Instant,
) -> ConnectionDetails {
    let (settings, continuity) = (tracker.settings.as_deref(), &tracker.continuity);
    let sa = |sa: &SaDetails<Instant>| SaDetails {
        local_subnets: sa.local_subnets.clone(),
        peer_subnets: sa.peer_subnets.clone(),
        peer_address: sa.peer_address,
        next_rekey: sa.next_rekey.map(clock),
        last_packet_in: sa.last_packet_in.map(clock),
        last_packet_out: sa.last_packet_out.map(clock),
    };
    let last_drop = |LastDrop { time, reason, detail }| LastDrop { time: clock(time), reason, detail };
    ConnectionDetails {
        cause: tracker
            .verdict
            .as_ref()
            .and_then(|verdict| verdict.cause())
            .filter(|&cause| cause == Cause::PeerClosed),
        local_subnets: settings.map(|settings| settings.subnets.local().into()).unwrap_or_default(),
        peer_subnets: settings.map(|settings| settings.subnets.peer().into()).unwrap_or_default(),
        peer_address: tracker.tunnel().map(|tunnel| tunnel.peer),
        mtu: settings.map(|settings| settings.mtu),
        next_attempt: tracker.next_attempt().map(|due| clock(due.max(now))),
        sas: sas.iter().map(sa).collect(),
        drops: continuity.drops.clone(),
        last_drop: continuity.last_drop.clone().map(last_drop),
        quote: tracker.attempts.quote(now).filter(|_| tracker.established().is_none()).cloned(),
        is_as_found: continuity.is_as_found,
    }
}
