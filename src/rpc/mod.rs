//! oslo.messaging over RabbitMQ: calls to Neutron's `ipsec_driver`, and its requests to the agent.

mod settings;
mod transport_url;

pub use settings::{Failover, Layout, Login, Settings, Tls, TlsVersion};
pub use transport_url::{Broker, TransportUrl, TransportUrlError};
