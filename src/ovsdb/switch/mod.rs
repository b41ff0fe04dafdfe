//! The local Open vSwitch database: the chassis's name, and the agent's ports.

mod pace;
mod queue;
mod task;
mod view;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot, watch},
    time::timeout,
};
use uuid::Uuid;

use super::{error::Error, settings::SwitchSettings};
use crate::model::{RouterId, SwitchEvent};
use queue::Request;
use view::{PortChange, SharedView, View};

pub use view::{PlugRequest, SwitchPort};

/// A handle on the task that replicates the database and writes to it.
#[derive(Clone)]
pub struct Switch {
    view: Arc<SharedView>,
    chassis: watch::Receiver<Option<String>>,
    requests: mpsc::UnboundedSender<Request>,
    timeout: Duration,
}

impl Switch {
    /// Returns the handle and its task. The task never ends, and logs its own outages.
    pub fn start(
        settings: SwitchSettings,
        events: mpsc::UnboundedSender<SwitchEvent>,
    ) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let view = Arc::new(SharedView::new(View::new(&settings.integration_bridge)));
        let (name, chassis) = watch::channel(None);
        let (requests, inbox) = mpsc::unbounded_channel();
        let switch = Self { view: view.clone(), chassis, requests, timeout: settings.timeout };
        (switch, task::Task::new(view, name, inbox, events).run(settings))
    }

    /// Watches the chassis's `system-id`. Once known, the name outlasts any outage.
    pub fn chassis(&self) -> watch::Receiver<Option<String>> {
        self.chassis.clone()
    }

    /// Lists every interface that may be ours, in order of name. Instances have `tap` interfaces too.
    pub fn ports(&self) -> Result<Vec<SwitchPort>, Error> {
        Ok(self.view.lock().current()?.ports())
    }

    pub fn ports_of(&self, router: RouterId) -> Result<Vec<SwitchPort>, Error> {
        Ok(self.view.lock().current()?.ports_of(router))
    }

    pub fn port(&self, name: &str) -> Result<Option<SwitchPort>, Error> {
        Ok(self.view.lock().current()?.port(name))
    }

    /// Whether ovn-controller has patched this provider network segment to the integration bridge.
    /// In an outage it gives the last known answer.
    pub fn carries_segment(&self, segment: Uuid) -> bool {
        self.view.lock().carries_segment(segment)
    }

    /// Makes the port, or corrects it in place. Returns once the replica shows it, which may be
    /// before ovs-vswitchd has made the device.
    pub async fn plug(&self, request: PlugRequest) -> Result<(), Error> {
        self.submit(PortChange::Plugged(request)).await
    }

    /// Removes the port from whichever bridge has it, if any does.
    pub async fn unplug(&self, name: &str) -> Result<(), Error> {
        self.submit(PortChange::Unplugged(name.to_owned())).await
    }

    async fn submit(&self, change: PortChange) -> Result<(), Error> {
        self.view.lock().current()?;
        let name = change.name().to_owned();
        let (reply, outcome) = oneshot::channel();
        self.requests.send(Request::new(change, reply)).map_err(|_| Error::Disconnected)?;
        match timeout(self.timeout, outcome).await {
            Ok(answered) => answered.unwrap_or(Err(Error::Disconnected)),
            Err(_) => Err(Error::PortTimeout { name, after: self.timeout }),
        }
    }
}
