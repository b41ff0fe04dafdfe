//! `hold-nat-ports`: takes ESP out of UDP for every router, also while the agent is away.

use std::time::Duration;

use anyhow::Result;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{namespace::NatPorts, runtime::host};

const POLL: Duration = Duration::from_secs(5);

/// Runs until SIGTERM, which the first process of a container would otherwise ignore.
pub async fn hold_nat_ports() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    host::check_capabilities()?;
    host::raise_open_file_limit();
    let (ports, mut stop) = (NatPorts::default(), signal(SignalKind::terminate())?);
    loop {
        ports.hold_all().await?;
        if timeout(POLL, stop.recv()).await.is_ok() {
            return Ok(());
        }
    }
}
