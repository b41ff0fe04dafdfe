//! The L3 profile's part of the core: whether this host speaks for a router, and what follows when that changes.
//!
//! Every host of an HA router is given its connections, and the server does not check who reports. So a host is
//! silent until a pass has shown that it has the router's address, or that the router has no other host.

use std::time::Instant;

use tracing::info;

use super::{
    hosted::Hosted,
    state::{Agent, LOGGER},
};
use crate::model::{Depth, Entry, Gateway, RouterId};

#[derive(Debug, Default)]
pub struct GatewayState {
    /// What the last full pass saw.
    seen: Option<Gateway>,
    /// This outlasts the namespace, and is `None` until that has had a port.
    is_ha: Option<bool>,
    /// The router has been at work elsewhere.
    pub is_arriving: bool,
}

impl GatewayState {
    fn update(&mut self, gateway: Gateway) {
        self.is_ha = match gateway {
            Gateway::Absent => self.is_ha,
            Gateway::Standby => Some(true),
            // An HA router that is being taken apart loses its VRRP port first.
            Gateway::Unready => self.is_ha.or(Some(false)),
            Gateway::Ready { is_ha, .. } => Some(is_ha),
        };
        self.is_arriving |= gateway == Gateway::Standby;
        self.seen = Some(gateway);
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.seen, Some(Gateway::Ready { .. }))
    }

    pub fn is_standby(&self) -> bool {
        self.seen == Some(Gateway::Standby)
    }

    fn speaks(&self) -> bool {
        self.is_ready() || self.is_ha == Some(false)
    }

    /// Returns why no daemon can run.
    pub fn failure(&self) -> Option<&'static str> {
        (self.seen == Some(Gateway::Absent))
            .then_some("the L3 agent has not set up the router's gateway on this host")
    }

    pub fn problem(&self) -> Option<&'static str> {
        let unready = "the router's external port is down or lacks its address; see the L3 agent's log";
        self.failure().or((self.seen == Some(Gateway::Unready)).then_some(unready))
    }
}

impl Hosted {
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
}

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
        let Some(state) = hosted.gateway.as_mut().filter(|state| state.seen.as_ref() != Some(&gateway))
        else {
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

#[cfg(test)]
mod tests {
    use super::{Gateway::*, *};

    #[test]
    fn a_host_speaks_only_where_no_other_can_have_the_router() {
        let ready = |is_ha| Ready { is_ha, next_hops: Vec::new() };
        let table = [
            (vec![Absent, Standby, ready(true), Standby], [false, false, true, false]),
            (vec![Absent, Unready, ready(false), Absent], [false, true, true, true]),
            (vec![ready(true), Unready, Absent, ready(false)], [true, false, false, true]),
            (vec![ready(false), Absent, Standby, Absent], [true, true, false, false]),
        ];
        for (story, expected) in table {
            let mut state = GatewayState::default();
            let speaks = story.iter().map(|gateway| {
                state.update(gateway.clone());
                state.speaks()
            });
            assert_eq!(speaks.collect::<Vec<_>>(), expected, "{story:?}");
        }
    }
}
