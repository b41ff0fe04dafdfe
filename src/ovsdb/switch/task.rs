//! The task that owns the connection to the local database, and tells the agent what changes there.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tracing::{info, warn};
use uuid::Uuid;

use super::{
    pace::Pace,
    queue::{Queue, Request},
    view::{SharedView, View},
};
use crate::{
    model::{PortId, SwitchEvent},
    ovsdb::{
        dialer::Dialer,
        error::Error,
        replica::Replica,
        session::{Event, Session, Target},
        settings::SwitchSettings,
        transport::TlsLoader,
    },
};

/// The properties of an interface whose change is worth an event.
#[derive(Clone, Copy, PartialEq)]
struct Announced {
    row: Uuid,
    ofport: Option<i64>,
    id: PortId,
    plugged: bool,
    bound: bool,
}

impl Announced {
    fn of(view: &View, name: &str) -> Option<Self> {
        let port = view.port(name)?;
        let row = view.replica.named("Interface", name)?;
        let ofport = row.integer("ofport");
        let plugged = port.failed.is_none();
        Some(Self { row: row.uuid, ofport, id: port.id, plugged, bound: port.bound })
    }
}

pub struct Task {
    view: Arc<SharedView>,
    chassis: watch::Sender<Option<String>>,
    inbox: mpsc::UnboundedReceiver<Request>,
    events: mpsc::UnboundedSender<SwitchEvent>,
    /// What was last announced, by interface name. It outlasts an outage, so that only changes are announced.
    announced: HashMap<String, Announced>,
    encap_ip: Option<IpAddr>,
}

impl Task {
    pub fn new(
        view: Arc<SharedView>,
        chassis: watch::Sender<Option<String>>,
        inbox: mpsc::UnboundedReceiver<Request>,
        events: mpsc::UnboundedSender<SwitchEvent>,
    ) -> Self {
        Self { view, chassis, inbox, events, announced: HashMap::new(), encap_ip: None }
    }

    pub async fn run(mut self, settings: SwitchSettings) {
        let SwitchSettings { remotes, tls, timeout, probe_interval, retry_cap, .. } = settings;
        let interests = self.view.lock().interests();
        let tls = TlsLoader::new(tls);
        let target = Target { database: "Open_vSwitch", interests, tls, timeout, probe_interval };
        let mut dialer = Dialer::new("the local Open vSwitch database", remotes, retry_cap, target);
        loop {
            let (mut session, replica) =
                dialer.connect(|cause| self.send_event(SwitchEvent::Disconnected(cause))).await;
            self.adopt(replica);
            let Err(error) = self.serve(&mut session, Pace::new(timeout)).await;
            self.view.lock().connected = false;
            while self.inbox.try_recv().is_ok() {}
            self.send_event(SwitchEvent::Disconnected(dialer.lost(session, &error)));
        }
    }

    fn adopt(&mut self, replica: Replica) {
        let shared = self.view.clone();
        let mut view = shared.lock();
        view.replica = replica;
        view.connected = true;
        let names = self.announced.keys().cloned().chain(view.interface_names().map(str::to_owned)).collect();
        self.announce_ports(&view, names);
        self.announce_chassis(&view);
        if self.chassis.borrow().is_none() {
            warn!("waiting for external_ids:system-id to be set in the Open_vSwitch table");
        }
        self.announce_connected(&view);
    }

    async fn serve(
        &mut self,
        session: &mut Session,
        mut pace: Pace,
    ) -> Result<std::convert::Infallible, Error> {
        let mut queue = Queue::default();
        loop {
            // Both calls get the same time, or a pause could end between them and wake nobody.
            let now = Instant::now();
            self.advance(&mut queue, session, &mut pace, now);
            let paused_until = pace.paused_until(now);
            tokio::select! {
                event = session.next() => match event? {
                    Event::Update(update) => self.update(&update)?,
                    Event::Transacted(outcome) => queue.finish_transaction(&self.view.lock(), outcome.map(drop)),
                },
                () = sleep_until(paused_until.unwrap_or(now)), if paused_until.is_some() => {}
                Some(request) = self.inbox.recv() => {
                    queue.push(request);
                    // Tasks that are ready to run may have requests for the same transaction.
                    tokio::task::yield_now().await;
                }
            }
            while let Ok(request) = self.inbox.try_recv() {
                queue.push(request);
            }
        }
    }

    /// Answers the requests that are done, and sends the next transaction unless it has to wait.
    fn advance(&self, queue: &mut Queue, session: &mut Session, pace: &mut Pace, now: Instant) {
        let view = self.view.lock();
        if let Some(transaction) = queue.advance(&view, pace.paused_until(now).is_none()) {
            session.transact(transaction);
            pace.note_transaction(view.interface_names().count(), now);
        }
    }

    fn update(&mut self, update: &serde_json::Value) -> Result<(), Error> {
        let shared = self.view.clone();
        let mut view = shared.lock();
        let changes = view.replica.apply(update)?.into_iter();
        let names = changes.filter_map(|(table, name)| (table == "Interface").then_some(name)).collect();
        self.announce_ports(&view, names);
        self.announce_chassis(&view);
        if view.encap_ip() != self.encap_ip {
            self.announce_connected(&view);
        }
        Ok(())
    }

    fn announce_ports(&mut self, view: &View, names: Vec<String>) {
        // An id may move to another interface, so those that went are told first.
        let mut present = Vec::new();
        for name in names {
            let new = Announced::of(view, &name);
            let old = match new {
                Some(new) => self.announced.insert(name, new),
                None => self.announced.remove(&name),
            };
            if let Some(old) = old.filter(|old| new.is_none_or(|new| new.id != old.id)) {
                self.send_event(SwitchEvent::Port { id: old.id, plugged: false, bound: false });
            }
            present.extend(new.filter(|&new| old != Some(new)));
        }
        for Announced { id, plugged, bound, .. } in present {
            self.send_event(SwitchEvent::Port { id, plugged, bound });
        }
    }

    fn announce_chassis(&self, view: &View) {
        if let Some(name) = view.system_id().filter(|&name| self.chassis.borrow().as_deref() != Some(name)) {
            info!("this is chassis {name:?}");
            self.chassis.send_replace(Some(name.to_owned()));
        }
    }

    fn announce_connected(&mut self, view: &View) {
        self.encap_ip = view.encap_ip();
        self.send_event(SwitchEvent::Connected { encap_ip: self.encap_ip });
    }

    fn send_event(&self, event: SwitchEvent) {
        let _nobody_listens = self.events.send(event);
    }
}
