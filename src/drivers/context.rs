//! The router that a driver works on, and where its daemon lives.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    model::{ConnectionId, Job, Observed},
    namespace::{self, Namespace},
    storage,
};

pub type Observations = BTreeMap<ConnectionId, Observed>;

pub struct RouterContext<'a> {
    pub job: &'a Job,
    pub namespace: &'a Namespace,
    /// The directory is `<config_base_dir>/<router>`, as with the Python agent. It may not exist yet.
    pub directory: &'a Path,
    /// No daemon may start while the namespace's network is not known to be ready.
    pub may_start: bool,
    /// The namespace was made in this pass, so it holds no process and no SA.
    pub is_new: bool,
}

impl RouterContext<'_> {
    /// Clears the way for a new daemon: no process, no SA or policy in the kernel, and an empty directory.
    pub async fn clear(&self) -> Result<()> {
        if !self.is_new {
            namespace::stop_daemons(Some(self.namespace), self.directory).await?;
            self.namespace.flush_ipsec().await?;
        }
        storage::remove(self.directory)?;
        storage::create_directory(self.directory)
    }

    pub(crate) fn home(&self) -> Home {
        Home { namespace: self.namespace.clone(), directory: self.directory.into() }
    }
}

/// A daemon's namespace and files, laid out as the Python agent lays them out.
#[derive(Clone)]
pub(crate) struct Home {
    pub namespace: Namespace,
    pub directory: PathBuf,
}

impl Home {
    pub fn etc(&self) -> PathBuf {
        self.directory.join("etc")
    }

    pub fn run(&self) -> PathBuf {
        run_directory(&self.directory)
    }
}

/// What the router's daemon sees as its run directory.
pub fn run_directory(directory: &Path) -> PathBuf {
    directory.join("var/run")
}
