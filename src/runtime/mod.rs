//! The daemon: starts the tasks, feeds their events to the core, and performs its effects.

mod daemon;
mod effects;
pub mod host;
mod memory;
mod questions;

pub(crate) use daemon::serve;

pub use crate::compat::agent::run;
