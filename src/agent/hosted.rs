//! One router that this chassis runs: what each pass over it is given, and what follows from the outcome.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    admission::Demand,
    daemon::{Activity, DaemonChange, DaemonState, PassKind},
    details::RouterDetails,
    gateway::GatewayState,
    links::Links,
    restarts::Restarts,
    tracker::{RouterHealth, Tracker},
    transit::TransitState,
};
use crate::model::{
    Change, ConnectionId, Depth, Job, Observed, Outcome, Router, RouterId, ServiceId, Status, Wanted,
};

/// A packet that is sent before OVN has bound the port is lost. After this long an attempt is made anyway.
const BINDING_TIMEOUT: Duration = Duration::from_secs(30);
/// The wait is shorter while OVN has marked no port as bound, because old versions never do.
const UNMARKED_BINDING_TIMEOUT: Duration = Duration::from_secs(5);
/// This many full passes must fail in a row before a connection's status shows it.
const LASTING_FAILURES: u32 = 3;

#[derive(Debug)]
pub struct Hosted {
    pub router: Arc<Router>,
    /// Each of the router's connections has one tracker.
    pub trackers: BTreeMap<ConnectionId, Tracker>,
    pub transit: TransitState,
    /// Only a router of the L3 agent has one, and it has no transit ports.
    pub gateway: Option<GatewayState>,
    pub details: RouterDetails,
    pub daemon: DaemonState,
    pub activity: Activity,
    restarts: Restarts,
    /// When OVN took the external port away, unless it has given it back.
    pub unbound_since: Option<Instant>,
    /// Until when the router runs on without being ours, because it is being moved.
    pub kept_until: Option<Instant>,
    /// A cast has said that Neutron takes the router from this chassis.
    pub is_unscheduled: bool,
    /// Where Neutron had the ports when it last told of them.
    pub port_hosts: BTreeSet<String>,
    /// Why the last full pass did not finish.
    pub failure: Option<String>,
    running_pass: Option<RunningPass>,
    pub last_pass_began: Instant,
    /// When `advance` must next review the router.
    wake_at: Option<Instant>,
}

/// What the pass that is running was given.
#[derive(Debug)]
struct RunningPass {
    depth: Depth,
    kind: PassKind,
    wanted: BTreeMap<ConnectionId, Wanted>,
}

/// What the rest of the core allows a pass to do.
#[derive(Clone, Copy)]
pub struct Permissions {
    /// The pass may begin the attempts that are due.
    pub may_initiate: bool,
    /// The server stands behind the settings, so the pass may store them.
    pub is_confirmed: bool,
}

impl Hosted {
    pub fn new(now: Instant) -> Self {
        Self {
            router: Arc::default(),
            trackers: BTreeMap::new(),
            transit: TransitState::new(now),
            gateway: None,
            details: RouterDetails::default(),
            daemon: DaemonState::Awaited,
            activity: Activity::Busy,
            restarts: Restarts::new(),
            unbound_since: None,
            kept_until: None,
            is_unscheduled: false,
            port_hosts: BTreeSet::new(),
            failure: None,
            running_pass: None,
            last_pass_began: now,
            wake_at: Some(now),
        }
    }

    /// Returns whether anything has changed.
    pub fn update(&mut self, router: Router, now: Instant) -> bool {
        if *self.router == router {
            return false;
        }
        self.note_edits(&router, now);
        self.trackers.retain(|id, _| router.connections.contains_key(id));
        for (&id, connection) in &router.connections {
            let tracker = self.trackers.entry(id).or_insert_with(|| Tracker::new(now));
            tracker.update(router.enables(connection), &connection.settings, now);
        }
        self.router = Arc::new(router);
        // Deleting a router's services and making them again gives it new ports.
        self.transit.request(now);
        true
    }

    /// Forgets all that was seen of the connections, which are now another host's.
    pub fn start_afresh(&mut self, now: Instant) {
        let router = std::mem::take(&mut self.router);
        (self.trackers, self.details) = Default::default();
        self.update(Router::clone(&router), now);
    }

