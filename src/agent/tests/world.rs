//! A model of the server and the chassis around one core. It checks the invariants as effects come out.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::IpAddr,
    time::{Duration, Instant},
};

use uuid::Uuid;

use crate::{
    agent::{Agent, Effect, Event, Options, ResetOutcome, Trace},
    model::{examples::*, *},
};

pub const SECOND: Duration = Duration::from_secs(1);

/// An effect is performed at one moment, and its outcome arrives at another.
#[derive(Debug)]
pub enum Pending {
    Asked(Effect),
    Done(Event),
    Noticed(RouterId, Notice),
}

impl Pending {
    fn lane(&self) -> Option<Lane> {
        match self {
            Self::Asked(effect) => lane_of_effect(effect),
            Self::Done(event) => lane_of_event(event),
            Self::Noticed(..) => None,
        }
    }
}

pub struct World {
    pub agent: Agent,
    pub now: Instant,
    pub pending: Vec<Pending>,
    /// The agent's queue at the broker.
    pub casts: VecDeque<RpcEvent>,

    /// What the server has scheduled to this chassis.
    pub scheduled: BTreeMap<RouterId, Router>,
    pub statuses: BTreeMap<Uuid, Status>,
    pub knows_us: bool,
    pub last_announcement: Option<Instant>,
    pub broker_is_up: bool,
    pub southbound_is_up: bool,
    pub hostname: &'static str,

    /// Each namespace, with its daemon's SAs.
    pub chassis: BTreeMap<RouterId, BTreeMap<ConnectionId, Tunnel>>,
    pub broken_routers: BTreeSet<RouterId>,
    pub failing_peers: BTreeMap<ConnectionId, Reason>,
    /// The daemon says nothing of an attempt for these.
    pub ignored_attempts: BTreeSet<ConnectionId>,
    pub dns: Result<Vec<IpAddr>, String>,
    /// The server gives these details for a router's ports in place of the example's.
    pub changed_transits: BTreeMap<RouterId, Transit>,
    /// The last full pass over each router was given these details.
    pub applied_transits: BTreeMap<RouterId, Transit>,
    /// The next agent to start gets these options.
    pub options: Options,

    pub fetches: usize,
    pub reports: usize,
    pub passes: usize,
    pub attempts: Vec<(ConnectionId, Instant)>,
    /// These routers were removed after the last answered fetch began. Each says whether a later one has begun.
    removed: BTreeMap<RouterId, bool>,
}

pub fn number(id: RouterId) -> u8 {
    id.0.as_u128() as u8
}

pub fn ports(router: RouterId) -> [PortId; 2] {
    let Transit { external, internal, .. } = transit(number(router));
    [external.id, internal.id]
}

/// Runs `simulate` with `runs` seeds, or only with the one in `SEED`.
pub fn for_each_seed(runs: u64, simulate: fn(u64)) {
    let seeds = std::env::var("SEED").map_or(0..runs, |seed| seed.parse().map(|n| n..n + 1).unwrap());
    for seed in seeds {
        assert!(std::panic::catch_unwind(|| simulate(seed)).is_ok(), "it fails with SEED={seed}");
    }
}

impl World {
    /// The agent has started, and nothing has answered it yet.
    pub fn starting(routers: &[u8]) -> Self {
        let now = Instant::now();
        let options = Options { host: "gw".into(), resync_interval: None, poll_interval: 60 * SECOND };
        let mut world = Self {
            agent: Agent::new(options.clone(), now),
            now,
            pending: Vec::new(),
            casts: VecDeque::new(),
            scheduled: routers.iter().map(|&n| (router_id(n), router(n))).collect(),
            statuses: BTreeMap::new(),
            knows_us: true,
            last_announcement: None,
            broker_is_up: true,
            southbound_is_up: true,
            hostname: "gw",
            chassis: BTreeMap::new(),
            broken_routers: BTreeSet::new(),
            failing_peers: BTreeMap::new(),
            ignored_attempts: BTreeSet::new(),
            dns: Err("no such name".into()),
            changed_transits: BTreeMap::new(),
            applied_transits: BTreeMap::new(),
            options,
            fetches: 0,
            reports: 0,
            passes: 0,
            attempts: Vec::new(),
            removed: BTreeMap::new(),
        };
        world.restart_agent();
        world
    }

    /// Every tunnel is up and reported, and the counters are zero.
    pub fn running(routers: &[u8]) -> Self {
        Self::running_with(routers, |_| {})
    }

