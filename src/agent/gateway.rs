//! Whether this host speaks for a router of the L3 agent.
//!
//! Every host of an HA router is given its connections, and the server does not check who reports. So a host is
//! silent until a pass has shown that it has the router's address, or that the router has no other host.

use crate::model::Gateway;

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
    pub fn has_seen(&self, gateway: &Gateway) -> bool {
        self.seen.as_ref() == Some(gateway)
    }

    pub fn update(&mut self, gateway: Gateway) {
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

    pub fn speaks(&self) -> bool {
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
