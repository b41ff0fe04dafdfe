//! How each event changes the state. The handlers are grouped by where their events come from.

mod answers;
mod chassis;
mod l3;
mod links;
mod operator;

use std::time::Instant;

use super::{
    events::Event,
    lifecycle::Change,
    state::{Agent, LOGGER},
};
use crate::model::{Depth, Entry, RouterId};

impl Agent {
    /// Takes in one event. The caller calls `advance` after a batch of them.
    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Rpc(event) => self.on_rpc(event, now),
            Event::Southbound(event) => self.on_southbound(event, now),
            Event::Switch(event) => self.on_switch(event, now),

            Event::Daemon(id, event) => self.handle_notice(id, event.into(), now),
            Event::Drift(id) => self.on_drift(id, now),
            Event::Found(traces) => self.on_found(traces, now),
            Event::Restored(id, router, transit) => self.on_restored(id, router, transit, now),
            Event::Passed(id, outcome) => self.on_passed(id, outcome, now),

            Event::Resynchronise => self.on_resynchronise(now),
            Event::Reset(connection) => {
                self.reset(connection, now);
            }
            Event::Refresh => self.on_refresh(now),

            Event::Fetched(Ok(listing)) => self.on_listing(listing, now),
            Event::Fetched(Err(error)) => self.on_failed_fetch(error, now),
            Event::TransitFetched(id, result) => self.on_transit(id, result, now),
            Event::Reported(result) => self.on_reported(result, now),
            Event::Resolved(id, connection, name, found) => {
                self.on_resolved(id, connection, &name, found, now)
            }
        }
    }

    /// Has `advance` review every router. Frequent events wake only the router that they concern, because with
    /// a thousand tunnels this would be most of the agent's work.
    fn wake_all(&mut self, now: Instant) {
        for (_, hosted) in self.routers.all_hosted_mut() {
            hosted.wake(now);
        }
    }

    fn converge_all(&mut self, now: Instant) {
        for (id, hosted) in self.routers.all_hosted_mut() {
            hosted.wake(now);
            self.passes.request(id, Depth::Full);
        }
    }

    /// Gives a router up, unless a move keeps it running. It is `Removing` until its teardown has succeeded.
    fn remove(&mut self, id: RouterId, now: Instant) {
        if !self.routers.lifecycle(id).is_held() || self.keep_while_moving(id, now) {
            return;
        }
        tracing::info!(target: LOGGER, router = %id, "the router is no longer on this chassis");
        let mut has_moved = false;
        if let Some(hosted) = self.routers.hosted_mut(id) {
            self.reporter.forget(id, &hosted.router);
            self.journal.collect(hosted);
            has_moved = hosted.lacks_gateway()
                || hosted.is_unscheduled
                || hosted.kept_until.is_some()
                || hosted.unbound_since.is_some();
        }
        self.journal.add(if has_moved { Entry::MovedAway(id) } else { Entry::Listed(id, Vec::new()) });
        self.admission.forget(id);
        self.routers.apply(id, Change::Removed, now);
        self.passes.request(id, Depth::Full);
    }
}
