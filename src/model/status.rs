//! What the agent says of a tunnel: one word to Neutron, and a reason to the operator.

use std::collections::BTreeMap;

use super::{ConnectionId, ServiceId, words};

words!(Status, "status" { Active = "ACTIVE", Down = "DOWN", Error = "ERROR" });

words!(
    /// Why a connection is not `ACTIVE`.
    Reason, "reason" {
    Connecting = "connecting",
    NoResponse = "no-response",
    AuthenticationFailed = "authentication-failed",
    NoIkeProposal = "no-ike-proposal",
    NoEspProposal = "no-esp-proposal",
    SelectorsRefused = "selectors-refused",
    DeadPeer = "dead-peer",
    WaitingForPeer = "waiting-for-peer",
    UnresolvedPeer = "unresolved-peer",
    InvalidConfiguration = "invalid-configuration",
    PortNotBound = "port-not-bound",
    Disabled = "disabled",
    LocalFailure = "local-failure",
});

impl Reason {
    /// `ERROR` is for what no retry against the peer can mend.
    pub fn status(self) -> Status {
        match self {
            Self::UnresolvedPeer | Self::InvalidConfiguration | Self::LocalFailure => Status::Error,
            _ => Status::Down,
        }
    }
}

/// One entry of `update_status`. It is always sent with the pending flag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceReport {
    pub id: ServiceId,
    pub status: Status,
    pub connections: BTreeMap<ConnectionId, Status>,
}
