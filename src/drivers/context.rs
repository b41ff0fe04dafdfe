//! The router that a driver works on, and where its daemon lives.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    model::{ConnectionId, Job, Observed},
    namespace::{self, Launch, Namespace, Sandbox},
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
        self.clear_directory()
    }

    pub(crate) fn clear_directory(&self) -> Result<()> {
        storage::remove(self.directory)?;
        storage::create_directory(self.directory)
    }

    pub(crate) fn home(&self) -> Home {
        Home { namespace: self.namespace.clone(), directory: self.directory.into(), sandbox: None }
    }
}

/// A daemon's namespace and files, laid out as the Python agent lays them out.
#[derive(Clone)]
pub(crate) struct Home {
    pub namespace: Namespace,
    pub directory: PathBuf,
    /// What every router's daemon may see, unless the sandbox is off.
    pub sandbox: Option<Sandbox>,
}

impl Home {
    /// Prepares the daemon or one of its control programs, which can write only in the router's run directory.
    pub fn launch(&self, program: impl Into<PathBuf>) -> Launch {
        let mut sandbox = self.sandbox.clone();
        if let Some(sandbox) = &mut sandbox {
            sandbox.read_only.push(self.directory.clone());
            sandbox.writable.push(self.run());
        }
        Launch::new(program).confined_to(sandbox)
    }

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