    /// Returns whether the agent has done for the router what it can do at its start.
    pub fn has_had_turn(&self) -> bool {
        self.daemon.is_set_up() || self.transit.error.is_some()
    }

    /// Returns whether this host judges the router's connections, and tells Neutron and the history.
    pub fn speaks(&self) -> bool {
        self.gateway.as_ref().is_none_or(GatewayState::speaks)
    }

    pub fn lacks_gateway(&self) -> bool {
        self.gateway.as_ref().is_some_and(|gateway| !gateway.is_ready())
    }

    pub fn is_standby(&self) -> bool {
        self.gateway.as_ref().is_some_and(GatewayState::is_standby)
    }

    pub fn retry_now(&mut self, now: Instant) {
        for tracker in self.trackers.values_mut() {
            tracker.attempts.retry_now(now);
        }
    }

    /// Returns when to replace the daemon.
    pub fn lose_daemon(&mut self, now: Instant) -> Instant {
        self.daemon = self.daemon.after(DaemonChange::Lost, now);
        self.activity = Activity::Busy;
        self.trackers.values_mut().for_each(Tracker::lose_daemon);
        self.retry_now(now);
        self.restarts.schedule(now)
    }

    pub fn ports_are_bound(&self, links: &Links) -> bool {
        if let Some(gateway) = &self.gateway {
            return gateway.is_ready();
        }
        let Some(transit) = &self.transit.details else { return true };
        links.is_bound(transit.external.id) && links.is_bound(transit.internal.id)
    }

    /// Returns from when a packet to a peer stands a chance.
    fn reachable_from(&self, links: &Links, now: Instant) -> Option<Instant> {
        if let Some(gateway) = &self.gateway {
            return gateway.is_ready().then_some(now);
        }
        if self.transit.details.as_ref().is_none_or(|transit| links.is_bound(transit.external.id)) {
            return Some(now);
        }
        let timeout = if links.ovn_marks_bound_ports { BINDING_TIMEOUT } else { UNMARKED_BINDING_TIMEOUT };
        Some(self.daemon.answering_since()? + timeout)
    }

    fn next_attempt(&self, links: &Links, now: Instant) -> Option<Instant> {
        if !self.daemon.is_answering() {
            return None;
        }
        let first_due = self.trackers.values().filter_map(Tracker::next_attempt).min()?;
        Some(first_due.max(self.reachable_from(links, now)?))
    }

    /// Returns the attempts that are due, and wait only for their turn.
    pub fn demand(&self, links: &Links, now: Instant) -> Option<Demand> {
        if now < self.next_attempt(links, now)? {
            return None;
        }
        let mut due = self.trackers.values().filter(|tracker| tracker.is_attempt_due(now));
        Some(Demand {
            count: due.clone().count(),
            is_repeated: due.all(|tracker| tracker.attempts.has_tried),
        })
    }

    pub fn awaits_peer(&self) -> bool {
        self.trackers.values().any(|tracker| tracker.attempts.awaits_answer())
    }

    pub fn wake(&mut self, now: Instant) {
        self.wake_at = Some(now);
    }

    pub fn is_awake(&self, now: Instant) -> bool {
        self.wake_at.is_some_and(|at| at <= now)
    }

    /// Whatever is already overdue waits for a pass, whose end wakes the router.
    pub fn sleep(&mut self, links: &Links, now: Instant) {
        let connections = self.trackers.values().map(|tracker| tracker.deadline(now));
        let deadlines = connections.chain([self.next_attempt(links, now)]).flatten();
        self.wake_at = deadlines.filter(|&at| at > now).min();
    }

    pub fn deadlines(&self) -> [Option<Instant>; 2] {
        [self.wake_at, self.transit.deadline()]
    }

