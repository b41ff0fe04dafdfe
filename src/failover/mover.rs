//! Moves one router, and checks each step.
//!
//! Between two owners a router has none, and then any agent's fetch binds it, without its ports. So Neutron's
//! binding is the only arbiter: each step reads it again, and the ports are sent wherever it points.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::{
    api::{Scheduler, VpnAgent},
    model::{PeerAnswer, PeerRequest, RouterId},
};

const ATTEMPTS: u32 = 4;
const POLL: Duration = Duration::from_millis(100);
/// A fetch binds a router within this time, unless the scheduler finds the agent unfit.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const PREPARATION_TIMEOUT: Duration = Duration::from_secs(30);

pub trait Peers {
    async fn ask(&self, host: &str, request: PeerRequest) -> PeerAnswer;
}

pub struct Mover<S, P> {
    pub scheduler: S,
    pub peers: P,
}

impl<S: Scheduler, P: Peers> Mover<S, P> {
    /// The old owner carries on while the target gets ready, as far as both are agents that can.
    /// It may be run again after any interruption.
    pub async fn move_to(&self, router: RouterId, target: &VpnAgent) -> Result<()> {
        let reply = self.peers.ask(&target.host, PeerRequest::Ping).await;
        ensure!(reply != PeerAnswer::Silent, "the agent on {} does not answer", target.host);
        let mut failure = Ok(());
        for attempts_made in 0..=ATTEMPTS {
            match self.scheduler.owner(router).await? {
                Some(owner) if owner.id == target.id => {
                    self.await_preparation(router, target).await?;
                    let owner = self.send_ports_to_owner(router).await?;
                    ensure!(owner.id == target.id, "{} has taken the router meanwhile", owner.host);
                    return Ok(());
                }
                _ if attempts_made == ATTEMPTS => break,
                Some(owner) => {
                    self.peers.ask(&owner.host, PeerRequest::Keep(router)).await;
                    self.scheduler.unbind(router, &owner).await?;
                }
                None => {}
            }
            failure = self.bind(router, target).await;
        }
        // Whoever has the router now must not be left without its ports.
        let owner = self.send_ports_to_owner(router).await;
        failure?;
        bail!("{} keeps taking the router", owner?.host)
    }

    /// Gives a router that has no owner to `target`. Another agent may be quicker.
    pub async fn bind(&self, router: RouterId, target: &VpnAgent) -> Result<()> {
        if self.peers.ask(&target.host, PeerRequest::Prepare(router)).await != PeerAnswer::NotYet {
            return self.scheduler.bind(router, target).await;
        }
        let deadline = Instant::now() + FETCH_TIMEOUT;
        while Instant::now() < deadline {
            sleep(POLL).await;
            if self.scheduler.owner(router).await?.is_some() {
                return Ok(());
            }
        }
        self.scheduler.bind(router, target).await
    }

    /// Waits only while the chassis that has the ports runs the router, which it will not do for ever.
    async fn await_preparation(&self, router: RouterId, target: &VpnAgent) -> Result<()> {
        let ports = self.scheduler.ports(router).await?;
        let Some(old) = ports.first().filter(|_| ports.iter().all(|port| port.host != target.host)) else {
            return Ok(());
        };
        if self.peers.ask(&old.host, PeerRequest::Keep(router)).await != PeerAnswer::Yes {
            return Ok(());
        }
        let deadline = Instant::now() + PREPARATION_TIMEOUT;
        while self.peers.ask(&target.host, PeerRequest::Prepare(router)).await == PeerAnswer::NotYet
            && Instant::now() < deadline
        {
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Returns the owner, once it has both ports. They move together, because traffic stops while they are apart.
    pub async fn send_ports_to_owner(&self, router: RouterId) -> Result<VpnAgent> {
        for _ in 0..ATTEMPTS {
            let (owner, ports) =
                tokio::try_join!(self.scheduler.owner(router), self.scheduler.ports(router))?;
            let owner = owner.context("the router has no owner that Neutron's API knows")?;
            let astray: Vec<_> = ports.iter().filter(|port| port.host != owner.host).collect();
            if astray.is_empty() {
                return Ok(owner);
            }
            try_join_all(astray.iter().map(|port| self.scheduler.move_port(port.id, &owner.host))).await?;
        }
        bail!("the router's ports do not stay with its owner")
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use uuid::Uuid;

    use super::*;
    use crate::{
        api::VpnPort,
        model::{PortId, examples::router_id},
    };

    fn agent(n: u8) -> VpnAgent {
        VpnAgent { id: Uuid::from_u128(n.into()), host: n.to_string(), alive: true, chassis: n.to_string() }
    }

    /// Agent 1 takes the router back `thefts` times.
    struct Contested {
        owner: RefCell<Option<VpnAgent>>,
        thefts: Cell<u32>,
    }

    impl Scheduler for Contested {
        async fn agents(&self) -> Result<Vec<VpnAgent>> {
            Ok(vec![agent(1), agent(2)])
        }

        async fn routers_of(&self, _: &VpnAgent) -> Result<Vec<RouterId>> {
            Ok(Vec::new())
        }

        async fn owner(&self, _: RouterId) -> Result<Option<VpnAgent>> {
            Ok(self.owner.borrow().clone())
        }

        async fn unbind(&self, _: RouterId, _: &VpnAgent) -> Result<()> {
            self.owner.take();
            Ok(())
        }

        async fn bind(&self, _: RouterId, target: &VpnAgent) -> Result<()> {
            let thefts = self.thefts.replace(self.thefts.get().saturating_sub(1));
            self.owner.replace(Some(if thefts > 0 { agent(1) } else { target.clone() }));
            Ok(())
        }

        async fn ports(&self, _: RouterId) -> Result<Vec<VpnPort>> {
            Ok(Vec::new())
        }

        async fn move_port(&self, _: PortId, _: &str) -> Result<()> {
            Ok(())
        }
    }

    struct Willing;

    impl Peers for Willing {
        async fn ask(&self, _: &str, _: PeerRequest) -> PeerAnswer {
            PeerAnswer::Yes
        }
    }

    #[tokio::test]
    async fn a_move_fails_only_if_the_router_is_not_on_its_target() {
        for thefts in 0..=ATTEMPTS + 1 {
            let scheduler = Contested { owner: Some(agent(1)).into(), thefts: thefts.into() };
            let mover = Mover { scheduler, peers: Willing };
            let outcome = mover.move_to(router_id(1), &agent(2)).await.map_err(|error| error.to_string());
            let owner = mover.scheduler.owner.take().unwrap().host;
            let expected = match thefts {
                ..ATTEMPTS => (Ok(()), "2"),
                _ => (Err("1 keeps taking the router".into()), "1"),
            };
            assert_eq!((outcome, &*owner), expected, "{thefts} thefts");
        }
    }
}
