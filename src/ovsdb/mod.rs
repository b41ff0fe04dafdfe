//! The OVSDB protocol (RFC 7047 and ovsdb-server(7)), and the two databases that the agent uses.

mod settings;

pub use settings::{InvalidRemote, Remote, SouthboundSettings, SwitchSettings, TlsFiles};
