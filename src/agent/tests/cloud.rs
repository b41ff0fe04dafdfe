//! Several cores around one Neutron, with the real mover, survivor and signs between them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use fastrand::Rng;
use tokio::{sync::watch, time::sleep};
use uuid::Uuid;

use super::world::{Pending, World, number, ports};
use crate::{
    agent::{Effect, Event},
    api::{Scheduler, VpnAgent, VpnPort},
    failover::{Peers, Round, Signs},
    model::{examples::*, *},
};

pub const TICK: Duration = Duration::from_millis(250);
const TICKS_A_ROUND: u32 = 4;
/// BFD and the keepalives take this many ticks to notice a cut.
const BFD_TICKS: u32 = 12;
const KEEPALIVE_TICKS: u32 = 48;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cuts {
    pub management: bool,
    pub overlay: bool,
    pub external: bool,
}

pub struct Chassis {
    pub world: World,
    pub cuts: Cuts,
    ticks_without_management: u32,
    ticks_without_overlay: u32,
    /// OVN's flows stay while it cannot reach the Southbound database.
    bound: BTreeMap<PortId, bool>,
    signs: BTreeMap<RouterId, Signs>,
    pub ownership: watch::Sender<Ownership>,
    pub sessions: watch::Sender<BTreeMap<String, bool>>,
}

pub struct Cloud {
    pub chassis: Vec<Chassis>,
    pub owners: BTreeMap<RouterId, Option<usize>>,
    pub port_hosts: BTreeMap<PortId, usize>,
    pub statuses: BTreeMap<Uuid, Status>,
    /// This share of requests, and of their answers, is lost.
    pub loss: f64,
    pub random: Rng,
    ticks: u32,
}

pub fn vpn_agent(at: usize) -> VpnAgent {
    VpnAgent { id: Uuid::from_u128(at as u128), host: at.to_string(), alive: true, chassis: at.to_string() }
}

impl Cloud {
    pub fn new(chassis: usize, routers: u8, seed: u64) -> Self {
        let new_chassis = |_| Chassis {
            world: World::starting(&[]),
            cuts: Cuts::default(),
            ticks_without_management: 0,
            ticks_without_overlay: 0,
            bound: BTreeMap::new(),
            signs: BTreeMap::new(),
            ownership: watch::Sender::default(),
            sessions: watch::Sender::default(),
        };
        let homes = (1..=routers).map(|n| (router_id(n), usize::from(n) % chassis));
        Self {
            chassis: (0..chassis).map(new_chassis).collect(),
            owners: homes.clone().map(|(id, at)| (id, Some(at))).collect(),
            port_hosts: homes.flat_map(|(id, at)| ports(id).map(|port| (port, at))).collect(),
            statuses: BTreeMap::new(),
            loss: 0.0,
            random: Rng::with_seed(seed),
            ticks: 0,
        }
    }

    /// The chassis that can send from the router's address.
    pub fn senders(&self, router: RouterId) -> BTreeSet<usize> {
        let sends = |chassis: &Chassis| {
            chassis.world.chassis.contains_key(&router)
                && chassis.bound.get(&ports(router)[0]) == Some(&true)
                && !chassis.cuts.external
                && chassis.signs.get(&router).is_none_or(|signs| signs.fence.is_none())
        };
        (0..self.chassis.len()).filter(|&at| sends(&self.chassis[at])).collect()
    }

    pub fn tick(&mut self) {
        self.ticks += 1;
        for at in 0..self.chassis.len() {
            self.follow_links(at);
            self.chassis[at].world.wait(TICK);
            self.work(at);
            if self.ticks.is_multiple_of(TICKS_A_ROUND) {
                self.guard(at);
            }
            let Chassis { world, ownership, .. } = &self.chassis[at];
            let now = world.agent.ownership();
            ownership.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
        }
    }

