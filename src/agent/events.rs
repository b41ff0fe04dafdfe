//! What the core hears, and what it asks for.

use std::{collections::BTreeMap, net::IpAddr};

use crate::model::{
    ConnectionId, DaemonEvent, HostName, Job, Listing, Outcome, Router, RouterId, RpcEvent, ServiceReport,
    SouthboundEvent, SwitchEvent, Transit,
};

#[derive(Debug)]
pub enum Event {
    Rpc(RpcEvent),
    Southbound(SouthboundEvent),
    Switch(SwitchEvent),
    Daemon(RouterId, DaemonEvent),
    /// Something changed the router's namespace.
    Drift(RouterId),
    /// Routers of which this host has some trace.
    Found(BTreeMap<RouterId, Trace>),
    /// A router as an earlier run stored it. It counts only while the server has not answered.
    Restored(RouterId, Router, Box<Transit>),
    /// The operator asks for everything to be read and checked again.
    Resynchronise,
    /// The operator asks for one connection to be negotiated anew.
    Reset(ConnectionId),
    /// Someone is about to read the counters.
    Refresh,

    // One for each effect.
    Fetched(Result<Listing, String>),
    TransitFetched(RouterId, Result<Box<Transit>, String>),
    Reported(Result<(), String>),
    Resolved(RouterId, ConnectionId, HostName, Result<Vec<IpAddr>, String>),
    /// Ends a `Converge` or a `TearDown`.
    Passed(RouterId, Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trace {
    /// A namespace, ports or files, but nothing that could carry traffic.
    Idle,
    Running,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Has the heartbeat make the agent known to every server process.
    Announce,
    Fetch,
    FetchTransit(RouterId),
    Report(Vec<ServiceReport>),
    Resolve(RouterId, ConnectionId, HostName),
    Converge(Job),
    TearDown(RouterId),
}
