//! The IPsec daemons. A driver makes one router's daemon match its job, and touches nothing that already does.

mod site;
pub mod strongswan;

use anyhow::Result;
pub use site::{Events, Observations, Site};

use crate::{
    config::{IpsecDaemon, IpsecOptions},
    model::RouterId,
};

pub enum Driver {
    StrongSwan(strongswan::Driver),
}

impl Driver {
    /// Fails, naming what to install, if the daemon is missing.
    pub fn new(options: &IpsecOptions, events: Events) -> Result<Self> {
        match options.daemon {
            IpsecDaemon::StrongSwan => strongswan::Driver::new(options, events).map(Self::StrongSwan),
            IpsecDaemon::Libreswan => anyhow::bail!("the Libreswan driver is not available"),
        }
    }

    /// Adopts or starts the daemon, loads what is wanted, ends the SAs of all else, carries out the job's
    /// orders, and says how each wanted connection stands. From then on the daemon's events are passed on.
    ///
    /// Returns `None` if no daemon runs and `site.may_start` is false.
    pub async fn converge(&self, site: &Site<'_>) -> Result<Option<Observations>> {
        match self {
            Self::StrongSwan(driver) => driver.converge(site).await,
        }
    }

    /// Stops watching the router's daemon, which is about to be stopped.
    pub fn forget(&self, router: RouterId) {
        match self {
            Self::StrongSwan(driver) => driver.forget(router),
        }
    }
}
