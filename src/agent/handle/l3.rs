//! Events that only the L3 profile has: namespaces and gateways that come and go.

use std::time::Instant;

use tracing::info;

use crate::{
    agent::state::{Agent, LOGGER},
    model::{Depth, Entry, Gateway, RouterId},
};

impl Agent {
    /// A namespace of the L3 agent has come or gone. Reports wait, since the router may be another host's by now.
    pub(crate) fn handle_namespace_change(&mut self, id: RouterId, now: Instant) {
        self.fetcher.mark_stale(now);
        self.fetcher.cast_received([id], now);
        if self.routers.hosted(id).is_some() {
            self.passes.request(id, Depth::Full);
        }
    }

    pub(super) fn on_gateway(&mut self, id: RouterId, gateway: Gateway, now: Instant) {
        let Some(hosted) = self.routers.hosted_mut(id) else { return };
        let Some(state) = hosted.gateway.as_mut().filter(|state| !state.has_seen(&gateway)) else {
            return;
        };
        let spoke = state.speaks();
        state.update(gateway);
        let (speaks, is_ready, is_standby) = (state.speaks(), state.is_ready(), state.is_standby());
        let has_arrived = speaks && std::mem::take(&mut state.is_arriving);
        hosted.retry_now(now);
        if spoke && speaks && !is_ready {
            // This is also how a move begins.
            self.fetcher.mark_stale(now);
        }
        if speaks && !spoke {
            self.journal.list(id, &hosted.router);
        }
        if spoke && !speaks {
            self.reporter.forget(id, &hosted.router);
            self.admission.forget(id);
            self.journal.collect(hosted);
            hosted.start_afresh(now);
        }
        if is_standby {
            info!(target: LOGGER, router = %id, "the router stands by on this host");
        }
        if !speaks && (spoke || is_standby) {
            self.journal.add(Entry::MovedAway(id));
        }
        if has_arrived {
            self.on_arrival(id, now);
        }
    }
}