    pub fn running_with(routers: &[u8], configure: impl FnOnce(&mut Options)) -> Self {
        let mut world = Self::starting(routers);
        configure(&mut world.options);
        world.restart_agent();
        world.run(100 * SECOND);
        assert_eq!(world.up(), routers);
        world.fetches = 0;
        world.reports = 0;
        world.passes = 0;
        world.attempts.clear();
        world
    }

    pub fn restart_agent(&mut self) {
        self.agent = Agent::new(self.options.clone(), self.now);
        self.pending.clear();
        self.removed.clear();
        let trace = |sas: &BTreeMap<_, _>| if sas.is_empty() { Trace::Idle } else { Trace::Running };
        self.tell(Event::Found(self.chassis.iter().map(|(&id, sas)| (id, trace(sas))).collect()));
        for id in Vec::from_iter(self.chassis.keys().copied()) {
            self.bind_ports(id, true);
        }
        self.tell(Event::Switch(SwitchEvent::Connected { encap_ip: None }));
        self.set_southbound(self.southbound_is_up);
        if std::mem::take(&mut self.broker_is_up) {
            self.set_broker(true);
        }
    }

    pub fn bind_ports(&mut self, router: RouterId, bound: bool) {
        for id in ports(router) {
            self.tell(Event::Switch(SwitchEvent::Port { id, plugged: true, bound }));
        }
    }

    pub fn set_broker(&mut self, is_up: bool) {
        if is_up {
            while self.deliver_cast() {}
        }
        self.broker_is_up = is_up;
        self.tell(Event::Rpc(if is_up {
            RpcEvent::Connected
        } else {
            RpcEvent::Disconnected("down".into())
        }));
    }

    pub fn set_southbound(&mut self, is_up: bool) {
        self.southbound_is_up = is_up;
        let registration = Registration { chassis: "chassis".into(), hostname: self.hostname.into() };
        self.tell(Event::Southbound(match is_up {
            true => SouthboundEvent::Registered(registration),
            false => SouthboundEvent::Disconnected("down".into()),
        }));
    }

    /// Changes a router through the API. The server lists none that has no connection.
    pub fn edit(&mut self, n: u8, change: impl FnOnce(&mut Router)) {
        let edited = self.scheduled.entry(router_id(n)).or_insert_with(|| router(n));
        change(edited);
        self.scheduled.retain(|_, router| !router.connections.is_empty());
        self.casts.push_back(RpcEvent::Updated(Some(router_id(n))));
    }

    pub fn edit_settings(&mut self, n: u8, change: impl FnOnce(&mut Settings)) {
        let mut changed = settings(n);
        change(&mut changed);
        self.put_connection(n, connection_id(n), connection(n, changed));
    }

    /// Adds a connection to router `n`, or replaces it.
    pub fn put_connection(&mut self, n: u8, id: ConnectionId, connection: Connection) {
        self.edit(n, |router| {
            router.connections.insert(id, connection);
        });
    }

    pub fn move_away(&mut self, n: u8) {
        self.scheduled.remove(&router_id(n));
        self.casts.push_back(RpcEvent::Removed(router_id(n)));
    }

    pub fn move_here(&mut self, n: u8) {
        self.scheduled.entry(router_id(n)).or_insert_with(|| router(n));
        self.casts.push_back(RpcEvent::Added(vec![router_id(n)]));
    }

    pub fn deliver_cast(&mut self) -> bool {
        let Some(cast) = self.casts.pop_front() else { return false };
        let is_kept =
            |router| self.agent.routers.hosted(router).is_some_and(|hosted| hosted.kept_until.is_some());
        if let (RpcEvent::Removed(router), true) = (&cast, self.broker_is_up)
            && !is_kept(*router)
        {
            self.removed.insert(*router, false);
        }
        self.tell(Event::Rpc(cast));
        true
    }

    pub fn tell(&mut self, event: Event) {
        if let Event::Fetched(Ok(_)) = event {
            self.removed.retain(|_, later_fetch| !*later_fetch);
        }
        self.agent.handle(event, self.now);
        self.advance();
    }

    pub fn notify(&mut self, router: RouterId, notice: Notice) {
        self.agent.handle_notice(router, notice, self.now);
        self.advance();
    }

    pub fn hear(&mut self, event: OwnershipEvent) {
        self.agent.handle_ownership(event, self.now);
        self.advance();
    }

    pub fn reset(&mut self, n: u8) -> Option<ResetOutcome> {
        let outcome = self.agent.reset(connection_id(n), self.now);
        self.advance();
        outcome
    }

