//! One pass over one router: converge it, or tear it down. The core never runs two for the same router.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    agent::{Event, Trace},
    config::{Additions, Config},
    drivers::{AnyDriver, Observations, RouterContext},
    model::{Depth, Job, Notify, Observed, Outcome, RouterId},
    namespace::{self, DriftWatch, Namespace, NatPorts, Network},
    ovsdb::Switch,
    restore::Store,
    storage,
};

pub struct Routers {
    base: PathBuf,
    switch: Switch,
    network: Network,
    driver: AnyDriver,
    store: Store,
    stores_routers: bool,
    events: UnboundedSender<Event>,
    /// Each watch comes with whether it covers IPv6.
    drift: Mutex<HashMap<RouterId, (DriftWatch, bool)>>,
    pub(crate) nat_ports: NatPorts,
}

impl Routers {
    pub(crate) fn with_notices(
        config: &Config,
        additions: &Additions,
        switch: Switch,
        events: UnboundedSender<Event>,
        notify: Notify,
    ) -> Result<Self> {
        Ok(Self {
            base: config.ipsec.config_base_dir.clone(),
            network: Network::new(switch.clone(), config.ports.clone())?,
            switch,
            driver: AnyDriver::new(&config.ipsec, additions, notify)?,
            store: Store::new(&config.ipsec.config_base_dir),
            stores_routers: config.restore_from_disk,
            events,
            drift: Mutex::default(),
            nat_ports: NatPorts::default(),
        })
    }

    /// Finds every router that has a namespace, files or ports here. It blocks.
    pub fn find(&self) -> Result<BTreeMap<RouterId, Trace>> {
        let mut routers = BTreeSet::from_iter(Namespace::list()?);
        routers.extend(storage::list::<RouterId>(&self.base)?);
        routers.extend(self.store.routers()?);
        routers.extend(self.switch.ports().into_iter().flatten().filter_map(|port| port.router));
        let running = namespace::routers_with_daemons(&routers)?;
        Ok(routers
            .into_iter()
            .map(|id| (id, if running.contains(&id) { Trace::Running } else { Trace::Idle }))
            .collect())
    }

    /// Returns false if the router has no daemon.
    pub(crate) fn restart_daemon(&self, id: RouterId) -> bool {
        self.driver.restart(id) && self.events.send(Event::Drift(id)).is_ok()
    }

    pub async fn converge(&self, job: &Job) -> Outcome {
        let mut unfinished = None;
        let (tunnels, failure) = match self.try_converge(job, &mut unfinished).await {
            Ok(tunnels) => (tunnels, unfinished),
            Err(error) => (None, Some(error)),
        };
        Outcome { tunnels, failure: failure.map(|error| format!("{error:#}")) }
    }

    /// A fault in the network goes to `unfinished`, and a daemon that runs is looked after all the same.
    async fn try_converge(
        &self,
        job: &Job,
        unfinished: &mut Option<anyhow::Error>,
    ) -> Result<Option<Observations>> {
        let directory = directory(&self.base, job.id);
        let transit = job.transit.as_ref().filter(|_| job.depth == Depth::Full);
        if transit.is_some()
            && let Err(error) = self.save(job).await
        {
            *unfinished = Some(error);
        }
        let (namespace, is_new) = match Namespace::open(job.id)? {
            Some(namespace) => (namespace, false),
            None if transit.is_some() => (self.create_namespace(job.id, &directory).await?, true),
            None if job.transit.is_none() => return Ok(None),
            None => anyhow::bail!("the namespace is gone"),
        };
        let mut may_start = false;
        if let Some(transit) = transit {
            match self.network.converge(&namespace, job, transit).await {
                Ok(converged) => {
                    may_start = true;
                    *unfinished = converged.unfinished.or(unfinished.take());
                    self.watch(&namespace, converged.ipv6).await?;
                }
                Err(error) => *unfinished = Some(error),
            }
        }
        if job.wanted.is_empty() {
            // A daemon runs on if its directory is deleted.
            if directory.exists() || (job.depth == Depth::Full && !is_new) {
                self.driver.forget(job.id);
                end_tunnels(Some(&namespace), &directory).await?;
                *unfinished = unfinished.take().or(storage::remove(&directory).err());
            }
            return Ok(Some(Observations::new()));
        }
        let context = RouterContext { job, namespace: &namespace, directory: &directory, may_start, is_new };
        let error = match self.driver.converge(&context).await {
            Ok(tunnels) => {
                let uses_nat = |seen: &Observed| matches!(seen, Observed::Up(sas) if sas.nat_traversal);
                if tunnels.iter().flat_map(Observations::values).any(uses_nat) {
                    self.nat_ports.hold(&namespace).await;
                }
                return Ok(tunnels);
            }
            Err(error) => error,
        };
        let Ok(Some(tunnels)) = self.driver.salvage(&context).await else { return Err(error) };
        *unfinished = Some(error);
        Ok(Some(tunnels))
    }

