//! One pass over one router: converge it, or tear it down. The core never runs two for the same router.
//!
//! `ovn` and `l3` each prepare a namespace in their profile's way. What follows is the same for both.

mod l3;
mod ovn;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use self::{l3::L3, ovn::Ovn};
use crate::{
    agent::{Event, Trace},
    config::{Additions, Config},
    drivers::{AnyDriver, Observations, RouterContext},
    model::{Depth, Job, Notify, Observed, Outcome, Profile, RouterId},
    namespace::{self, DriftWatch, Namespace, NatPorts, Network, SharedNetwork},
    ovsdb::Switch,
    storage,
};

/// Both profiles log under this name, which operators may have in `default_log_levels`.
const LOGGER: &str = "neutron_ovn_vpn_agent::router";

pub struct Routers {
    base: PathBuf,
    networks: Networks,
    driver: AnyDriver,
    events: UnboundedSender<Event>,
    /// Each watch comes with whether it covers IPv6.
    drift: Mutex<HashMap<RouterId, (DriftWatch, bool)>>,
    pub(crate) nat_ports: NatPorts,
}

enum Networks {
    Ovn(Ovn),
    L3(L3),
}

/// A namespace in which the router's daemon can be looked after.
struct Prepared {
    namespace: Namespace,
    is_new: bool,
    may_start: bool,
}

impl Routers {
    /// Without a `switch`, the routers are the L3 agent's.
    pub(crate) fn with_additions(
        config: &Config,
        additions: &Additions,
        switch: Option<Switch>,
        events: UnboundedSender<Event>,
        notify: Notify,
    ) -> Result<Self> {
        let networks = match switch {
            Some(switch) => Networks::Ovn(Ovn::new(switch, config)?),
            None => Networks::L3(L3::new(notify.clone())?),
        };
        Ok(Self {
            base: config.ipsec.config_base_dir.clone(),
            networks,
            driver: AnyDriver::new(&config.ipsec, additions, notify)?,
            events,
            drift: Mutex::default(),
            nat_ports: NatPorts::default(),
        })
    }

    /// Finds every router of which the agent has a namespace, rules, files or ports here. It blocks.
    pub fn find(&self) -> Result<BTreeMap<RouterId, Trace>> {
        let mut routers = match &self.networks {
            Networks::Ovn(ovn) => ovn.find()?,
            Networks::L3(_) => SharedNetwork::routers_with_rules()?,
        };
        routers.extend(storage::list::<RouterId>(&self.base)?);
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
        let prepared = match &self.networks {
            Networks::Ovn(ovn) => ovn.prepare(self, job, unfinished).await?,
            Networks::L3(l3) => l3.prepare(self, job, unfinished).await?,
        };
        let Some(Prepared { namespace, is_new, may_start }) = prepared else { return Ok(None) };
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

    pub async fn tear_down(&self, id: RouterId) -> Outcome {
        self.forget(id);
        let result = match &self.networks {
            Networks::Ovn(ovn) => ovn.tear_down(id, &directory(&self.base, id)).await,
            Networks::L3(l3) => l3.tear_down(id, &directory(&self.base, id)).await,
        };
        Outcome { tunnels: None, failure: result.err().map(|error| format!("{error:#}")) }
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

/// Does as `release` for each router of the profile, also past one that fails. Returns the outcomes.
pub(crate) async fn release_all(base: &Path, profile: Profile) -> Result<BTreeMap<RouterId, Result<()>>> {
    let mut outcomes = BTreeMap::new();
    if profile == Profile::Ovn {
        for id in Namespace::list()? {
            outcomes.insert(id, release(base, id).await);
        }
    } else {
        for id in &SharedNetwork::routers_with_rules()? | &BTreeSet::from_iter(storage::list(base)?) {
            outcomes.insert(id, l3::leave(id, &directory(base, id)).await);
        }
    }
    Ok(outcomes)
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
