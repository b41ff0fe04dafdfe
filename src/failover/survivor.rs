//! Takes over the routers of a chassis that has died, and moves the ports of our own stranded ones here.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, future::join_all, stream};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tracing::{info, warn};

use super::{
    mover::{Mover, Peers},
    placement,
    suspicion::{Sessions, Suspicion},
};
use crate::{
    api::{Scheduler, VpnAgent},
    model::{Ownership, PeerAnswer, PeerRequest, RouterId},
    observe::Metrics,
};

/// Neutron's view of the agents is read this often, which also keeps a token at hand.
const SLOW_LOOK: Duration = Duration::from_secs(15);
const QUICK_LOOK: Duration = Duration::from_millis(500);
/// A suspect that still answers is asked again this often.
const WARY_LOOK: Duration = Duration::from_secs(3);
/// One fetch takes every router that has no owner, so survivors that have a share begin this far apart.
const STAGGER: Duration = Duration::from_secs(1);
/// Each survivor waits this long for each that comes before it, which may be a Python agent.
const TURN: Duration = Duration::from_secs(4);
/// A move takes less than this, so a router that lacks its ports for longer is stranded.
const STRANDED_AFTER: Duration = Duration::from_secs(10);
/// This many routers keep an API process busy, and the first are not held up by the last.
const AT_ONCE: usize = 4;

pub struct Survivor<S, P> {
    pub mover: Mover<S, P>,
    pub host: String,
    pub ownership: watch::Receiver<Ownership>,
    pub sessions: watch::Receiver<Sessions>,
    pub metrics: Metrics,
}

#[derive(Default)]
struct Memory {
    suspicion: Suspicion,
    /// For each silent suspect that has routers, when this chassis may begin to take them.
    silent: BTreeMap<String, Instant>,
}

impl<S: Scheduler, P: Peers> Survivor<S, P> {
    /// Runs for ever.
    pub async fn run(self) {
        tokio::join!(self.watch_others(), self.mend_own());
    }

