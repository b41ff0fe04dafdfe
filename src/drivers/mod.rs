//! The IPsec daemons. A driver makes one router's daemon match its job, and touches nothing that already does.

mod files;
mod libreswan;
mod site;
mod starter;
pub mod strongswan;

use anyhow::{Context, Result};
pub use site::{Events, Observations, Site};

use self::{libreswan::Pluto, starter::Starter, strongswan::charon::Installation};
use crate::{
    config::{DriverKind, IpsecDaemon, IpsecOptions, TemplatePaths},
    model::{DaemonEvent, Notify, RouterId},
};

pub enum Driver {
    StrongSwan(strongswan::Driver),
    Starter(files::Driver<Starter>),
    Libreswan(files::Driver<Pluto>),
}

impl Driver {
    /// Fails, naming what to install, if the daemon is missing.
    pub fn new(options: &IpsecOptions, events: Events) -> Result<Self> {
        if options.daemon == IpsecDaemon::Libreswan {
            return files::Driver::new(Pluto::find(options)?, options, events).map(Self::Libreswan);
        }
        let installation = Installation::find()?;
        let cause = if options.templates != TemplatePaths::default() {
            "a [strongswan] template is set"
        } else if !installation.has_plugin("vici") {
            "strongSwan's vici plugin is not installed (Debian has it in strongswan-swanctl)"
        } else {
            return strongswan::Driver::new(options, events).map(Self::StrongSwan);
        };
        let starter = Starter::new(installation, options)
            .with_context(|| format!("{cause}, so the starter is needed"))?;
        tracing::info!("driving strongSwan through ipsec.conf, because {cause}");
        files::Driver::new(starter, options, events).map(Self::Starter)
    }

    /// Adopts or starts the daemon, loads what is wanted, ends the SAs of all else, carries out the job's
    /// orders, and says how each wanted connection stands. From then on the daemon's events are passed on.
    ///
    /// Returns `None` if no daemon runs and `site.may_start` is false.
    pub async fn converge(&self, site: &Site<'_>) -> Result<Option<Observations>> {
        match self {
            Self::StrongSwan(driver) => driver.converge(site).await,
            Self::Starter(driver) => driver.converge(site).await,
            Self::Libreswan(driver) => driver.converge(site).await,
        }
    }

    /// Stops watching the router's daemon, which is about to be stopped.
    pub fn forget(&self, router: RouterId) {
        match self {
            Self::StrongSwan(driver) => driver.forget(router),
            Self::Starter(driver) => driver.forget(router),
            Self::Libreswan(driver) => driver.forget(router),
        }
    }
}

pub(crate) use site::Site as RouterContext;

/// The driver that the options select.
pub(crate) struct AnyDriver(Driver);

impl AnyDriver {
    pub fn new(options: &IpsecOptions, pinned: Option<DriverKind>, notify: Notify) -> Result<Self> {
        let (events, mut received) = tokio::sync::mpsc::unbounded_channel::<(RouterId, DaemonEvent)>();
        tokio::spawn(async move {
            while let Some((router, event)) = received.recv().await {
                notify(router, event.into());
            }
        });
        Ok(Self(match pinned {
            None => Driver::new(options, events)?,
            Some(DriverKind::Vici) => Driver::StrongSwan(strongswan::Driver::new(options, events)?),
            Some(DriverKind::Starter) => Driver::Starter(files::Driver::new(
                Starter::new(Installation::find()?, options)?,
                options,
                events,
            )?),
            Some(DriverKind::Libreswan) => {
                Driver::Libreswan(files::Driver::new(Pluto::find(options)?, options, events)?)
            }
        }))
    }

    pub async fn converge(&self, context: &RouterContext<'_>) -> Result<Option<Observations>> {
        self.0.converge(context).await
    }

    pub fn forget(&self, router: RouterId) {
        self.0.forget(router);
    }
}