    fn advance(&mut self) {
        for effect in self.agent.advance(self.now) {
            self.check(&effect);
            self.pending.push(Pending::Asked(effect));
        }
    }

    fn check(&mut self, effect: &Effect) {
        let lane = lane_of_effect(effect);
        assert!(lane.is_none() || self.position(|other| other == lane).is_none(), "two of {lane:?} at once");
        match effect {
            Effect::Fetch => {
                self.fetches += 1;
                self.removed.values_mut().for_each(|later_fetch| *later_fetch = true);
            }
            Effect::Converge(job) => assert!(!self.removed.contains_key(&job.id), "a removal is undone"),
            Effect::Report(services) => {
                self.reports += 1;
                let is_removed = |id: ServiceId| self.removed.contains_key(&router_id(id.0.as_u128() as u8));
                assert!(
                    !services.iter().any(|service| is_removed(service.id)),
                    "a removed router is reported"
                );
            }
            _ => {}
        }
    }

    pub fn position(&self, wanted: impl Fn(Option<Lane>) -> bool) -> Option<usize> {
        self.pending.iter().position(|pending| wanted(pending.lane()))
    }

    /// Performs an effect, or delivers the outcome of one.
    pub fn step(&mut self, index: usize) {
        match self.pending.remove(index) {
            Pending::Asked(effect) => {
                let outcome = self.perform(effect);
                self.pending.extend(outcome);
            }
            Pending::Done(event) => self.tell(event),
            Pending::Noticed(router, notice) => self.notify(router, notice),
        }
    }

    pub fn step_lane(&mut self, lane: Lane) {
        self.step(self.position(|other| other == Some(lane)).expect("nothing is pending there"));
    }

    /// A call that times out may have been carried out or not.
    pub fn time_out(&mut self, index: usize) {
        if let Some(failure) = self.pending[index].lane().and_then(failure_in) {
            self.pending[index] = Pending::Done(failure);
        }
    }