    async fn watch_others(&self) {
        let (mut ownership, mut sessions) = (self.ownership.clone(), self.sessions.clone());
        let (mut memory, mut last_fault) = (Memory::default(), None);
        let (mut next_look, mut lost) = (Instant::now(), BTreeSet::new());
        loop {
            self.refresh(&mut memory);
            let lost_before = std::mem::replace(&mut lost, memory.suspicion.lost_chassis());
            if self.ownership.borrow().can_take_routers
                && (lost != lost_before || next_look <= Instant::now())
            {
                let outcome = self.look(&mut memory).await;
                let after_fault = if lost.is_empty() { SLOW_LOOK } else { QUICK_LOOK };
                next_look = Instant::now() + *outcome.as_ref().unwrap_or(&after_fault);
                let fault = outcome.err().map(|error| format!("{error:#}"));
                if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
                    warn!("automatic failover is held up: {fault}; trying again");
                }
                last_fault = fault;
            }
            let is_in_touch = self.ownership.borrow().can_take_routers;
            tokio::select! {
                Ok(()) = ownership.changed() => {}
                Ok(()) = sessions.changed() => {}
                () = sleep_until(next_look), if is_in_touch => {}
                else => return,
            }
        }
    }

    fn refresh(&self, memory: &mut Memory) {
        memory.suspicion.note(
            &self.sessions.borrow(),
            self.ownership.borrow().can_take_routers,
            Instant::now(),
        );
    }

    /// Returns how soon to look again.
    async fn look(&self, memory: &mut Memory) -> Result<Duration> {
        let agents = self.mover.scheduler.agents().await?;
        let is_suspect = |agent: &&VpnAgent| memory.suspicion.sign(agent, Instant::now()).is_some();
        let Some(own) = agents.iter().find(|agent| agent.host == self.host && agent.alive) else {
            return Ok(SLOW_LOOK);
        };
        let (suspects, others): (Vec<_>, Vec<_>) =
            agents.iter().partition(|agent| agent.id != own.id && is_suspect(agent));
        let survivors: Vec<_> = others.iter().filter(|agent| agent.alive).map(|agent| &*agent.host).collect();

        let silent_before = std::mem::take(&mut memory.silent);
        // A chassis that was lost just after an outage becomes a suspect a little later.
        let mut pause = if memory.suspicion.is_settling(Instant::now()) { WARY_LOOK } else { SLOW_LOOK };
        for suspect in suspects {
            let (routers, is_silent) =
                tokio::join!(self.mover.scheduler.routers_of(suspect), self.is_silent(suspect));
            let mut routers = routers?;
            if !routers.is_empty() {
                pause = pause.min(if is_silent { QUICK_LOOK } else { WARY_LOOK });
            }
            // A link that flaps may be back by now.
            self.refresh(memory);
            let now = Instant::now();
            let Some(sign) = memory.suspicion.sign(suspect, now).filter(|_| is_silent && !routers.is_empty())
            else {
                continue;
            };
            let own_start = now + STAGGER * placement::takers_before(&self.host, &routers, &survivors) as u32;
            let since = silent_before.get(&suspect.host).copied().unwrap_or(own_start);
            memory.silent.insert(suspect.host.clone(), since);
            routers.retain(|&router| {
                since + TURN * placement::rank(router, &self.host, &survivors) as u32 <= now
            });
            if !routers.is_empty() {
                warn!(
                    host = suspect.host,
                    routers = routers.len(),
                    "taking over from a silent chassis: {sign}"
                );
                self.take_over(&routers, suspect, own).await?;
            }
        }
        Ok(pause)
    }

    /// Our own answer shows that RabbitMQ would have brought the suspect's.
    async fn is_silent(&self, suspect: &VpnAgent) -> bool {
        let ping = |host| self.mover.peers.ask(host, PeerRequest::Ping);
        tokio::join!(ping(&suspect.host), ping(&self.host)) == (PeerAnswer::Silent, PeerAnswer::Yes)
    }

    /// All are unbound first, so that one fetch takes them, and their daemons start while the ports move.
    async fn take_over(&self, routers: &[RouterId], suspect: &VpnAgent, own: &VpnAgent) -> Result<()> {
        let Mover { scheduler, peers } = &self.mover;
        let unbind = async |router| scheduler.unbind(router, suspect).await;
        let mut outcomes: Vec<_> =
            stream::iter(routers.to_vec()).map(unbind).buffered(AT_ONCE).collect().await;
        join_all(routers.iter().map(|&router| peers.ask(&own.host, PeerRequest::Prepare(router)))).await;
        let finish = async |router| {
            if scheduler.owner(router).await?.is_none() {
                self.mover.bind(router, own).await?;
            }
            if self.mover.send_ports_to_owner(router).await?.id == own.id {
                info!(%router, from = suspect.host, "the router has failed over to this chassis");
                self.metrics.count_ownership_change("failover");
            }
            Ok(())
        };
        outcomes.extend(
            stream::iter(routers.to_vec()).map(finish).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await,
        );
        outcomes.into_iter().collect()
    }

    /// A router is stranded when Neutron has bound it to this chassis, but has left its ports on another.
    async fn mend_own(&self) {
        let mut ownership = self.ownership.clone();
        while let Ok(before) =
            ownership.wait_for(|now| !now.unbound.is_empty()).await.map(|now| now.unbound.clone())
        {
            sleep(STRANDED_AFTER).await;
            for router in before {
                if ownership.borrow().unbound.contains(&router)
                    && let Err(error) = self.mend(router).await
                {
                    warn!(%router, "cannot fetch the router's ports yet: {error:#}");
                }
            }
        }
    }

    async fn mend(&self, router: RouterId) -> Result<()> {
        if self.mover.scheduler.ports(router).await?.iter().any(|port| port.host != self.host) {
            let owner = self.mover.send_ports_to_owner(router).await?;
            info!(%router, host = owner.host, "moved a stranded router's ports to its owner");
            self.metrics.count_ownership_change("mend");
        }
        Ok(())
    }
}
