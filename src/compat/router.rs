//! The released constructor of `Routers`.

use anyhow::Result;
use tokio::sync::mpsc::UnboundedSender;

use super::notify_through;
use crate::{
    agent::Event,
    config::{Additions, Config},
    drivers::Events,
    ovsdb::Switch,
    router::Routers,
};

impl Routers {
    pub fn new(
        config: &Config,
        switch: Switch,
        events: UnboundedSender<Event>,
        daemons: Events,
    ) -> Result<Self> {
        Self::with_additions(config, &Additions::default(), Some(switch), events, notify_through(daemons))
    }
}