    pub fn start_pass(
        &mut self,
        id: RouterId,
        depth: Depth,
        permissions: Permissions,
        links: &Links,
        now: Instant,
    ) -> Job {
        let is_reachable = self.reachable_from(links, now).is_some_and(|from| from <= now);
        let may_initiate = permissions.may_initiate && is_reachable;
        let wanted: BTreeMap<_, _> =
            self.trackers.iter().filter_map(|(&id, tracker)| Some((id, tracker.wanted()?))).collect();
        let orders = self
            .trackers
            .iter_mut()
            .filter_map(|(&id, tracker)| Some((id, tracker.take_order(may_initiate, now)?)))
            .collect();
        let transit = self.transit.details.clone();
        let knows_ports = transit.is_some() || self.gateway.is_some();
        let kind = if depth == Depth::Full && knows_ports { PassKind::SetUp } else { PassKind::Visit };
        self.running_pass = Some(RunningPass { depth, kind, wanted: wanted.clone() });
        self.last_pass_began = now;
        Job {
            id,
            router: self.router.clone(),
            transit,
            encap_ip: links.encap_ip,
            is_confirmed: permissions.is_confirmed,
            wanted,
            depth,
            orders,
        }
    }

    /// Ignores what the pass found of settings that have changed since it began.
    pub fn finish_pass(&mut self, outcome: Outcome, now: Instant) {
        // The pass may date from before the router left and came back.
        let Some(pass) = self.running_pass.take() else { return };
        let Outcome { mut tunnels, failure } = outcome;
        let has_answered = tunnels.is_some();
        for tracker in self.trackers.values_mut() {
            tracker.finish_orders(has_answered);
        }
        if pass.depth == Depth::Full {
            self.failure = failure;
        } else if failure.is_some() {
            // The full pass that follows will know more.
            return;
        }
        let change =
            if has_answered { DaemonChange::Answered(pass.kind) } else { DaemonChange::Silent(pass.kind) };
        self.daemon = self.daemon.after(change, now);
        for (id, tracker) in &mut self.trackers {
            if pass.wanted.get(id) == tracker.wanted().as_ref() {
                let seen = tunnels.as_mut().map(|tunnels| tunnels.remove(id).unwrap_or(Observed::Down));
                tracker.observe(seen, now);
            }
        }
    }

    /// Brings every verdict and warning up to date, and logs each change.
    pub fn update_verdicts(&mut self, id: RouterId, links: &Links, failed_passes: u32, now: Instant) {
        let pass_failure = self.failure.as_deref().filter(|_| failed_passes >= LASTING_FAILURES);
        let health = RouterHealth {
            ports_are_bound: self.ports_are_bound(links),
            failure: self
                .transit
                .lasting_error()
                .or(pass_failure)
                .or(self.gateway.as_ref().and_then(GatewayState::failure)),
        };
        for (connection, tracker) in &mut self.trackers {
            let has_changed = tracker.update_verdict(health, now);
            let project = &self.router.connections[connection].labels.project;
            for (_, change) in &tracker.continuity.changes {
                if let Change::Drop(reason, detail) = change {
                    tracing::info!(router = %id, project, %connection, %reason, detail, "the tunnel dropped");
                }
            }
            if has_changed && let Some(verdict) = &tracker.verdict {
                tracing::info!(
                    router = %id,
                    project,
                    %connection,
                    reason = verdict.cause().map(tracing::field::display),
                    detail = verdict.detail,
                    "connection is {}",
                    verdict.status()
                );
            }
        }
        self.details.update(id, &self.router, &self.trackers, self.transit.details.as_deref(), links.profile);
    }

    pub fn trackers_of(&self, service: ServiceId) -> impl Iterator<Item = (ConnectionId, &Tracker)> {
        let connections = self.router.connections.values().zip(&self.trackers);
        connections
            .filter(move |(connection, _)| connection.service == service)
            .map(|(_, (&id, tracker))| (id, tracker))
    }

    /// A service is `ACTIVE` while its daemon has any of its connections, even if all are down.
    pub fn service_status(&self, service: ServiceId) -> Option<Status> {
        let worst = self.trackers_of(service).filter_map(|(_, tracker)| tracker.status()).max()?;
        let is_loaded = self.trackers_of(service).any(|(_, tracker)| tracker.is_loaded());
        Some(if is_loaded { Status::Active } else { worst })
    }
}
