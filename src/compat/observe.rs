//! The released views of a snapshot, which know of no details.

use std::{net::SocketAddr, path::Path};

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    model::snapshot::Snapshot,
    observe::{self, Asked, MainLoop, Metrics},
};

/// Binds the socket, and returns a future that serves for ever. The caller must hold the agent's lock.
pub fn listen(
    directory: &Path,
    main_loop: UnboundedSender<Asked>,
) -> Result<impl Future<Output = ()> + use<>> {
    Ok(observe::accept(observe::bind(directory)?.try_into()?, MainLoop::new(main_loop)))
}

/// Binds the address, and returns a future that serves for ever.
pub async fn serve_metrics(
    address: SocketAddr,
    metrics: Metrics,
    main_loop: UnboundedSender<Asked>,
) -> Result<impl Future<Output = ()>> {
    observe::export(address, metrics, MainLoop::new(main_loop)).await
}

pub fn show_status(snapshot: &Snapshot, now: Timestamp, coloured: bool) -> String {
    observe::show_overview(&snapshot.clone().into(), now, coloured, observe::NO_ROUTER)
}

impl Metrics {
    pub fn encode(&self, snapshot: &Snapshot, now: Timestamp) -> String {
        self.encode_overview(snapshot.clone().into(), now)
    }
}
