//! A router of the L3 agent, in whose namespace only the daemon, its SAs and the nftables tables are ours.

use std::path::Path;

use anyhow::Result;

use super::{LOGGER, Prepared, Routers, directory, stop_daemon};
use crate::{
    model::{Depth, Gateway, Job, Notice, Notify, RouterId},
    namespace::{self, Namespace, Network, SharedNetwork},
};

pub struct L3 {
    network: SharedNetwork,
    notify: Notify,
}

impl L3 {
    pub fn new(notify: Notify) -> Result<Self> {
        Ok(Self { network: SharedNetwork::new()?, notify })
    }

    /// Returns `None`, and leaves no daemon, if the router's tunnels do not belong on this host now.
    pub(super) async fn prepare(
        &self,
        routers: &Routers,
        job: &Job,
        unfinished: &mut Option<anyhow::Error>,
    ) -> Result<Option<Prepared>> {
        let directory = directory(&routers.base, job.id);
        let mut namespaces = Namespace::open_shared(job.id)?.into_iter();
        let prepared = |namespace, may_start| Prepared { namespace, is_new: false, may_start };
        if job.depth == Depth::Tunnels {
            return Ok(namespaces.next().map(|namespace| prepared(namespace, false)));
        }
        let Some(namespace) = namespaces.next() else {
            (self.notify)(job.id, Notice::Gateway(Gateway::Absent));
            routers.forget(job.id);
            self.network.forget(job.id);
            return stop_daemon(None, &directory).await.map(|()| None);
        };
        if !routers.drift.lock().get(&job.id).is_some_and(|(watch, _)| watch.is_of(&namespace)) {
            routers.driver.forget(job.id);
            self.network.forget(job.id);
            // This lets go of an older namespace's port, and keeps one that is held since the agent's start.
            routers.nat_ports.hold(&namespace).await;
            // The L3 agent deletes a namespace with the daemon still in it.
            if namespace::has_stranded_daemon(&namespace, &directory).await? {
                stop_daemon(None, &directory).await?;
            }
            // A distributed router's `qrouter-` is made before its `snat-`, so it may have been given our rules.
            for other in namespaces {
                Network::remove_firewall(&other).await?;
            }
        }
        // Watching comes before looking, so that no move of the address falls between the two.
        routers.watch(&namespace, true).await?;
        let (gateway, rules) = self.network.converge(&namespace, job).await?;
        let is_here = matches!(gateway, Gateway::Ready { .. } | Gateway::Unready);
        (self.notify)(job.id, Notice::Gateway(gateway));
        let may_start = rules.is_ok();
        *unfinished = rules.err();
        if is_here {
            return Ok(Some(prepared(namespace, may_start)));
        }
        if directory.exists() {
            tracing::info!(target: LOGGER, "ending the daemon, as the router's address is not on this host");
            routers.driver.forget(job.id);
            routers.nat_ports.release(job.id);
            // A goodbye could only disturb the peer's tunnel with the new primary.
            namespace::kill_daemons(&namespace, &directory).await?;
            stop_daemon(Some(&namespace), &directory).await?;
        }
        Ok(None)
    }

    pub async fn tear_down(&self, id: RouterId, directory: &Path) -> Result<()> {
        self.network.forget(id);
        leave(id, directory).await
    }
}

/// The rules go last, so that a crash leaves them as the mark of unfinished work.
pub async fn leave(id: RouterId, directory: &Path) -> Result<()> {
    let namespaces = Namespace::open_shared(id)?;
    stop_daemon(namespaces.first(), directory).await?;
    namespace::remove_cgroup(id).await;
    for namespace in &namespaces {
        Network::remove_firewall(namespace).await?;
    }
    Ok(())
}
