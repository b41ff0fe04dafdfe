//! The OVSDB protocol (RFC 7047 and ovsdb-server(7)), and the two databases that the agent uses.
//!
//! Each layer uses those before it: `codec` cuts bytes into messages, `connection` keeps one socket
//! alive, `session` vets a server and feeds a `replica`, and `dialer` finds a server among the
//! remotes. `southbound`, `switch` and `bfd` know the tables.
//!
//! The ovsdb-client crate serves for its schema types alone. Its transport ends at the first two
//! messages that share a read, and never answers a probe.

mod bfd;
pub mod codec;
mod connection;
mod dialer;
mod error;
mod replica;
mod session;
mod settings;
pub(crate) mod southbound;
mod switch;
mod transport;

pub(crate) use bfd::watch_sessions;
pub use error::Error;
pub use settings::{InvalidRemote, Remote, SouthboundSettings, SwitchSettings, TlsFiles};
pub use switch::{PlugRequest, Switch, SwitchPort};
