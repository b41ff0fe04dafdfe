//! The one owner of all that the agent knows, and how each event changes it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use tracing::{info, warn};

use super::{
    admission::Admission,
    doubt::Absence,
    events::{Event, Trace},
    fetch::Fetcher,
    hosted::Hosted,
    links::Links,
    passes::Passes,
    report::Reporter,
};
use crate::model::{
    DaemonEvent, Depth, Listing, Outcome, PortId, RouterId, RpcEvent, SouthboundEvent, SwitchEvent,
};

/// The backstop for drift that raises no event.
const FULL_PASS_INTERVAL: Duration = Duration::from_secs(600);
/// Counters this new are not read again for a viewer.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Options {
    pub host: String,
    pub resync_interval: Option<Duration>,
    pub poll_interval: Duration,
}

#[derive(Debug)]
pub struct Agent {
    pub(super) poll_interval: Duration,
    /// The poll backs up the daemons' events.
    pub(super) next_poll: Instant,
    pub(super) links: Links,
    pub(super) fetcher: Fetcher,
    pub(super) reporter: Reporter,
    pub(super) passes: Passes,
    pub(super) admission: Admission,
    pub(super) hosted: BTreeMap<RouterId, Hosted>,
    /// Found on this host, and neither listed by the server nor known to be gone. They are not touched.
    pub(super) leftovers: BTreeMap<RouterId, Trace>,
    /// The last answer said for certain which routers are ours.
    is_certain: bool,
    pub(super) fetching_transit: BTreeSet<RouterId>,
    /// Each router of the first answer has had its turn.
    pub(super) has_started: bool,
}

impl Agent {
    pub fn new(options: Options, now: Instant) -> Self {
        Self {
            poll_interval: options.poll_interval,
            next_poll: now + options.poll_interval,
            links: Links::new(options.host, now),
            fetcher: Fetcher::new(options.resync_interval),
            reporter: Reporter::new(),
            passes: Passes::default(),
            admission: Admission::default(),
            hosted: BTreeMap::new(),
            leftovers: BTreeMap::new(),
            is_certain: false,
            fetching_transit: BTreeSet::new(),
            has_started: false,
        }
    }

    /// Call `advance` after a batch of these.
    pub fn handle(&mut self, event: Event, now: Instant) {
        self.wake_concerned(&event, now);
        match event {
            Event::Rpc(event) => self.on_rpc(event, now),
            Event::Southbound(event) => self.on_southbound(event, now),
            Event::Switch(event) => self.on_switch(event, now),
            Event::Daemon(router, event) => self.on_daemon(router, event, now),
            Event::Drift(router) => self.revisit(router, Depth::Full),
            Event::Found(traces) => self.on_found(traces),
            Event::Restored(id, router, transit) if self.fetcher.last_answer.is_none() => {
                info!(router = %id, "restoring a router from disk until Neutron answers");
                self.leftovers.remove(&id);
                let hosted = self.hosted.entry(id).or_insert_with(|| Hosted::new(now));
                hosted.update(router, now);
                hosted.transit.fetched(Ok(transit), now);
                hosted.is_doubted = true;
                self.revisit(id, Depth::Full);
            }
            Event::Restored(..) => {}
            Event::Resynchronise => {
                self.fetcher.request(now);
                self.hosted.values_mut().for_each(|hosted| hosted.transit.due = Some(now));
                self.revisit_all();
            }
            Event::Reset(connection) => {
                for (&id, hosted) in &mut self.hosted {
                    if let Some(tracker) = hosted.trackers.get_mut(&connection) {
                        tracker.reset();
                        self.passes.request(id, Depth::Tunnels);
                    }
                }
            }
            Event::Refresh => {
                for (&id, hosted) in &self.hosted {
                    if now > hosted.last_look + FRESH
                        && hosted.trackers.values().any(|t| t.established().is_some())
                    {
                        self.passes.request(id, Depth::Tunnels);
                    }
                }
            }
            Event::Fetched(Ok(listing)) => self.on_listing(listing, now),
            Event::Fetched(Err(error)) => {
                if self.links.can_call && self.links.neutron.fault.as_ref() != Some(&error) {
                    warn!("waiting for Neutron: {error}");
                }
                self.links.neutron.set(Some(error), now);
                self.fetcher.failed(now);
            }
            Event::TransitFetched(id, fetched) => {
                self.fetching_transit.remove(&id);
                let Some(hosted) = self.hosted.get_mut(&id) else { return };
                if let Err(error) = &fetched
                    && self.links.can_call
                    && hosted.transit.error.as_ref() != Some(error)
                {
                    warn!(router = %id, "cannot get the router's ports from Neutron: {error}");
                }
                if hosted.transit.fetched(fetched, now) {
                    hosted.hurry(now);
                    self.passes.request(id, Depth::Full);
                }
            }
            Event::Reported(result) => {
                if let Err(error) = &result {
                    tracing::debug!("cannot report status yet: {error}");
                }
                self.reporter.finish(result.is_ok(), now);
            }
            Event::Resolved(id, connection, name, found) => {
                let tracker =
                    self.hosted.get_mut(&id).and_then(|hosted| hosted.trackers.get_mut(&connection));
                if tracker.is_some_and(|tracker| tracker.resolved(&name, found, now)) {
                    self.passes.request(id, Depth::Full);
                }
            }
            Event::Passed(id, outcome) => self.on_passed(id, outcome, now),
        }
    }

