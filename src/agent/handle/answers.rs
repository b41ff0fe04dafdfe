//! Answers from Neutron and from DNS.

use std::{collections::BTreeSet, net::IpAddr, time::Instant};

use tracing::{debug, info, warn};

use crate::{
    agent::{
        events::Trace,
        fetch::Conclusion,
        lifecycle::{Change, Lifecycle},
        state::{Agent, LOGGER},
        trust::Absence,
    },
    model::{ConnectionId, Depth, HostName, Listing, Profile, Router, RouterId, Transit},
};

impl Agent {
    pub(super) fn on_listing(&mut self, mut listing: Listing, now: Instant) {
        let held: BTreeSet<_> = self.routers.ids_where(Lifecycle::is_held).collect();
        let is_first = self.fetcher.last_answer.is_none();
        let Some(conclusion) = self.fetcher.answered(&mut listing, &held, &self.links, now) else { return };
        if !self.links.neutron.is_up() {
            info!(target: LOGGER, routers = listing.routers.len(), "synchronised with Neutron");
        }
        self.links.neutron.set_up(now);
        self.reporter.compare(&listing.statuses);
        self.forget_abandoned_moves(now);
        for id in held.into_iter().filter(|id| !listing.routers.contains_key(id)) {
            self.on_omitted(id, &conclusion, now);
        }
        for (id, router) in listing.routers {
            // A router whose connections are all pending has not carried anything elsewhere.
            let has_run = router.connections.keys().any(|each| listing.statuses.contains_key(&each.0));
            let has_arrived = has_run && !is_first && !self.routers.lifecycle(id).is_held();
            self.on_listed(id, router, now);
            match self.routers.hosted_mut(id).and_then(|hosted| hosted.gateway.as_mut()) {
                Some(gateway) => gateway.is_arriving |= has_arrived,
                None if has_arrived => self.on_arrival(id, now),
                None => {}
            }
        }
        self.wake_all(now);
    }

    fn on_listed(&mut self, id: RouterId, router: Router, now: Instant) {
        // A daemon that already runs is adopted without waiting for the ports.
        let has_daemon = matches!(self.routers.lifecycle(id), Lifecycle::Leftover(Trace::Running));
        self.routers.apply(id, Change::Listed, now);
        let Some(hosted) = self.routers.hosted_mut(id) else { return };
        hosted.is_unscheduled = false;
        let is_l3 = self.links.profile == Profile::L3;
        if is_l3 {
            hosted.gateway.get_or_insert_default();
        }
        let has_begun = is_l3 || hosted.transit.details.is_some() || self.passes.has(id);
        if !hosted.update(router, now) {
            return;
        }
        if hosted.speaks() {
            self.journal.list(id, &hosted.router);
        }
        if has_daemon || has_begun {
            self.passes.request(id, Depth::Full);
        }
    }

    fn on_omitted(&mut self, id: RouterId, conclusion: &Conclusion, now: Instant) {
        let is_gone = match conclusion.absence {
            Absence::Meaningless => false,
            Absence::GoneIfNamed => conclusion.named.contains(&id),
            Absence::GoneIfNamedOrIdle => conclusion.named.contains(&id) || self.carries_no_traffic(id),
            Absence::Gone => true,
        };
        if is_gone {
            self.remove(id, now);
            return;
        }
        if self.routers.lifecycle(id).is_listed() {
            info!(target: LOGGER, router = %id, "Neutron does not list the router; keeping it until that is certain");
        }
        self.routers.apply(id, Change::Omitted, now);
    }

    fn carries_no_traffic(&self, id: RouterId) -> bool {
        match self.routers.lifecycle(id) {
            Lifecycle::Absent | Lifecycle::Removing | Lifecycle::Leftover(Trace::Idle) => true,
            Lifecycle::Leftover(Trace::Running) => false,
            // A restarting ovn-controller unbinds every port for a while, but then the registration is newer.
            Lifecycle::Listed(hosted) | Lifecycle::Unconfirmed(hosted) => hosted
                .unbound_since
                .zip(self.links.registered_since())
                .is_some_and(|(unbound, registered)| unbound > registered),
        }
    }

    pub(super) fn on_failed_fetch(&mut self, error: String, now: Instant) {
        self.fetcher.failed(now);
        if self.links.can_call && self.links.neutron.fault.as_ref() != Some(&error) {
            warn!(target: LOGGER, "waiting for Neutron: {error}");
        }
        self.links.neutron.set_down(error, now);
    }

    pub(super) fn on_transit(&mut self, id: RouterId, result: Result<Box<Transit>, String>, now: Instant) {
        let Some(hosted) = self.routers.hosted_mut(id) else {
            self.transit_calls.finish(id, None, result, now);
            return;
        };
        hosted.wake(now);
        if let Err(error) = &result
            && self.links.can_call
            && hosted.transit.error.as_ref() != Some(error)
        {
            warn!(target: LOGGER, router = %id, "cannot get the router's ports from Neutron: {error}");
        }
        if self.transit_calls.finish(id, Some(&mut hosted.transit), result, now) {
            hosted.retry_now(now);
            self.passes.request(id, Depth::Full);
        }
    }

    pub(super) fn on_reported(&mut self, result: Result<(), String>, now: Instant) {
        self.reporter.finish(result.is_ok(), now);
        if let Err(error) = result {
            debug!(target: LOGGER, "cannot report status yet: {error}");
        }
    }

    pub(super) fn on_resolved(
        &mut self,
        id: RouterId,
        connection: ConnectionId,
        name: &HostName,
        found: Result<Vec<IpAddr>, String>,
        now: Instant,
    ) {
        let Some(hosted) = self.routers.hosted_mut(id) else { return };
        hosted.wake(now);
        let Some(tracker) = hosted.trackers.get_mut(&connection) else { return };
        if tracker.finish_lookup(name, found, now) {
            self.passes.request(id, Depth::Full);
        }
    }
}
