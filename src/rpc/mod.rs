//! oslo.messaging over RabbitMQ: calls to Neutron's `ipsec_driver`, its requests to the agent, and the
//! agents' requests to each other (`peers`).
//!
//! ```text
//! neutron -> client -> session <- link (reconnects)      session: declare, transport, probe
//!    |                    |
//! listing, transit     server -> RpcEvent                wire: message, envelope
//! ```
//!
//! `connection` reads an IPsec site connection for `listing`. The AMQP connection is in `transport`.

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
pub(crate) use link::LinkOptions;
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

/// Logs in to each broker, and declares nothing. Returns each one's address, with whether Neutron's RPC server is
/// there or why the login fails.
pub(crate) async fn try_brokers(
    settings: &Settings,
    skips_name_check: bool,
) -> Vec<(String, Result<bool, String>)> {
    let try_one = async |broker: &Broker| {
        let outcome = match transport::connect(settings, broker, skips_name_check).await {
            Ok(transport) => Ok(probe::has_consumer(&transport.connection).await),
            Err(fault) => Err(fault.text),
        };
        (broker.to_string(), outcome)
    };
    futures::future::join_all(settings.brokers.iter().map(try_one)).await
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
    start_with_options(settings, events, LinkOptions::default())
}

pub(crate) fn start_with_options(
    settings: Settings,
    events: UnboundedSender<RpcEvent>,
    options: LinkOptions,
) -> (Neutron, impl Future<Output = ()> + Send + 'static) {
    let (availability, call_sender) = availability::Availability::new(events.clone());
    let client = Arc::new(client::Client::new(call_sender, &settings));
    (Neutron::new(client, settings.host.clone()), link::run(settings, availability, events, options))
}