    /// With a thousand tunnels, looking at every router after every event would be most of the agent's work.
    fn wake_concerned(&mut self, event: &Event, now: Instant) {
        let concerns = |id: &RouterId, hosted: &Hosted| match event {
            Event::Daemon(router, _)
            | Event::Drift(router)
            | Event::TransitFetched(router, _)
            | Event::Resolved(router, ..)
            | Event::Passed(router, _) => router == id,
            Event::Switch(SwitchEvent::Port { id: port, .. }) => hosted.transit.has_port(*port),
            Event::Rpc(_) | Event::Southbound(_) | Event::Reported(Ok(())) => false,
            _ => true,
        };
        for (_, hosted) in self.hosted.iter_mut().filter(|(id, hosted)| concerns(id, hosted)) {
            hosted.wake = Some(now);
        }
    }

    fn revisit(&mut self, router: RouterId, depth: Depth) {
        if self.hosted.contains_key(&router) {
            self.passes.request(router, depth);
        }
    }

    fn revisit_all(&mut self) {
        self.hosted.keys().for_each(|&router| self.passes.request(router, Depth::Full));
    }

    /// A pass over a router that is not hosted tears it down.
    fn remove(&mut self, router: RouterId) {
        if self.hosted.remove(&router).is_some() | self.leftovers.remove(&router).is_some() {
            info!(%router, "the router is no longer on this chassis");
            self.passes.request(router, Depth::Full);
            self.admission.leave(router);
        }
    }

    fn on_rpc(&mut self, event: RpcEvent, now: Instant) {
        match event {
            RpcEvent::Connected => {
                if self.fetcher.last_answer.is_some() || self.links.broker.is_up() {
                    self.fetcher.announcer.for_a_while(now);
                }
                self.links.broker.set(None, now);
                self.links.can_call = true;
                self.fetcher.suspect(now);
            }
            RpcEvent::Disconnected(cause) => {
                self.links.broker.set(Some(cause), now);
                self.links.can_call = false;
            }
            RpcEvent::Unattended(cause) => {
                self.links.broker.set(None, now);
                self.links.neutron.set(Some(cause), now);
                self.links.can_call = false;
            }
            RpcEvent::Updated(router) => self.fetcher.cast(router, now),
            RpcEvent::Added(routers) => {
                self.fetcher.cast(routers, now);
                self.fetcher.doubt.unconfirm();
            }
            RpcEvent::Removed(router) if self.links.can_call => {
                self.fetcher.bury(router);
                self.remove(router);
            }
            // It waited in the queue, and the router may have come back since. The fetch after a connect decides.
            RpcEvent::Removed(router) => {
                self.fetcher.bury(router);
                self.fetcher.name([router]);
            }
        }
    }

    fn on_southbound(&mut self, event: SouthboundEvent, now: Instant) {
        let links = &mut self.links;
        match event {
            SouthboundEvent::Disconnected(cause) => links.southbound.set(Some(cause), now),
            SouthboundEvent::Unregistered => {
                links.southbound.set(Some("not registered: is ovn-controller running?".into()), now);
                links.registration = None;
            }
            SouthboundEvent::Registered(registration) => {
                if links.registration.is_some() && !links.southbound.is_up() {
                    self.fetcher.announcer.for_a_while(now);
                }
                links.southbound.set(None, now);
                (links.registration, links.announced) = (Some((registration, now)), None);
                if let Some(mismatch) = links.host_mismatch() {
                    tracing::error!("{mismatch}; nothing is removed until they agree");
                }
                self.fetcher.doubt.unconfirm();
                self.fetcher.suspect(now);
            }
            SouthboundEvent::Announced => {
                if self.fetcher.announcer.finish() {
                    links.announced = Some(now);
                    self.fetcher.request(links.known_from(now).unwrap_or(now));
                }
            }
            SouthboundEvent::Lapsed => self.fetcher.suspect(now),
            SouthboundEvent::Lag(lag) => links.heartbeat_lag = lag,
        }
    }

    fn on_switch(&mut self, event: SwitchEvent, now: Instant) {
        match event {
            SwitchEvent::Connected { encap_ip } => {
                self.links.switch.set(None, now);
                self.links.encap_ip = encap_ip;
                self.revisit_all();
            }
            SwitchEvent::Disconnected(cause) => self.links.switch.set(Some(cause), now),
            SwitchEvent::Port { id, plugged, bound } => self.on_port(id, plugged.then_some(bound), now),
        }
    }