    /// Lets time pass, with nothing answered.
    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.advance();
    }

    /// Lets time pass, with everything answered at once. The core is woken only at its own deadlines.
    pub fn run(&mut self, time: Duration) {
        let end = self.now + time;
        for _ in 0..100_000 {
            if self.broker_is_up && self.deliver_cast() {
            } else if !self.pending.is_empty() {
                self.step(0);
            } else if let Some(deadline) = self.agent.deadline(self.now).filter(|&deadline| deadline <= end) {
                self.wait(deadline - self.now);
            } else {
                self.now = end;
                return;
            }
        }
        panic!("the core never rests");
    }

    fn perform(&mut self, effect: Effect) -> Vec<Pending> {
        if let Some(failure) = lane_of_effect(&effect).and_then(failure_in).filter(|_| !self.broker_is_up) {
            return vec![Pending::Done(failure)];
        }
        let event = match effect {
            Effect::Announce if !self.southbound_is_up => return Vec::new(),
            Effect::Announce => {
                self.knows_us = true;
                self.last_announcement = Some(self.now);
                Event::Southbound(SouthboundEvent::Announced)
            }
            Effect::Fetch if !self.knows_us || self.hostname != "gw" => {
                Event::Fetched(Ok(Listing::default()))
            }
            Effect::Fetch => {
                let (routers, statuses) = (self.scheduled.clone(), self.statuses.clone());
                Event::Fetched(Ok(Listing { routers, statuses, partial: false }))
            }
            Effect::FetchTransit(id) => {
                let details = self.changed_transits.get(&id).cloned().unwrap_or_else(|| transit(number(id)));
                Event::TransitFetched(id, Ok(Box::new(details)))
            }
            Effect::Report(services) => {
                for service in services {
                    self.statuses.insert(service.id.0, service.status);
                    self.statuses.extend(service.connections.into_iter().map(|(id, status)| (id.0, status)));
                }
                Event::Reported(Ok(()))
            }
            Effect::Resolve(router, connection, name) => {
                Event::Resolved(router, connection, name, self.dns.clone())
            }
            Effect::Converge(job) => return self.converge(job),
            Effect::TearDown(id) => {
                self.chassis.remove(&id);
                Event::Passed(id, Outcome::default())
            }
        };
        vec![Pending::Done(event)]
    }

    fn converge(&mut self, job: Job) -> Vec<Pending> {
        self.passes += 1;
        let passed = |tunnels, failure| Pending::Done(Event::Passed(job.id, Outcome { tunnels, failure }));
        if self.broken_routers.contains(&job.id) {
            return vec![passed(None, Some("broken".into()))];
        }
        if let Some(transit) = job.transit.as_deref().filter(|_| job.depth == Depth::Full) {
            self.applied_transits.insert(job.id, transit.clone());
        }
        let mut events = Vec::new();
        if !self.chassis.contains_key(&job.id) {
            let Some(transit) = job.transit.as_ref().filter(|_| job.depth == Depth::Full) else {
                let failure = job.transit.map(|_| "the namespace is gone".into());
                return vec![passed(None, failure)];
            };
            let bind =
                |id| Pending::Done(Event::Switch(SwitchEvent::Port { id, plugged: true, bound: true }));
            events.extend([transit.external.id, transit.internal.id].map(bind));
        }
        let sas = self.chassis.entry(job.id).or_default();
        sas.retain(|id, tunnel| match job.wanted.get(id) {
            Some(Wanted::Run(wanted)) => wanted == tunnel && !job.orders.contains(&(*id, Order::Close)),
            wanted => wanted.is_some(),
        });
        let seen =
            |id| if sas.contains_key(id) { Observed::Up(Established::default()) } else { Observed::Down };
        let tunnels = Some(job.wanted.keys().map(|id| (*id, seen(id))).collect());
        events.push(passed(tunnels, None));
        for (id, _) in job.orders.iter().filter(|(_, order)| *order != Order::Close) {
            let Some(Wanted::Run(tunnel)) = job.wanted.get(id) else { panic!("an order without settings") };
            self.attempts.push((*id, self.now));
            if self.ignored_attempts.contains(id) {
                continue;
            }
            events.push(Pending::Noticed(
                job.id,
                match self.failing_peers.get(id) {
                    Some(&reason) => {
                        Notice::Failed(*id, Failure { reason, words: format!("the log shows {reason}") })
                    }
                    None => {
                        sas.insert(*id, tunnel.clone());
                        Notice::SasChanged
                    }
                },
            ));
        }
        events
    }

    /// The peer or the daemon ends all of a router's SAs.
    pub fn lose_sas(&mut self, n: u8, notice: Notice) {
        if let Some(sas) = self.chassis.get_mut(&router_id(n)) {
            sas.clear();
            self.notify(router_id(n), notice);
        }
    }

    /// The connections that have an SA.
    pub fn up(&self) -> Vec<u8> {
        self.chassis.values().flat_map(BTreeMap::keys).map(|id| id.0.as_u128() as u8).collect()
    }

    pub fn status(&self, n: u8) -> Option<Status> {
        self.statuses.get(&connection_id(n).0).copied()
    }

    pub fn snapshot(&self) -> snapshot::Snapshot {
        self.agent.snapshot(&|_| jiff::Timestamp::UNIX_EPOCH)
    }

    pub fn reason(&self, n: u8) -> Option<Reason> {
        self.shown(n).reason
    }

    pub fn shown(&self, n: u8) -> snapshot::ConnectionState {
        let mut all = self.snapshot().routers.into_iter().flat_map(|router| router.connections);
        all.find(|connection| connection.id == connection_id(n)).unwrap()
    }
}

/// Each lane has at most one open effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lane {
    Fetch,
    Report,
    Transit(RouterId),
    Pass(RouterId),
}

fn lane_of_effect(effect: &Effect) -> Option<Lane> {
    match effect {
        Effect::Fetch => Some(Lane::Fetch),
        Effect::Report(_) => Some(Lane::Report),
        Effect::FetchTransit(id) => Some(Lane::Transit(*id)),
        Effect::Converge(Job { id, .. }) | Effect::TearDown(id) => Some(Lane::Pass(*id)),
        Effect::Announce | Effect::Resolve(..) => None,
    }
}

fn lane_of_event(event: &Event) -> Option<Lane> {
    match event {
        Event::Fetched(_) => Some(Lane::Fetch),
        Event::Reported(_) => Some(Lane::Report),
        Event::TransitFetched(id, _) => Some(Lane::Transit(*id)),
        Event::Passed(id, _) => Some(Lane::Pass(*id)),
        _ => None,
    }
}

fn failure_in(lane: Lane) -> Option<Event> {
    let error = String::from("timed out");
    match lane {
        Lane::Fetch => Some(Event::Fetched(Err(error))),
        Lane::Report => Some(Event::Reported(Err(error))),
        Lane::Transit(id) => Some(Event::TransitFetched(id, Err(error))),
        Lane::Pass(_) => None,
    }
}
