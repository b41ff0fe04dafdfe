//! The programs that run inside a namespace.

mod daemons;
mod inspect;
mod launch;
mod reaper;
mod sandbox;

pub use daemons::{daemons, routers_with_daemons, stop_daemons};
pub use launch::{Launch, find_program};
pub use reaper::reap;
pub(crate) use {
    daemons::{has_stranded_daemon, kill_daemons},
    inspect::{Inspection, is_daemon_busy, is_first_process},
    sandbox::{Sandbox, cgroup::remove as remove_cgroup},
};
