//! A router of the OVN profile, whose namespace, ports and routes are the agent's own.

use std::{collections::BTreeSet, path::Path};

use anyhow::Result;

use super::{LOGGER, Prepared, Routers, directory, stop_daemon};
use crate::{
    config::Config,
    model::{Depth, Job, RouterId},
    namespace::{Namespace, Network},
    ovsdb::Switch,
    restore::Store,
};

pub struct Ovn {
    switch: Switch,
    network: Network,
    store: Store,
    stores_routers: bool,
}

impl Ovn {
    pub fn new(switch: Switch, config: &Config) -> Result<Self> {
        Ok(Self {
            network: Network::new(switch.clone(), config.ports.clone())?,
            switch,
            store: Store::new(&config.ipsec.config_base_dir),
            stores_routers: config.restore_from_disk,
        })
    }

    pub fn find(&self) -> Result<BTreeSet<RouterId>> {
        let mut routers = BTreeSet::from_iter(Namespace::list()?);
        routers.extend(self.store.routers()?);
        routers.extend(self.switch.ports().into_iter().flatten().filter_map(|port| port.router));
        Ok(routers)
    }

    pub(super) async fn prepare(
        &self,
        routers: &Routers,
        job: &Job,
        unfinished: &mut Option<anyhow::Error>,
    ) -> Result<Option<Prepared>> {
        let transit = job.transit.as_ref().filter(|_| job.depth == Depth::Full);
        if transit.is_some()
            && let Err(error) = self.save(job).await
        {
            *unfinished = Some(error);
        }
        let (namespace, is_new) = match Namespace::open(job.id)? {
            Some(namespace) => (namespace, false),
            None if transit.is_some() => (create_namespace(routers, job.id).await?, true),
            None if job.transit.is_none() => return Ok(None),
            None => anyhow::bail!("the namespace is gone"),
        };
        let mut may_start = false;
        if let Some(transit) = transit {
            match self.network.converge(&namespace, job, transit).await {
                Ok(converged) => {
                    may_start = true;
                    *unfinished = converged.unfinished.or(unfinished.take());
                    routers.watch(&namespace, converged.ipv6).await?;
                }
                Err(error) => *unfinished = Some(error),
            }
        }
        Ok(Some(Prepared { namespace, is_new, may_start }))
    }

    /// The router is saved before anything is applied, so that the file is never behind what runs.
    async fn save(&self, job: &Job) -> Result<()> {
        let may_save = self.stores_routers && job.is_confirmed;
        let Some(transit) = job.transit.clone().filter(|_| may_save) else { return Ok(()) };
        let (store, id, router) = (self.store.clone(), job.id, job.router.clone());
        tokio::task::spawn_blocking(move || store.save(id, &router, &transit, jiff::Timestamp::now())).await?
    }

    /// The namespace goes last, so that a crash leaves it as the mark of unfinished work.
    pub async fn tear_down(&self, id: RouterId, directory: &Path) -> Result<()> {
        // A state folder that cannot be written must not keep the tunnels up.
        let unstored = self.store.remove(id);
        let namespace = Namespace::open(id)?;
        stop_daemon(namespace.as_ref(), directory).await?;
        unstored?;
        self.network.unplug(id, namespace).await?;
        Namespace::remove(id).await
    }
}

async fn create_namespace(routers: &Routers, id: RouterId) -> Result<Namespace> {
    // If only the name was removed, the old namespace lives on with its daemon and its ports.
    routers.forget(id);
    let directory = directory(&routers.base, id);
    if directory.exists() {
        stop_daemon(None, &directory).await?;
    }
    tracing::info!(target: LOGGER, "creating the namespace");
    Namespace::create(id).await
}
