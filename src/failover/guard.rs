//! Watches the external network for each router that may have moved, and fences it as `signs` decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc::UnboundedSender, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout_at},
};
use tracing::{Instrument, debug, info, warn};

use super::signs::{Round, Signs};
use crate::{
    model::{FenceCause, Ownership, OwnershipEvent, RouterId},
    namespace::{Answerer, ExternalPort, Namespace, Prober},
};

/// A round takes at least this long, and a doubt that ends sooner costs no probe.
const ROUND: Duration = Duration::from_secs(1);
/// Probes are broadcasts, so all routers together begin a round at most this often.
const SPACING: Duration = Duration::from_millis(100);
/// A gateway gets this many probes, while all is well, to show that it answers them.
const TRIALS: u32 = 3;
const AFTER_FAILURE: Duration = Duration::from_secs(5);

struct Guard {
    ownership: watch::Receiver<Ownership>,
    events: UnboundedSender<OwnershipEvent>,
    answering_gateways: Mutex<BTreeSet<Ipv4Addr>>,
    /// These gateways have had their trial, or are having it.
    tried_gateways: Mutex<BTreeSet<Ipv4Addr>>,
    /// Only these routers can have a fence to lift, so no other's port is opened once its doubt has ended.
    ever_fenced: Mutex<BTreeSet<RouterId>>,
    next_round: Mutex<Instant>,
}

/// Runs for ever. It also lifts the fences that an earlier run has left, once their routers are confirmed.
pub async fn guard(mut ownership: watch::Receiver<Ownership>, events: UnboundedSender<OwnershipEvent>) {
    let mut leftovers = ExternalPort::fenced_routers().await;
    let guard = Arc::new(Guard {
        ownership: ownership.clone(),
        events,
        answering_gateways: Mutex::default(),
        tried_gateways: Mutex::default(),
        ever_fenced: Mutex::new(leftovers.iter().copied().collect()),
        next_round: Mutex::new(Instant::now()),
    });
    let (mut tasks, mut watched) = (JoinSet::new(), BTreeSet::new());
    loop {
        let (doubted, gateways): (_, BTreeMap<_, _>) = {
            let now = ownership.borrow_and_update();
            (now.doubted.clone(), now.gateways.clone())
        };
        for router in doubted.into_iter().chain(leftovers.drain(..)).filter(|&router| watched.insert(router))
        {
            let span = tracing::info_span!("guard", %router);
            tasks.spawn(guard.clone().watch_router(router).instrument(span));
        }
        for gateway in gateways.into_keys().filter(|&gateway| guard.tried_gateways.lock().insert(gateway)) {
            tokio::spawn(guard.clone().try_gateway(gateway));
        }
        tokio::select! {
            Ok(()) = ownership.changed() => {}
            Some(Ok(router)) = tasks.join_next() => drop(watched.remove(&router)),
            else => return,
        }
    }
}

impl Guard {
    fn is_doubted(&self, router: RouterId) -> bool {
        self.ownership.borrow().doubted.contains(&router)
    }

    fn is_confirmed(&self, router: RouterId) -> bool {
        self.ownership.borrow().confirmed.contains(&router)
    }

    /// Finds out, while all is well, whether the router's gateway answers probes. Only then does its silence count.
    async fn try_gateway(self: Arc<Self>, gateway: Ipv4Addr) {
        let router_behind = || self.ownership.borrow().gateways.get(&gateway).copied();
        while let Some(router) = router_behind() {
            match self.probe_gateway_of(router).await {
                Ok(()) => return,
                Err(error) => debug!(%router, "cannot probe the external gateway yet: {error:#}"),
            }
            sleep(AFTER_FAILURE).await;
        }
        self.tried_gateways.lock().remove(&gateway);
    }

    async fn probe_gateway_of(&self, router: RouterId) -> Result<()> {
        let port = open_port(router).await?.context("the router has no external port")?;
        let prober = port.prober().await?;
        let answer = first_answer_of_gateway(&prober).await;
        prober.close();
        match answer? {
            Some(address) => {
                self.answering_gateways.lock().insert(address);
            }
            None => {
                info!(
                    %router,
                    "the external gateway ignores ARP probes, so a chassis that loses every network cannot tell"
                );
            }
        }
        Ok(())
    }

