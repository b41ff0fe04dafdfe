//! The program's entry points, its needs of the host, and its timers.

use std::{fmt::Debug, fs::File, path::Path, process::ExitCode, time::Duration};

use anyhow::Result;
use neutron_ovn_vpn_agent::{
    cli,
    config::{Arguments, Config},
    logging,
    retry::{self, Backoff},
    runtime::{self, host},
};

use super::{any, awaits};

functions! {
    cli::main() -> ExitCode;
    host::check_capabilities() -> Result<()>;
    host::lock(&Path) -> Result<File>;
    host::raise_open_file_limit() -> ();
    Backoff::new(Duration, Duration) -> Backoff;
    Backoff::exact(Duration, Duration) -> Backoff;
    Backoff::next_delay(&mut Backoff) -> Duration;
    Backoff::reset(&mut Backoff) -> ();
}

async_functions! {
    runtime::run(&Arguments, &Config, &logging::Handle) -> Result<()>;
    retry::next_beat() -> ();
    retry::next_multiple(Duration) -> ();
}

constants! {
    retry::BEAT: Duration;
}

traits! {
    [Clone + Debug + Send + Sync] for Backoff;
}
