//! The driver of daemons that read `ipsec.conf`: pluto, and charon under its starter.
//!
//! The files lie where the Python agent puts them and the daemon sees the same mounts, so one that the
//! Python agent started is driven like our own.

mod configuration;
mod daemon;
mod driver;
mod marker;
mod notices;
mod plan;
mod state;
mod templates;
mod variables;
mod watch;

pub use configuration::{Files, Section, digest};
pub use daemon::{Changes, Daemon, Dialect, LogReader, Place, Refusals, Tunnels, last_words, relatives};
pub use driver::Driver;
pub use state::{Child, Definition, Ike, State};
pub use templates::BuiltIn;