    /// The router is saved before anything is applied, so that the file is never behind what runs.
    async fn save(&self, job: &Job) -> Result<()> {
        let (true, Some(transit)) = (self.stores_routers, job.transit.clone()) else { return Ok(()) };
        let (store, id, router, is_confirmed) =
            (self.store.clone(), job.id, job.router.clone(), job.is_confirmed);
        let save = move || store.save(id, &router, &transit, jiff::Timestamp::now());
        if is_confirmed { tokio::task::spawn_blocking(save).await? } else { Ok(()) }
    }

    async fn create_namespace(&self, id: RouterId, directory: &Path) -> Result<Namespace> {
        // If only the name was removed, the old namespace lives on with its daemon and its ports.
        self.forget(id);
        if directory.exists() {
            stop_daemon(None, directory).await?;
        }
        tracing::info!("creating the namespace");
        Namespace::create(id).await
    }

    async fn watch(&self, namespace: &Namespace, ipv6: bool) -> Result<()> {
        let (id, events) = (namespace.router(), self.events.clone());
        let is_current =
            |(watch, covers_ipv6): &(DriftWatch, bool)| watch.is_of(namespace) && *covers_ipv6 == ipv6;
        if !self.drift.lock().get(&id).is_some_and(is_current) {
            let report = move || {
                let _nobody_listens = events.send(Event::Drift(id));
            };
            let watch = DriftWatch::start(namespace, ipv6, report).await?;
            self.drift.lock().insert(id, (watch, ipv6));
        }
        Ok(())
    }

    /// The namespace goes last, so that a crash leaves it as the mark of unfinished work.
    pub async fn tear_down(&self, id: RouterId) -> Outcome {
        let tear_down = async {
            // A state folder that cannot be written must not keep the tunnels up.
            let unstored = self.store.remove(id);
            self.forget(id);
            let namespace = Namespace::open(id)?;
            stop_daemon(namespace.as_ref(), &directory(&self.base, id)).await?;
            unstored?;
            self.network.unplug(id, namespace).await?;
            Namespace::remove(id).await
        };
        Outcome { tunnels: None, failure: tear_down.await.err().map(|error| format!("{error:#}")) }
    }

    fn forget(&self, id: RouterId) {
        self.drift.lock().remove(&id);
        self.nat_ports.release(id);
        self.driver.forget(id);
    }
}

/// Leaves a router's namespace and ports as the Python agent can use them, with no daemon.
pub async fn release(config_base_dir: &Path, id: RouterId) -> Result<()> {
    let namespace = Namespace::open(id)?;
    stop_daemon(namespace.as_ref(), &directory(config_base_dir, id)).await?;
    match namespace {
        Some(namespace) => Network::remove_firewall(&namespace).await,
        None => Ok(()),
    }
}

fn directory(base: &Path, id: RouterId) -> PathBuf {
    base.join(id.to_string())
}

async fn stop_daemon(namespace: Option<&Namespace>, directory: &Path) -> Result<()> {
    end_tunnels(namespace, directory).await?;
    storage::remove(directory)
}

async fn end_tunnels(namespace: Option<&Namespace>, directory: &Path) -> Result<()> {
    namespace::stop_daemons(namespace, directory).await?;
    match namespace {
        Some(namespace) => {
            namespace.flush_ipsec().await?;
            namespace::remove_cgroup(namespace.router()).await;
            Ok(())
        }
        None => Ok(()),
    }
}
