//! Events from this chassis: its daemons, its namespaces, its disk, and the passes over them.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tracing::{info, warn};

use crate::{
    agent::{
        daemon::Activity,
        events::Trace,
        lifecycle::{Change, Lifecycle},
        state::{Agent, LOGGER},
        tracker::Tracker,
    },
    model::{self, Depth, Notice, Outcome, Router, RouterId, Transit},
};

/// A full pass this often repairs drift that raises no event.
const FULL_PASS_INTERVAL: Duration = Duration::from_secs(600);

impl Agent {
    /// Takes in what a daemon's watcher has noticed, as `handle` takes in an event.
    pub(crate) fn handle_notice(&mut self, id: RouterId, notice: Notice, now: Instant) {
        let Some(hosted) = self.routers.hosted_mut(id) else { return };
        hosted.wake(now);
        match notice {
            Notice::SasChanged => {
                hosted.activity = Activity::Busy;
                self.passes.request(id, Depth::Tunnels);
            }
            Notice::PassNeeded => self.passes.request(id, Depth::Tunnels),
            Notice::Details(details) => {
                for (connection, tracker) in &mut hosted.trackers {
                    tracker.set_inherited(details.inherited.contains_key(connection), now);
                }
                hosted.details.reported = *details;
            }
            Notice::Idle => {
                hosted.activity = Activity::Idle;
                self.passes.request(id, Depth::Tunnels);
            }
            Notice::Busy => hosted.activity = Activity::Busy,
            Notice::Lost => {
                let replace_at = hosted.lose_daemon(now);
                self.passes.request_at(id, replace_at);
            }
            Notice::Gateway(gateway) => self.on_gateway(id, gateway, now),
            Notice::Sightings(sightings) => hosted.details.sightings = sightings,
            Notice::Failed(connection, _)
            | Notice::Logged(connection, _)
            | Notice::Ending(connection, ..)
            | Notice::Interrupted(connection)
            | Notice::Rekeyed { connection, .. }
            | Notice::Quoted(connection, _) => {
                if let Some(tracker) = hosted.trackers.get_mut(&connection) {
                    tell_connection(tracker, notice, now);
                }
            }
        }
    }

    pub(super) fn on_drift(&mut self, id: RouterId, now: Instant) {
        if let Some(hosted) = self.routers.hosted_mut(id) {
            hosted.wake(now);
            self.passes.request(id, Depth::Full);
        }
    }

    pub(super) fn on_found(&mut self, traces: BTreeMap<RouterId, Trace>, now: Instant) {
        for (id, trace) in traces {
            self.routers.apply(id, Change::Found(trace), now);
            if matches!(self.routers.lifecycle(id), Lifecycle::Leftover(_)) && self.fetcher.is_certain() {
                self.remove(id, now);
            }
        }
    }

    pub(super) fn on_restored(&mut self, id: RouterId, router: Router, transit: Box<Transit>, now: Instant) {
        if self.fetcher.last_answer.is_some() {
            return;
        }
        self.routers.apply(id, Change::Restored, now);
        let Some(hosted) = self.routers.hosted_mut(id) else { return };
        info!(target: LOGGER, router = %id, "restoring a router from disk until Neutron answers");
        hosted.update(router, now);
        self.journal.list(id, &hosted.router);
        hosted.transit.set_details(transit);
        hosted.wake(now);
        self.passes.request(id, Depth::Full);
    }

    pub(super) fn on_passed(&mut self, id: RouterId, outcome: Outcome, now: Instant) {
        if let Some(failure) = &outcome.failure {
            self.log_failed_pass(id, failure);
        }
        self.passes.finish(id, outcome.failure.is_some(), now);
        if let Some(hosted) = self.routers.hosted_mut(id) {
            hosted.wake(now);
            hosted.finish_pass(outcome, now);
            self.passes.request_at(id, now + FULL_PASS_INTERVAL);
        } else if self.passes.forget_if_done(id) {
            self.routers.apply(id, Change::TornDown, now);
        }
    }

    fn log_failed_pass(&self, id: RouterId, failure: &str) {
        let is_repeated = match self.routers.hosted(id) {
            Some(hosted) => hosted.failure.as_deref() == Some(failure),
            None => self.passes.failures(id) > 0,
        };
        // The link's own line says what an outage of Open vSwitch holds up.
        if !is_repeated && self.links.switch.is_up() {
            warn!(target: LOGGER, router = %id, "{failure}; trying again");
        }
    }
}

fn tell_connection(tracker: &mut Tracker, notice: Notice, now: Instant) {
    match notice {
        Notice::Failed(_, failure) => tracker.failed(failure, now),
        Notice::Ending(_, cause, words) => tracker.continuity.hear(cause, &words, now),
        Notice::Interrupted(_) => tracker.interrupted(now),
        Notice::Rekeyed { is_ike, .. } => {
            tracker.continuity.changes.push((now, model::Change::Rekey { is_ike }))
        }
        Notice::Quoted(_, quote) => tracker.attempts.hear(quote, now),
        _ => {}
    }
}