    fn follow_links(&mut self, at: usize) {
        let is_lost = |other: usize| {
            [at, other].iter().any(|&end| self.chassis[end].ticks_without_overlay >= BFD_TICKS)
        };
        let others = (0..self.chassis.len()).filter(|&other| other != at);
        let now: BTreeMap<_, _> = others.map(|other| (other.to_string(), !is_lost(other))).collect();
        let chassis = &mut self.chassis[at];
        chassis.sessions.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
        chassis.ticks_without_overlay =
            if chassis.cuts.overlay { chassis.ticks_without_overlay + 1 } else { 0 };
        chassis.ticks_without_management =
            if chassis.cuts.management { chassis.ticks_without_management + 1 } else { 0 };
        let is_connected = chassis.ticks_without_management < KEEPALIVE_TICKS;
        if chassis.world.broker_is_up != is_connected {
            // The queue may have expired meanwhile.
            chassis.world.casts.retain(|_| self.random.bool());
            chassis.world.set_southbound(is_connected);
            chassis.world.set_broker(is_connected);
        }
    }

    /// While a link is half open, calls and casts wait.
    fn work(&mut self, at: usize) {
        loop {
            let Chassis { world, cuts, .. } = &mut self.chassis[at];
            let is_half_open = cuts.management && world.broker_is_up;
            // Here the hosts of the ports decide what OVN binds.
            world.pending.retain(|pending| !matches!(pending, Pending::Done(Event::Switch(_))));
            let is_local = |pending: &Pending| match pending {
                Pending::Asked(effect) => matches!(effect, Effect::Converge(_) | Effect::TearDown(_)),
                Pending::Done(_) | Pending::Noticed(..) => true,
            };
            if !cuts.management && world.deliver_cast() {
                continue;
            }
            let Some(next) = world.pending.iter().position(|pending| !is_half_open || is_local(pending))
            else {
                break;
            };
            if world.broker_is_up && matches!(world.pending[next], Pending::Asked(Effect::Fetch)) {
                self.owners.values_mut().for_each(|owner| _ = owner.get_or_insert(at));
                let own = self.owners.iter().filter(|(_, owner)| **owner == Some(at));
                world.scheduled = own.map(|(&id, _)| (id, router(number(id)))).collect();
            }
            std::mem::swap(&mut world.statuses, &mut self.statuses);
            world.step(next);
            std::mem::swap(&mut world.statuses, &mut self.statuses);
        }
        self.bind_ports(at);
    }

    fn bind_ports(&mut self, at: usize) {
        let Chassis { world, cuts, bound, signs, .. } = &mut self.chassis[at];
        for &router in self.owners.keys() {
            let is_plugged = world.chassis.contains_key(&router);
            if !is_plugged && signs.remove(&router).is_some() {
                world.hear(OwnershipEvent::Fenced(router, None));
            }
            for id in ports(router) {
                let before = bound.remove(&id);
                let is_ours = if cuts.management { before == Some(true) } else { self.port_hosts[&id] == at };
                let after = is_plugged.then_some(is_ours);
                bound.extend(after.map(|is_bound| (id, is_bound)));
                if after != before {
                    world.tell(Event::Switch(SwitchEvent::Port {
                        id,
                        plugged: is_plugged,
                        bound: after == Some(true),
                    }));
                }
            }
        }
    }

    fn guard(&mut self, at: usize) {
        let Ownership { confirmed, doubted, .. } = self.chassis[at].world.agent.ownership();
        for router in Vec::from_iter(self.chassis[at].world.chassis.keys().copied()) {
            let has_rival = self.senders(router).iter().any(|&other| other != at);
            let Chassis { world, cuts, bound, signs, .. } = &mut self.chassis[at];
            let signs = signs.entry(router).or_insert_with(|| Signs::new(None));
            if confirmed.contains(&router) {
                *signs = Signs::new(None);
            } else if doubted.contains(&router) {
                let is_deaf = cuts.external || bound.get(&ports(router)[0]) != Some(&true);
                signs.note(match (is_deaf, has_rival) {
                    (true, _) => Round::Silence,
                    (false, true) => Round::OtherOwner,
                    (false, false) => Round::Clear,
                });
            }
            world.hear(OwnershipEvent::Fenced(router, signs.fence));
        }
    }
}