    /// A port is never a reason to stop: ovn-controller already fences a chassis that has lost it.
    fn on_port(&mut self, port: PortId, bound: Option<bool>, now: Instant) {
        self.links.ovn_tells_of_binding |= bound == Some(true);
        let before = match bound {
            Some(bound) => self.links.ports.insert(port, bound),
            None => self.links.ports.remove(&port),
        };
        let Some((&id, hosted)) = self.hosted.iter_mut().find(|(_, hosted)| hosted.transit.has_port(port))
        else {
            return;
        };
        let is_external = hosted.transit.details.as_ref().is_some_and(|transit| transit.external.id == port);
        if is_external {
            hosted.unbound_since = ((before, bound) == (Some(true), Some(false))).then_some(now);
        }
        match (before, bound) {
            (None | Some(false), Some(true)) if is_external => hosted.hurry(now),
            (None | Some(false), Some(false)) if self.passes.is_running(id) => {}
            (Some(true), Some(false)) => {
                // The router may have moved without our hearing of it.
                self.fetcher.suspect(now);
                self.passes.request(id, Depth::Full);
            }
            _ => self.passes.request(id, Depth::Full),
        }
    }

    fn on_daemon(&mut self, id: RouterId, event: DaemonEvent, now: Instant) {
        let Some(hosted) = self.hosted.get_mut(&id) else { return };
        match event {
            DaemonEvent::Changed | DaemonEvent::Settled => {
                hosted.is_settled = event == DaemonEvent::Settled;
                self.passes.request(id, Depth::Tunnels);
            }
            DaemonEvent::Stirred => hosted.is_settled = false,
            DaemonEvent::Lost => self.passes.request_at(id, hosted.lose_daemon(now)),
            DaemonEvent::Failed(connection, reason) => {
                if let Some(tracker) = hosted.trackers.get_mut(&connection) {
                    tracker.failed(reason, now);
                }
            }
            DaemonEvent::Logged(..) => {}
        }
    }

    fn on_found(&mut self, traces: BTreeMap<RouterId, Trace>) {
        for (router, trace) in traces {
            if !self.hosted.contains_key(&router) && !self.passes.has(router) {
                self.leftovers.insert(router, trace);
                if self.is_certain && !self.fetcher.is_suspect() {
                    self.remove(router);
                }
            }
        }
    }

    fn on_listing(&mut self, mut listing: Listing, now: Instant) {
        let held: BTreeSet<_> = self.hosted.keys().chain(self.leftovers.keys()).copied().collect();
        let Some(absence) = self.fetcher.answered(&mut listing, &held, &self.links, now) else { return };
        if !self.links.neutron.is_up() {
            info!(routers = listing.routers.len(), "synchronised with Neutron");
        }
        self.links.neutron.set(None, now);
        self.reporter.compare(&listing.statuses);
        self.is_certain = absence == Absence::Gone;

        for &id in held.iter().filter(|id| !listing.routers.contains_key(id)) {
            if let Absence::Doubtful { gone, idle } = &absence
                && !gone.contains(&id)
                && !(*idle && self.carries_nothing(id))
            {
                if let Some(hosted) = self.hosted.get_mut(&id).filter(|hosted| !hosted.is_doubted) {
                    info!(router = %id, "Neutron does not list the router; keeping it until that is certain");
                    hosted.is_doubted = true;
                }
            } else {
                self.remove(id);
            }
        }
        for (id, router) in listing.routers {
            // A daemon that already runs is adopted without waiting for the ports.
            let is_running = self.leftovers.remove(&id) == Some(Trace::Running);
            let hosted = self.hosted.entry(id).or_insert_with(|| Hosted::new(now));
            hosted.is_doubted = false;
            let has_begun = hosted.transit.details.is_some() || self.passes.has(id);
            if hosted.update(router, now) && (is_running || has_begun) {
                self.passes.request(id, Depth::Full);
            }
        }
    }

    /// A restarting ovn-controller unbinds every port for a while, but then our registration is the newer.
    fn carries_nothing(&self, id: RouterId) -> bool {
        let unbound = self.hosted.get(&id).and_then(|hosted| hosted.unbound_since);
        self.leftovers.get(&id) == Some(&Trace::Idle)
            || unbound
                .zip(self.links.surely_registered_since())
                .is_some_and(|(at, registered)| at > registered)
    }

    fn on_passed(&mut self, id: RouterId, outcome: Outcome, now: Instant) {
        let hosted = self.hosted.get_mut(&id);
        if let Some(failure) = &outcome.failure {
            let is_repeated =
                hosted.as_ref().map_or(self.passes.failures(id) > 0, |h| h.failure == outcome.failure);
            // The link's own line says what an outage of Open vSwitch holds up.
            if !is_repeated && self.links.switch.is_up() {
                warn!(router = %id, "{failure}; trying again");
            }
        }
        self.passes.finish(id, outcome.failure.is_some(), now);
        match hosted {
            Some(hosted) => {
                hosted.passed(outcome, now);
                self.passes.request_at(id, now + FULL_PASS_INTERVAL);
            }
            None => self.passes.retire(id),
        }
    }
}
