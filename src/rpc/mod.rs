//! oslo.messaging over RabbitMQ: calls to Neutron's `ipsec_driver`, and its requests to the agent.
//!
//! ```text
//! neutron -> client -> session <- link (reconnects)      session: declare, transport, probe
//!    |                    |
//! listing, transit     server -> RpcEvent                wire: message, envelope
//! ```

mod availability;
mod client;
mod connection;
mod declare;
mod envelope;
mod error;
mod link;
mod listing;
mod message;
mod neutron;
mod peers;
mod probe;
mod publish;
#[cfg(test)]
mod recordings;
mod schema;
mod server;
mod session;
mod settings;
mod topology;
mod transit;
mod transport;
mod transport_url;

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;

pub use error::Error;
pub(crate) use link::Duties;
pub use neutron::Neutron;
pub(crate) use server::PeerHandler;
pub use settings::{Failover, Layout, Login, Settings, Tls, TlsVersion};
pub use transport_url::{Broker, TransportUrl, TransportUrlError};

use crate::model::RpcEvent;

/// The parsers of what arrives from the broker, without the broker.
pub mod wire {
    pub use super::{
        envelope::{MAX_BYTES, MAX_DEPTH, Unreadable, open},
        listing::read as read_listing,
        message::{Reply, Request},
        server::Server,
    };
}

/// Returns the handle for calls, and the task that keeps the link up. The task never ends;
/// dropping it closes the connection.
///
/// The link counts as connected only while a call can succeed: a broker is reachable, it accepts
/// publishers, and something consumes `ipsec_driver`. Neutron's requests are passed on regardless.
pub fn start(
    settings: Settings,
    events: UnboundedSender<RpcEvent>,
) -> (Neutron, impl Future<Output = ()> + Send + 'static) {
    start_with_duties(settings, events, Duties::default())
}

pub(crate) fn start_with_duties(
    settings: Settings,
    events: UnboundedSender<RpcEvent>,
    duties: Duties,
) -> (Neutron, impl Future<Output = ()> + Send + 'static) {
    let (availability, call_sender) = availability::Availability::new(events.clone());
    let client = Arc::new(client::Client::new(call_sender, &settings));
    (Neutron::new(client, settings.host.clone()), link::run(settings, availability, events, duties))
}
