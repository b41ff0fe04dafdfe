//! One router that this chassis is to run.

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    admission::Demand,
    links::Links,
    tracker::{Surroundings, Tracker},
};
use crate::{
    model::{
        ConnectionId, Depth, Job, Observed, Outcome, PortId, Router, RouterId, ServiceId, Status, Transit,
        Wanted,
    },
    retry::Backoff,
};

/// A packet sent before OVN has bound the port is lost. After this long we try anyway.
const BINDING_PATIENCE: Duration = Duration::from_secs(30);
/// The same while OVN has told of no binding at all.
const BLIND_PATIENCE: Duration = Duration::from_secs(5);
/// A daemon that lasts this long is replaced without delay the next time.
const STABLE_DAEMON: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Hosted {
    pub router: Arc<Router>,
    pub trackers: BTreeMap<ConnectionId, Tracker>,
    pub transit: TransitState,
    /// The server's last answer did not list it. It keeps running, and nothing is reported for it.
    pub is_doubted: bool,
    /// When OVN took its external port away, unless it has it again.
    pub unbound_since: Option<Instant>,
    /// Why the last full pass did not finish.
    pub failure: Option<String>,
    /// When `advance` must next look at it. An event that concerns it makes that now.
    pub wake: Option<Instant>,
    /// Some status may differ from what the server has acknowledged.
    pub may_have_news: bool,
    /// Its next pass may begin the attempts that are due.
    pub is_admitted: bool,
    /// Its daemon has done nothing since the last look, so a poll would find nothing.
    pub is_settled: bool,
    first_pass: Progress,
    /// What the running pass was given.
    given: Option<(Depth, BTreeMap<ConnectionId, Wanted>)>,
    /// When its daemon first answered with these ports; `None` while it does not.
    answering_since: Option<Instant>,
    pub last_look: Instant,
    last_loss: Option<Instant>,
    restarts: Backoff,
}

/// Of the first full pass that knows the router's ports.
#[derive(Debug, PartialEq)]
enum Progress {
    Waiting,
    Running,
    Ended,
}

#[derive(Debug)]
pub struct TransitState {
    /// The last good details, which outlive a failure to fetch newer ones.
    pub details: Option<Arc<Transit>>,
    pub due: Option<Instant>,
    pub error: Option<String>,
    failures: u32,
    backoff: Backoff,
}

impl TransitState {
    /// Returns whether that calls for a pass.
    pub fn fetched(&mut self, fetched: Result<Box<Transit>, String>, now: Instant) -> bool {
        match fetched {
            Ok(details) => {
                (self.error, self.failures) = (None, 0);
                self.backoff.reset();
                let before = self.details.replace(details.into());
                before != self.details
            }
            Err(error) => {
                self.error = Some(error);
                self.failures += 1;
                self.due = self.due.or(Some(now + self.backoff.next_delay()));
                self.details.is_none() && self.failures == 1
            }
        }
    }

    pub fn has_port(&self, port: PortId) -> bool {
        self.details
            .as_ref()
            .is_some_and(|details| details.external.id == port || details.internal.id == port)
    }
}

impl Hosted {
    pub fn new(now: Instant) -> Self {
        let backoff = |first| Backoff::exact(Duration::from_millis(first), Duration::from_secs(30));
        Self {
            router: Arc::default(),
            trackers: BTreeMap::new(),
            transit: TransitState {
                details: None,
                due: Some(now),
                error: None,
                failures: 0,
                backoff: backoff(1000),
            },
            is_doubted: false,
            unbound_since: None,
            failure: None,
            wake: Some(now),
            may_have_news: true,
            is_admitted: false,
            is_settled: false,
            first_pass: Progress::Waiting,
            given: None,
            answering_since: None,
            last_look: now,
            last_loss: None,
            restarts: backoff(250),
        }
    }

    /// Returns whether anything has changed.
    pub fn update(&mut self, router: Router, now: Instant) -> bool {
        if *self.router == router {
            return false;
        }
        self.trackers.retain(|id, _| router.connections.contains_key(id));
        for (&id, connection) in &router.connections {
            let tracker = self.trackers.entry(id).or_insert_with(|| Tracker::new(now));
            tracker.update(router.enables(connection), &connection.settings, now);
        }
        self.router = Arc::new(router);
        // Deleting a router's services and making them again gives it new ports.
        self.transit.due = Some(now);
        true
    }

    pub fn has_had_turn(&self) -> bool {
        self.first_pass == Progress::Ended || self.transit.error.is_some()
    }

    pub fn hurry(&mut self, now: Instant) {
        self.trackers.values_mut().for_each(|tracker| tracker.hurry(now));
    }

    /// Returns when to replace the daemon: at once, unless it keeps dying.
    pub fn lose_daemon(&mut self, now: Instant) -> Instant {
        (self.answering_since, self.is_settled) = (None, false);
        self.trackers.values_mut().for_each(|tracker| tracker.hurry(now));
        let is_repeated = self.last_loss.is_some_and(|last| now < last + STABLE_DAEMON);
        if !is_repeated {
            self.restarts.reset();
        }
        *self.last_loss.insert(if is_repeated { now + self.restarts.next_delay() } else { now })
    }

    pub fn ports_are_bound(&self, links: &Links) -> bool {
        self.transit
            .details
            .as_ref()
            .is_none_or(|t| links.is_bound(t.external.id) && links.is_bound(t.internal.id))
    }

