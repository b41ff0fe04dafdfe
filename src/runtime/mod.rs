//! The running agent: starts the tasks, feeds their events to the core, and performs its effects.
//!
//! The main thread answers the heartbeat, so once that has started it touches no file. `pass_thread` and
//! `reload` take that work.

mod daemon;
mod effects;
pub mod host;
mod inputs;
mod ownership;
mod pass_thread;
mod questions;
mod recording;
mod reload;
mod startup;
mod state_folder;
mod wall_clock;
mod watchdog;

pub(crate) use daemon::serve;

pub use crate::compat::agent::run;

/// The main loop and its helpers log under this name, which operators may have in `default_log_levels`.
const LOGGER: &str = "neutron_ovn_vpn_agent::runtime::daemon";
