//! The programs that run inside a namespace.

mod daemons;
mod launch;
mod reaper;

pub use daemons::{daemons, routers_with_daemons, stop_daemons};
pub use launch::{Launch, find_program};
pub use reaper::reap;