/// The cloud as one chassis reaches it.
#[derive(Clone, Copy)]
pub struct Reach<'a>(pub &'a RefCell<Cloud>, pub usize);

impl Reach<'_> {
    fn gets_through(&self) -> bool {
        let cloud = &mut *self.0.borrow_mut();
        !cloud.chassis[self.1].cuts.management && cloud.random.f64() >= cloud.loss
    }

    /// A request whose answer is lost has still been carried out.
    async fn request<T>(&self, act: impl FnOnce(&mut Cloud) -> Result<T>) -> Result<T> {
        let delay = self.0.borrow_mut().random.u64(10..400);
        sleep(Duration::from_millis(delay)).await;
        ensure!(self.gets_through(), "the request is lost");
        let outcome = act(&mut self.0.borrow_mut());
        ensure!(self.gets_through(), "the answer is lost");
        outcome
    }
}

impl Scheduler for Reach<'_> {
    async fn agents(&self) -> Result<Vec<VpnAgent>> {
        self.request(|cloud| Ok((0..cloud.chassis.len()).map(vpn_agent).collect())).await
    }

    async fn routers_of(&self, agent: &VpnAgent) -> Result<Vec<RouterId>> {
        let at = agent.host.parse().ok();
        self.request(|cloud| Ok(cloud.owners.keys().copied().filter(|id| cloud.owners[id] == at).collect()))
            .await
    }

    async fn owner(&self, router: RouterId) -> Result<Option<VpnAgent>> {
        self.request(|cloud| Ok(cloud.owners[&router].map(vpn_agent))).await
    }

    async fn unbind(&self, router: RouterId, agent: &VpnAgent) -> Result<()> {
        let at: usize = agent.host.parse()?;
        self.request(|cloud| {
            cloud.owners.entry(router).and_modify(|owner| _ = owner.take_if(|owner| *owner == at));
            cloud.chassis[at].world.casts.push_back(RpcEvent::Removed(router));
            Ok(())
        })
        .await
    }

    async fn bind(&self, router: RouterId, agent: &VpnAgent) -> Result<()> {
        let at: usize = agent.host.parse()?;
        self.request(|cloud| {
            ensure!(cloud.owners[&router].is_none_or(|owner| owner == at), "it is bound elsewhere");
            if cloud.owners.insert(router, Some(at)) == Some(None) {
                cloud.chassis[at].world.casts.push_back(RpcEvent::Added(vec![router]));
                cloud.port_hosts.extend(ports(router).map(|port| (port, at)));
            }
            Ok(())
        })
        .await
    }

    async fn ports(&self, router: RouterId) -> Result<Vec<VpnPort>> {
        self.request(|cloud| {
            Ok(ports(router).map(|id| VpnPort { id, host: cloud.port_hosts[&id].to_string() }).into())
        })
        .await
    }

    async fn move_port(&self, port: PortId, host: &str) -> Result<()> {
        let at = host.parse()?;
        self.request(|cloud| Ok(cloud.port_hosts.insert(port, at))).await.map(drop)
    }
}

impl Peers for Reach<'_> {
    async fn ask(&self, host: &str, request: PeerRequest) -> PeerAnswer {
        let deliver = |cloud: &mut Cloud| {
            let Chassis { world, cuts, ownership, .. } = &mut cloud.chassis[host.parse::<usize>()?];
            ensure!(!cuts.management, "it is cut off");
            world.hear(OwnershipEvent::Asked(request));
            Ok(ownership.borrow().has_done(request))
        };
        match self.request(deliver).await {
            Ok(true) => PeerAnswer::Yes,
            Ok(false) => PeerAnswer::NotYet,
            Err(_) => {
                sleep(Duration::from_secs(1)).await;
                PeerAnswer::Silent
            }
        }
    }
}
