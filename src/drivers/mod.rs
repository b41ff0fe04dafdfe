//! The IPsec daemons. A driver makes one router's daemon match its job, and touches nothing that already does.
//!
//! A driver is the one `supervisor`, which decides, with a back end, which translates: `vici`, `starter` or
//! `libreswan`. The first two share `charon`, and the last two share `templates`.

pub(crate) mod algorithms;
mod backend;
pub(crate) mod charon;
pub(crate) mod context;
pub(crate) mod events;
#[cfg(fuzzing)]
#[path = "../../fuzz/drivers.rs"]
pub mod fuzz;
mod libreswan;
mod names;
mod selection;
mod spelling;
mod starter;
mod startup;
mod state;
mod supervisor;
mod templates;
pub(crate) mod vici;

use anyhow::{Context, Result};
pub use context::Observations;
pub(crate) use context::RouterContext;

use self::{
    charon::Installation,
    libreswan::Pluto,
    starter::Starter,
    supervisor::{Common, Supervisor},
    vici::Vici,
};
pub use crate::compat::drivers::{Driver, Events, Site, strongswan};
use crate::{
    config::{Additions, DriverKind, IpsecDaemon, IpsecOptions, TemplatePaths, Workarounds},
    model::{Notify, RouterId},
    namespace::Sandbox,
};

/// The daemon that a driver would start.
#[derive(Default)]
pub(crate) struct Installed {
    pub description: String,
    pub missing_plugins: Vec<&'static str>,
    pub lacks_ikev1: bool,
}

/// The driver that the options select.
pub(crate) enum AnyDriver {
    Vici(Supervisor<Vici>),
    Starter(Supervisor<Starter>),
    Libreswan(Supervisor<Pluto>),
}

impl AnyDriver {
    /// Fails, naming what to install, if the daemon is missing.
    pub fn new(options: &IpsecOptions, additions: &Additions, notify: Notify) -> Result<Self> {
        let paths = &additions.sandbox;
        let sandbox = (!paths.is_off).then(|| Sandbox {
            read_only: [options.strongswan_config_area.clone()]
                .into_iter()
                .chain(paths.read_only.clone())
                .collect(),
            writable: paths.writable.clone(),
        });
        let common = Common {
            notify,
            workarounds: Workarounds::of_chassis(options, additions.data_path),
            exceptions: additions.workarounds.clone(),
            sandbox,
        };
        match additions.driver {
            Some(kind) => Self::of_kind(kind, options, common),
            None => Self::choose(options, common),
        }
    }

    fn of_kind(kind: DriverKind, options: &IpsecOptions, common: Common) -> Result<Self> {
        Ok(match kind {
            DriverKind::Vici => Self::Vici(Supervisor::new(Vici::find(options)?, common)),
            DriverKind::Starter => Self::Starter(Supervisor::new(Starter::find(options)?, common)),
            DriverKind::Libreswan => Self::Libreswan(Supervisor::new(Pluto::find(options)?, common)),
        })
    }

    fn choose(options: &IpsecOptions, common: Common) -> Result<Self> {
        if options.daemon == IpsecDaemon::Libreswan {
            return Self::of_kind(DriverKind::Libreswan, options, common);
        }
        let installation = Installation::find()?;
        let cause = if options.templates != TemplatePaths::default() {
            "a [strongswan] template is set"
        } else if !installation.has_plugin("vici") {
            vici::NO_PLUGIN
        } else {
            return Self::of_kind(DriverKind::Vici, options, common);
        };
        let starter = Self::of_kind(DriverKind::Starter, options, common)
            .with_context(|| format!("{cause}, so the starter is needed"))?;
        tracing::info!("driving strongSwan through ipsec.conf, because {cause}");
        Ok(starter)
    }

    /// Says what is installed. It starts no daemon, and blocks.
    pub fn installed(&self) -> Result<Installed> {
        match self {
            Self::Vici(_) => Installation::find()?.describe("vici"),
            Self::Starter(_) => Installation::find()?.describe("starter"),
            Self::Libreswan(supervisor) => Ok(Installed {
                description: format!("{}, under the libreswan driver", supervisor.backend().release),
                ..Installed::default()
            }),
        }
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

    /// Does what can be done without a new configuration, after `converge` has failed: ends the SAs that are not
    /// wanted, carries out the orders, and says how the connections stand. Returns `None` if no daemon answers.
    pub async fn salvage(&self, context: &RouterContext<'_>) -> Result<Option<Observations>> {
        match self {
            Self::Vici(supervisor) => supervisor.salvage(context).await,
            Self::Starter(supervisor) => supervisor.salvage(context).await,
            Self::Libreswan(supervisor) => supervisor.salvage(context).await,
        }
    }

    /// Has the next full pass replace the router's daemon. Returns false if there is none.
    pub fn restart(&self, router: RouterId) -> bool {
        match self {
            Self::Vici(supervisor) => supervisor.restart(router),
            Self::Starter(supervisor) => supervisor.restart(router),
            Self::Libreswan(supervisor) => supervisor.restart(router),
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
