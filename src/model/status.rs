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
    /// Returns the status to report. `ERROR` is for what no retry against the peer can mend.
    pub fn status(self) -> Status {
        match self {
            Self::UnresolvedPeer | Self::InvalidConfiguration | Self::LocalFailure => Status::Error,
            _ => Status::Down,
        }
    }

    /// What the operator should check.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Connecting => "A negotiation is under way. If it lasts, read the connection's logs.",
            Self::NoResponse => {
                "Check the peer's address, that it is running, and that UDP 500 and 4500 reach it."
            }
            Self::AuthenticationFailed => "Compare the pre-shared key and both identities with the peer's.",
            Self::NoIkeProposal => {
                "Compare the IKE policy with the peer's, and check that it expects our address."
            }
            Self::NoEspProposal => "Compare the IPsec policy, including its PFS group, with the peer's.",
            Self::SelectorsRefused => {
                "Compare the local and peer subnets with the peer's, which mirror them."
            }
            Self::DeadPeer => "The peer stopped answering. Check it and the path to it.",
            Self::WaitingForPeer => "Only the peer can begin this connection: have it initiate.",
            Self::UnresolvedPeer => "Check that this host can resolve the peer's name.",
            Self::InvalidConfiguration => "Correct the connection or its policies in Neutron.",
            Self::PortNotBound => {
                "Check ovn-controller or the L3 agent, and that Neutron binds the router's ports to this host."
            }
            Self::Disabled => "Set admin_state_up on the connection and on its VPN service.",
            Self::LocalFailure => {
                "Read the agent's log and the connection's logs: the fault is on this host."
            }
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
