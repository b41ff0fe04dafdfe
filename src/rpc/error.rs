//! Why a call failed.

use std::time::Duration;

use crate::model::{Invalid, SubnetId};

/// The text never holds a key or a password. That is why it leaves out the message of a server's
/// exception, which can quote database rows.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The link was down, or went down before the reply came.
    #[error("{0}")]
    Unavailable(String),
    #[error("ipsec_driver is not answering: no reply to {method} within {timeout:?}")]
    Timeout { method: &'static str, timeout: Duration },
    #[error("Neutron answered {method} with {class}; its RPC server's log has the details")]
    Remote { method: &'static str, class: String },
    #[error("Neutron's reply to {method} is unusable: {why}")]
    Malformed { method: &'static str, why: Invalid },
    #[error("Neutron has no VPN gateway port for the router")]
    NoGateway,
    #[error("Neutron does not know the external subnet {0}")]
    NoSubnet(SubnetId),
}
