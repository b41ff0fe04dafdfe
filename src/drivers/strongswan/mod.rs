//! strongSwan through VICI: one charon for each router, which outlives the agent.

pub mod algorithms;
pub mod charon;
pub mod diagnosis;
mod driver;
pub(super) mod layout;
mod load;
mod marker;
pub(super) mod progress;
mod requests;
pub(super) mod sas;
mod takeover;
mod tend;
pub mod vici;
mod watch;

pub use driver::Driver;