    /// From when an attempt makes sense.
    fn reachable_from(&self, links: &Links, now: Instant) -> Option<Instant> {
        match &self.transit.details {
            Some(transit) if !links.is_bound(transit.external.id) => Some(
                self.answering_since?
                    + if links.ovn_tells_of_binding { BINDING_PATIENCE } else { BLIND_PATIENCE },
            ),
            _ => Some(now),
        }
    }

    fn next_attempt(&self, links: &Links, now: Instant) -> Option<Instant> {
        self.answering_since?;
        Some(
            self.trackers
                .values()
                .filter_map(Tracker::next_attempt)
                .min()?
                .max(self.reachable_from(links, now)?),
        )
    }

    /// The attempts that are due, and wait only for their turn.
    pub fn demand(&self, links: &Links, now: Instant) -> Option<Demand> {
        self.next_attempt(links, now).filter(|&at| at <= now && !self.is_admitted)?;
        let due =
            || self.trackers.values().filter(|tracker| tracker.next_attempt().is_some_and(|at| at <= now));
        Some(Demand { count: due().count(), is_repeated: due().all(|tracker| tracker.attempts.has_tried) })
    }

    pub fn is_negotiating(&self) -> bool {
        self.is_admitted || self.trackers.values().any(|tracker| tracker.attempts.awaits_answer())
    }

    pub fn is_answering(&self) -> bool {
        self.answering_since.is_some()
    }

    /// Whatever is already overdue waits for a pass, whose end wakes the router.
    pub fn sleep(&mut self, links: &Links, now: Instant) {
        let connections = self.trackers.values().map(|tracker| tracker.deadline(now));
        self.wake = connections.chain([self.next_attempt(links, now)]).flatten().filter(|&at| at > now).min();
    }

    pub fn job(
        &mut self,
        id: RouterId,
        depth: Depth,
        links: &Links,
        is_confirmed: bool,
        now: Instant,
    ) -> Job {
        let may_initiate = mem::take(&mut self.is_admitted)
            && self.reachable_from(links, now).is_some_and(|from| from <= now);
        let wanted: BTreeMap<_, _> =
            self.trackers.iter().filter_map(|(&id, tracker)| Some((id, tracker.wanted()?))).collect();
        let orders = self
            .trackers
            .iter_mut()
            .filter_map(|(&id, tracker)| Some((id, tracker.take_order(may_initiate, now)?)));
        let orders = orders.collect();
        (self.given, self.last_look) = (Some((depth, wanted.clone())), now);
        let (router, transit) = (self.router.clone(), self.transit.details.clone());
        if depth == Depth::Full && transit.is_some() && self.first_pass == Progress::Waiting {
            self.first_pass = Progress::Running;
        }
        Job {
            id,
            router,
            transit,
            encap_ip: links.encap_ip,
            is_confirmed: is_confirmed && !self.is_doubted,
            wanted,
            depth,
            orders,
        }
    }

    /// Ignores what a pass found of settings that have changed since it began.
    pub fn passed(&mut self, mut outcome: Outcome, now: Instant) {
        let Some((depth, given)) = self.given.take() else { return };
        if self.first_pass == Progress::Running {
            self.first_pass = Progress::Ended;
        }
        if depth == Depth::Full {
            self.failure = outcome.failure;
        } else if outcome.failure.is_some() {
            // The full pass that follows will know more.
            return;
        }
        self.answering_since = outcome.tunnels.as_ref().map(|_| self.answering_since.unwrap_or(now));
        for (id, tracker) in &mut self.trackers {
            if given.get(id) == tracker.wanted().as_ref() {
                tracker.observe(
                    outcome.tunnels.as_mut().map(|tunnels| tunnels.remove(id).unwrap_or(Observed::Down)),
                    now,
                );
            }
        }
    }

    /// Brings every verdict up to date, and logs each change. One failure may be a passing one.
    pub fn judge(&mut self, id: RouterId, links: &Links, failed_passes: u32, now: Instant) {
        let lacks_details = self.transit.details.is_none() && self.transit.failures > 1;
        let failure = if lacks_details { &self.transit.error } else { &self.failure };
        let failure = failure.as_deref().filter(|_| lacks_details || failed_passes > 2);
        let surroundings = Surroundings { ports_are_bound: self.ports_are_bound(links), failure };
        for (connection, tracker) in &mut self.trackers {
            if tracker.judge(surroundings, now)
                && let Some(verdict) = &tracker.verdict
            {
                tracing::info!(
                    router = %id,
                    project = self.router.connections[connection].labels.project,
                    %connection,
                    reason = verdict.reason.map(|reason| tracing::field::display(reason.as_str())),
                    detail = verdict.detail,
                    "connection is {}",
                    verdict.status()
                );
            }
        }
    }

    pub fn trackers_of(&self, service: ServiceId) -> impl Iterator<Item = (ConnectionId, &Tracker)> + Clone {
        let connections = self.router.connections.values().zip(&self.trackers);
        connections
            .filter(move |(connection, _)| connection.service == service)
            .map(|(_, (&id, tracker))| (id, tracker))
    }

    /// A service is `ACTIVE` while its daemon has any of its connections, even if all are down.
    pub fn service_status(&self, service: ServiceId) -> Option<Status> {
        let trackers = self.trackers_of(service).map(|(_, tracker)| tracker);
        let statuses = trackers.clone().filter_map(|tracker| Some(tracker.verdict.as_ref()?.status()));
        let worst = statuses.max()?;
        Some(if trackers.into_iter().any(Tracker::is_loaded) { Status::Active } else { worst })
    }
}