    /// A failure is tried again for as long as the router is here, since nothing else would lift its fence.
    async fn watch_router(self: Arc<Self>, router: RouterId) -> RouterId {
        sleep(ROUND).await;
        let mut last_fault = String::new();
        while self.ever_fenced.lock().contains(&router) || self.is_doubted(router) {
            let mut prober = None;
            let watched = self.watch_port(router, &mut prober).await;
            if let Some(prober) = prober {
                prober.close();
            }
            let fault = match watched {
                Err(error) if self.is_doubted(router) => {
                    format!("cannot tell whether another chassis has the router: {error:#}")
                }
                Err(error) if self.is_confirmed(router) => {
                    format!("cannot lift the router's fence: {error:#}")
                }
                // A router that has left takes its port away under the socket.
                Ok(()) | Err(_) => {
                    self.tell(router, None);
                    break;
                }
            };
            if fault != last_fault {
                warn!("{fault}");
            }
            last_fault = fault;
            sleep(AFTER_FAILURE).await;
        }
        router
    }

    /// Ends when the router is confirmed, or has gone. A fenced one stays so while it is torn down.
    ///
    /// Most routers are confirmed before their first round, and never need a `prober`.
    async fn watch_port(&self, router: RouterId, prober: &mut Option<Prober>) -> Result<()> {
        let Some(mut port) = open_port(router).await? else { return Ok(()) };
        let mut signs = Signs::new(port.fence());
        self.tell(router, signs.fence);
        if signs.fence == Some(FenceCause::CutOff) {
            self.answering_gateways.lock().extend(port.gateway());
        }
        while port.exists() {
            if self.is_confirmed(router) {
                return self.set_fence(&mut port, router, None).await;
            }
            if !self.is_doubted(router) {
                if port.fence().is_none() {
                    break;
                }
                sleep(ROUND).await;
                continue;
            }
            let end = self.next_turn().await + ROUND;
            let prober = match prober {
                Some(prober) => prober,
                None => prober.insert(port.prober().await?),
            };
            signs.note(self.round(prober, port.gateway(), end).await?);
            if !self.is_confirmed(router) {
                self.set_fence(&mut port, router, signs.fence).await?;
                sleep_until(end).await;
            }
        }
        Ok(())
    }

    async fn next_turn(&self) -> Instant {
        let turn = {
            let mut next = self.next_round.lock();
            let turn = Instant::now().max(*next);
            *next = turn + SPACING;
            turn
        };
        sleep_until(turn).await;
        turn
    }

    async fn round(&self, prober: &Prober, gateway: Option<Ipv4Addr>, end: Instant) -> Result<Round> {
        prober.probe_own_address();
        prober.probe_gateway();
        let is_expected = gateway.is_some_and(|address| self.answering_gateways.lock().contains(&address));
        let mut round = if is_expected { Round::Silence } else { Round::Clear };
        while let Ok(answerer) = timeout_at(end, prober.next_answer()).await {
            match answerer? {
                Answerer::OtherOwner => return Ok(Round::OtherOwner),
                Answerer::Gateway(address) => {
                    self.answering_gateways.lock().insert(address);
                    round = Round::Clear;
                }
            }
        }
        Ok(round)
    }

    async fn set_fence(
        &self,
        port: &mut ExternalPort,
        router: RouterId,
        fence: Option<FenceCause>,
    ) -> Result<()> {
        if port.fence() != fence {
            self.ever_fenced.lock().insert(router);
            port.set_fence(fence).await?;
            match fence {
                Some(cause) => warn!(%cause, "fenced the router: it sends nothing to the external network"),
                None => info!("lifted the router's fence"),
            }
            self.tell(router, fence);
        }
        Ok(())
    }

    fn tell(&self, router: RouterId, fence: Option<FenceCause>) {
        let _nobody_listens = self.events.send(OwnershipEvent::Fenced(router, fence));
    }
}

async fn open_port(router: RouterId) -> Result<Option<ExternalPort>> {
    match Namespace::open(router)? {
        Some(namespace) => ExternalPort::open(namespace).await,
        None => Ok(None),
    }
}

async fn first_answer_of_gateway(prober: &Prober) -> Result<Option<Ipv4Addr>> {
    for _ in 0..TRIALS {
        prober.probe_gateway();
        let end = Instant::now() + ROUND;
        while let Ok(answerer) = timeout_at(end, prober.next_answer()).await {
            if let Answerer::Gateway(address) = answerer? {
                return Ok(Some(address));
            }
        }
    }
    Ok(None)
}
