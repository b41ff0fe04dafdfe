//! What can go wrong between the agent and an ovsdb-server.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Transport(String),
    #[error("the server closed the connection")]
    Closed,
    #[error("no answer to {what} within {after:?}")]
    Timeout { what: &'static str, after: Duration },
    #[error("the server does not speak OVSDB: {0}")]
    Protocol(String),
    #[error("the server refused: {0}")]
    Refused(String),
    #[error("the server has no {0}")]
    Missing(String),
    #[error("the server is cut off from its cluster or from the source of its relay")]
    CutOff,
    #[error("the server's data is older than what was already seen")]
    Stale,
    #[error("not connected to the local Open vSwitch database")]
    Disconnected,
    #[error("Open vSwitch has no bridge {0}: check [OVS] integration_bridge, and that ovn-controller runs")]
    NoBridge(String),
    #[error("the name {0} is taken by a bond or by a port with other interfaces")]
    NameTaken(String),
    #[error("something else keeps changing port {0}")]
    Contended(String),
    #[error("port {name} was not changed within {after:?}: check that ovs-vswitchd and ovsdb-server run")]
    PortTimeout { name: String, after: Duration },
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            // How rustls reports a peer that closes without saying so.
            std::io::ErrorKind::UnexpectedEof => Self::Closed,
            _ => Self::Transport(error.to_string()),
        }
    }
}
