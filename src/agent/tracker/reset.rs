//! An operator's request to end one connection's SAs. It stands until a pass has carried it out.

use super::Tracker;
use crate::model::Observed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reset {
    None,
    /// The next pass will be given the order.
    Requested,
    /// The running pass has the order.
    Ordered,
}

/// What comes of a request to reset a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResetOutcome {
    /// The SAs end, and the agent negotiates new ones.
    Renegotiates,
    /// The SAs end, and only the peer can begin again.
    WaitsForPeer,
    /// The SAs end, and the connection goes on with older settings, because the present ones are invalid.
    UsesLastValidSettings,
    /// The SAs end once the router has a daemon that answers.
    WaitsForDaemon,
    /// Nothing happens, because the connection is disabled.
    Disabled,
    /// Nothing happens, because no SA could take the place of one that ended.
    Invalid,
    /// Nothing happens, because the peer's name has no address.
    Unresolved,
}

impl ResetOutcome {
    pub fn is_accepted(self) -> bool {
        !matches!(self, Self::Disabled | Self::Invalid | Self::Unresolved)
    }
}

impl Tracker {
    pub(crate) fn reset(&mut self, is_daemon_answering: bool) -> ResetOutcome {
        let outcome = self.reset_outcome(is_daemon_answering);
        if outcome.is_accepted() {
            self.reset = Reset::Requested;
        }
        outcome
    }

    fn reset_outcome(&self, is_daemon_answering: bool) -> ResetOutcome {
        let has_tunnel = self.tunnel().is_some();
        if !self.is_enabled {
            ResetOutcome::Disabled
        } else if !has_tunnel && self.invalid.is_none() && self.lookup.is_some() {
            ResetOutcome::Unresolved
        } else if !has_tunnel || matches!(self.seen, Some(Observed::Refused(_))) {
            ResetOutcome::Invalid
        } else if !self.initiates() {
            ResetOutcome::WaitsForPeer
        } else if self.invalid.is_some() {
            ResetOutcome::UsesLastValidSettings
        } else if !is_daemon_answering {
            ResetOutcome::WaitsForDaemon
        } else {
            ResetOutcome::Renegotiates
        }
    }

    /// A pass that could not list the SAs may not have ended them either, so the next one gets the order again.
    /// No attempt is made in between, so the order never ends an SA that the reset itself has brought.
    pub fn finish_orders(&mut self, has_daemon_answered: bool) {
        if self.reset == Reset::Ordered {
            self.reset = if has_daemon_answered { Reset::None } else { Reset::Requested };
        }
    }
}
