//! The IPsec daemons. A driver makes one router's daemon match its job, and touches nothing that already does.
//!
//! A driver is the one `supervisor`, which decides, with a back end, which translates: `vici`, `starter` or
//! `libreswan`. The first two share `charon`, and the last two share `templates`.

pub(crate) mod algorithms;
mod backend;
pub(crate) mod charon;
pub(crate) mod context;
pub(crate) mod events;
mod libreswan;
mod names;
mod selection;
mod starter;
mod startup;
mod state;
mod supervisor;
mod templates;
pub(crate) mod vici;

use anyhow::{Context, Result};
pub use context::Observations;
pub(crate) use context::RouterContext;

use self::{charon::Installation, libreswan::Pluto, starter::Starter, supervisor::Supervisor, vici::Vici};
pub use crate::compat::drivers::{Driver, Events, Site, strongswan};
use crate::{
    config::{DriverKind, IpsecDaemon, IpsecOptions, TemplatePaths},
    model::{Notify, RouterId},
};

/// The driver that the options select.
pub(crate) enum AnyDriver {
    Vici(Supervisor<Vici>),
    Starter(Supervisor<Starter>),
    Libreswan(Supervisor<Pluto>),
}

impl AnyDriver {
    /// Fails, naming what to install, if the daemon is missing.
    pub fn new(options: &IpsecOptions, pinned: Option<DriverKind>, notify: Notify) -> Result<Self> {
        Ok(match pinned {
            Some(DriverKind::Vici) => Self::Vici(Supervisor::new(Vici::find(options)?, notify)),
            Some(DriverKind::Starter) => Self::Starter(Supervisor::new(Starter::find(options)?, notify)),
            Some(DriverKind::Libreswan) => Self::Libreswan(Supervisor::new(Pluto::find(options)?, notify)),
            None => Self::choose(options, notify)?,
        })
    }

    fn choose(options: &IpsecOptions, notify: Notify) -> Result<Self> {
        if options.daemon == IpsecDaemon::Libreswan {
            return Self::new(options, Some(DriverKind::Libreswan), notify);
        }
        let installation = Installation::find()?;
        let cause = if options.templates != TemplatePaths::default() {
            "a [strongswan] template is set"
        } else if !installation.has_plugin("vici") {
            vici::NO_PLUGIN
        } else {
            return Self::new(options, Some(DriverKind::Vici), notify);
        };
        let starter = Self::new(options, Some(DriverKind::Starter), notify)
            .with_context(|| format!("{cause}, so the starter is needed"))?;
        tracing::info!("driving strongSwan through ipsec.conf, because {cause}");
        Ok(starter)
    }

    /// Adopts or starts the daemon, loads what is wanted, ends the SAs of all else, carries out the job's
    /// orders, and says how each wanted connection stands. From then on the daemon is watched.
    ///
    /// Returns `None` if no daemon runs and `context.may_start` is false.
    pub async fn converge(&self, context: &RouterContext<'_>) -> Result<Option<Observations>> {
        match self {
            Self::Vici(supervisor) => supervisor.converge(context).await,
            Self::Starter(supervisor) => supervisor.converge(context).await,
            Self::Libreswan(supervisor) => supervisor.converge(context).await,
        }
    }

    /// Stops watching the router's daemon, which is about to be stopped.
    pub fn forget(&self, router: RouterId) {
        match self {
            Self::Vici(supervisor) => supervisor.forget(router),
            Self::Starter(supervisor) => supervisor.forget(router),
            Self::Libreswan(supervisor) => supervisor.forget(router),
        }
    }
}
