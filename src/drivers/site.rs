//! What every driver works on, and how it reports.

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    model::{ConnectionId, DaemonEvent, Job, Observed, RouterId},
    namespace::{self, Namespace},
    storage,
};

pub type Events = UnboundedSender<(RouterId, DaemonEvent)>;
pub type Observations = BTreeMap<ConnectionId, Observed>;

pub struct Site<'a> {
    pub job: &'a Job,
    pub namespace: &'a Namespace,
    /// `<config_base_dir>/<router>`, as with the Python agent. It may not exist yet.
    pub directory: &'a Path,
    /// False while the namespace's network is not known to be ready.
    pub may_start: bool,
    /// The namespace was made in this pass, so it holds no process and no SA.
    pub is_new: bool,
}

impl Site<'_> {
    /// Clears the way for a new daemon: no process, no SA or policy in the kernel, and an empty directory.
    pub async fn clear(&self) -> Result<()> {
        if !self.is_new {
            namespace::stop_daemons(Some(self.namespace), self.directory).await?;
            self.namespace.flush_ipsec().await?;
        }
        storage::remove(self.directory)?;
        storage::create_directory(self.directory)
    }
}
