//! Events from RabbitMQ, the Southbound database and the local Open vSwitch.

use std::time::Instant;

use crate::{
    agent::{
        links::PortState,
        state::{Agent, LOGGER},
    },
    model::{Depth, PortId, Registration, RpcEvent, SouthboundEvent, SwitchEvent},
};

impl Agent {
    pub(super) fn on_rpc(&mut self, event: RpcEvent, now: Instant) {
        match event {
            RpcEvent::Connected => {
                let follows_outage = self.fetcher.last_answer.is_some() || self.links.broker.is_up();
                if follows_outage {
                    self.fetcher.announcer.for_a_while(now);
                }
                self.links.broker.set_up(now);
                self.links.can_call = true;
                self.fetcher.mark_stale(now);
            }
            RpcEvent::Disconnected(cause) => {
                self.links.broker.set_down(cause, now);
                self.links.can_call = false;
            }
            RpcEvent::Unattended(cause) => {
                self.links.broker.set_up(now);
                self.links.neutron.set_down(cause, now);
                self.links.can_call = false;
            }
            RpcEvent::Updated(router) => self.fetcher.cast_received(router, now),
            RpcEvent::Added(routers) => self.expect_routers(routers, now),
            RpcEvent::Removed(router) => {
                self.fetcher.mark_removed(router);
                if let Some(hosted) = self.routers.hosted_mut(router) {
                    hosted.is_unscheduled = true;
                }
                if self.links.can_call {
                    self.remove(router, now);
                } else {
                    // The cast waited in the queue, and the router may have come back since. The fetch that
                    // follows the connect decides.
                    self.fetcher.mark_named([router]);
                }
            }
        }
    }

    pub(super) fn on_southbound(&mut self, event: SouthboundEvent, now: Instant) {
        match event {
            SouthboundEvent::Disconnected(cause) => self.links.southbound.set_down(cause, now),
            SouthboundEvent::Unregistered => {
                self.links.southbound.set_down("not registered: is ovn-controller running?".into(), now);
                self.links.registration = None;
            }
            SouthboundEvent::Registered(registration) => self.on_registered(registration, now),
            SouthboundEvent::Announced => {
                if let Some(at) = self.fetcher.announcer.finish(now) {
                    self.fetcher.request(at);
                }
            }
            SouthboundEvent::Lapsed => self.fetcher.mark_stale(now),
            SouthboundEvent::Lag(lag) => self.links.heartbeat_lag = lag,
        }
    }

    fn on_registered(&mut self, registration: Registration, now: Instant) {
        let follows_outage = self.links.registration.is_some() && !self.links.southbound.is_up();
        if follows_outage {
            self.fetcher.announcer.for_a_while(now);
        }
        self.links.southbound.set_up(now);
        self.links.registration = Some((registration, now));
        if let Some(mismatch) = self.links.host_mismatch() {
            tracing::error!(target: LOGGER, "{mismatch}; nothing is removed until they agree");
        }
        self.fetcher.announcer.forget_committed();
        self.fetcher.mark_unproven();
        self.fetcher.mark_stale(now);
    }

    pub(super) fn on_switch(&mut self, event: SwitchEvent, now: Instant) {
        match event {
            SwitchEvent::Connected { encap_ip } => {
                self.links.switch.set_up(now);
                self.links.encap_ip = encap_ip;
                self.converge_all(now);
            }
            SwitchEvent::Disconnected(cause) => self.links.switch.set_down(cause, now),
            SwitchEvent::Port { id, plugged: false, .. } => self.on_port(id, PortState::Unplugged, now),
            SwitchEvent::Port { id, bound: false, .. } => self.on_port(id, PortState::Plugged, now),
            SwitchEvent::Port { id, .. } => self.on_port(id, PortState::Bound, now),
        }
    }

    /// A lost port stops only a router that is being moved away. Any other runs on, since ovn-controller already
    /// drops the traffic of a port that is not bound here.
    fn on_port(&mut self, port: PortId, after: PortState, now: Instant) {
        use PortState::{Bound, Plugged, Unplugged};

        let before = self.links.set_port(port, after);
        let owner = self.routers.all_hosted_mut().find(|(_, hosted)| hosted.transit.has_port(port));
        let Some((id, hosted)) = owner else { return };
        hosted.wake(now);
        let is_external = hosted.transit.is_external_port(port);
        if is_external {
            let was_taken_away = before == Bound && after == Plugged;
            hosted.unbound_since = was_taken_away.then_some(now);
        }
        if is_external && before != Bound && after == Bound {
            hosted.retry_now(now);
            return;
        }
        let (is_moving, is_listed) = (hosted.kept_until.is_some(), self.routers.lifecycle(id).is_listed());
        match (before, after) {
            // A fetch now could take back the next router that is on its way.
            (Bound, Plugged) if is_moving && !is_listed => self.remove(id, now),
            // The running pass has plugged the port itself.
            (Unplugged | Plugged, Plugged) if self.passes.is_running(id) => {}
            // Only a pass that has failed may have needed the internal port to carry traffic.
            (Plugged, Bound) if self.passes.failures(id) == 0 => {}
            (Bound, Plugged) => {
                // The router may have moved without our hearing of it.
                self.fetcher.mark_stale(now);
                self.passes.request(id, Depth::Full);
            }
            _ => self.passes.request(id, Depth::Full),
        }
    }
}
