//! The core, and the passes that it asks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    net::IpAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use jiff::Timestamp;
use neutron_ovn_vpn_agent::{
    agent::{Agent, Effect, Event, Options, Trace},
    config::Config,
    drivers::Events,
    model::{snapshot::Snapshot, *},
    ovsdb::Switch,
    router::{self, Routers},
};
use tokio::sync::mpsc::UnboundedSender;

use super::{any, awaits};

structs! {
    Options { host: String, resync_interval: Option<Duration>, poll_interval: Duration }
}

enums! {
    Event {
        Rpc(RpcEvent),
        Southbound(SouthboundEvent),
        Switch(SwitchEvent),
        Daemon(RouterId, DaemonEvent),
        Drift(RouterId),
        Found(BTreeMap<RouterId, Trace>),
        Restored(RouterId, Router, Box<Transit>),
        Resynchronise,
        Reset(ConnectionId),
        Refresh,
        Fetched(Result<Listing, String>),
        TransitFetched(RouterId, Result<Box<Transit>, String>),
        Reported(Result<(), String>),
        Resolved(RouterId, ConnectionId, HostName, Result<Vec<IpAddr>, String>),
        Passed(RouterId, Outcome),
    }
    Effect {
        Announce,
        Fetch,
        FetchTransit(RouterId),
        Report(Vec<ServiceReport>),
        Resolve(RouterId, ConnectionId, HostName),
        Converge(Job),
        TearDown(RouterId),
    }
    Trace { Idle, Running }
}

functions! {
    Agent::new(Options, Instant) -> Agent;
    Agent::handle(&mut Agent, Event, Instant) -> ();
    Agent::advance(&mut Agent, Instant) -> Vec<Effect>;
    Agent::deadline(&Agent, Instant) -> Option<Instant>;
    Agent::is_looking(&Agent) -> bool;
    Agent::snapshot(&Agent, &fn(Instant) -> Timestamp) -> Snapshot;
    Agent::why_not_ready(&Agent) -> Option<String>;
    Agent::connections(&Agent) -> BTreeSet<ConnectionId>;
    Agent::has_connection(&Agent, ConnectionId) -> bool;
    Agent::tunnel(&Agent, ConnectionId) -> Option<Tunnel>;

    Routers::new(&Config, Switch, UnboundedSender<Event>, Events) -> Result<Routers>;
    Routers::find(&Routers) -> Result<BTreeMap<RouterId, Trace>>;
}

async_functions! {
    Routers::converge(&Routers, &Job) -> Outcome;
    Routers::tear_down(&Routers, RouterId) -> Outcome;
    router::release(&Path, RouterId) -> Result<()>;
}

traits! {
    [Send + Sync + Unpin] for Agent, Effect, Event, Options, Routers, Trace;
    [Debug] for Agent, Effect, Event, Options, Trace;
    [Clone] for Options;
    [PartialEq] for Effect;
    [Copy + Eq] for Trace;
}
