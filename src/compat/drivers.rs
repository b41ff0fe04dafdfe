//! The released items of `drivers`.

use std::{panic::AssertUnwindSafe, path::Path};

use anyhow::Result;
use tokio::sync::mpsc::UnboundedSender;

use super::notify_through;
pub use crate::drivers::context::RouterContext as Site;
use crate::{
    config::{Additions, DriverKind, IpsecOptions},
    drivers::{AnyDriver, Observations, charon::Installation, vici},
    model::{DaemonEvent, RouterId},
};

pub type Events = UnboundedSender<(RouterId, DaemonEvent)>;

/// strongSwan's algorithms, installation, log lines and control protocol.
pub mod strongswan {
    pub use super::OneDriver as Driver;

    pub mod algorithms {
        pub use crate::drivers::{
            algorithms::{
                MAX_PAIRS, Suite, cipher_keyword, cipher_name, group_words, hash_words, ike_proposal,
                ipsec_proposal,
            },
            charon::limits::{check, check_available},
        };
    }

    pub mod charon {
        pub use crate::drivers::{charon::Installation, context::run_directory};
    }

    pub mod diagnosis {
        pub use crate::drivers::{
            charon::log::{begins_liveness_check, meaning},
            events::Meaning,
        };
    }

    pub mod vici {
        pub use crate::vici::{Client, Error, Malformed, Message, Packet, Request, Section};
    }
}

pub enum Driver {
    StrongSwan(OneDriver),
    Starter(OneDriver),
    Libreswan(OneDriver),
}

impl Driver {
    /// Fails, naming what to install, if the daemon is missing.
    pub fn new(options: &IpsecOptions, events: Events) -> Result<Self> {
        let driver = AnyDriver::new(options, &Additions::default(), notify_through(events))?;
        let variant = match driver {
            AnyDriver::Vici(_) => Self::StrongSwan,
            AnyDriver::Starter(_) => Self::Starter,
            AnyDriver::Libreswan(_) => Self::Libreswan,
        };
        Ok(variant(OneDriver(AssertUnwindSafe(driver))))
    }

    pub async fn converge(&self, site: &Site<'_>) -> Result<Option<Observations>> {
        self.inner().converge(site).await
    }

    pub fn forget(&self, router: RouterId) {
        self.inner().forget(router);
    }

    fn inner(&self) -> &OneDriver {
        let (Self::StrongSwan(inner) | Self::Starter(inner) | Self::Libreswan(inner)) = self;
        inner
    }
}

/// The released type was unwind safe, and a panic leaves no more than a cache behind.
pub struct OneDriver(AssertUnwindSafe<AnyDriver>);

impl OneDriver {
    /// Drives strongSwan through VICI.
    pub fn new(options: &IpsecOptions, events: Events) -> Result<Self> {
        let additions = Additions { driver: Some(DriverKind::Vici), ..Additions::default() };
        let driver = AnyDriver::new(options, &additions, notify_through(events))?;
        Ok(Self(AssertUnwindSafe(driver)))
    }

    /// Makes the router's daemon match its job. Returns `None` if no daemon runs and `site.may_start` is false.
    pub async fn converge(&self, site: &Site<'_>) -> Result<Option<Observations>> {
        self.0.converge(site).await
    }

    /// Stops watching the router's daemon, which is about to be stopped.
    pub fn forget(&self, router: RouterId) {
        self.0.forget(router);
    }
}

impl Installation {
    /// Starts a charon for VICI. Expects an empty directory.
    pub async fn start(&self, site: &Site<'_>, config_area: &Path) -> Result<crate::vici::Client> {
        vici::launch::start(self, &site.home(), config_area).await
    }
}
