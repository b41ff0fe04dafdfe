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
    /// This is the released form of a `Notice`. The runtime calls `Agent::handle_notice` instead.
    Daemon(RouterId, DaemonEvent),
    /// Something changed the router's namespace.
    Drift(RouterId),
    /// This host has some trace of each of these routers.
    Found(BTreeMap<RouterId, Trace>),
    /// An earlier run has stored this router. It counts only while the server has not answered.
    Restored(RouterId, Router, Box<Transit>),
    /// The operator asks for everything to be read and checked again.
    Resynchronise,
    /// The operator asks for one connection to be negotiated anew.
    Reset(ConnectionId),
    /// Someone is about to read the counters.
    Refresh,

    // Each of the following events ends an effect.
    Fetched(Result<Listing, String>),
    TransitFetched(RouterId, Result<Box<Transit>, String>),
    Reported(Result<(), String>),
    Resolved(RouterId, ConnectionId, HostName, Result<Vec<IpAddr>, String>),
    /// A `Converge` or a `TearDown` has ended.
    Passed(RouterId, Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trace {
    /// The router has a namespace, ports or files, but nothing that could carry traffic.
    Idle,
    /// The router has a daemon that runs.
    Running,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// The heartbeat is to make the agent known to every server process.
    Announce,
    Fetch,
    FetchTransit(RouterId),
    Report(Vec<ServiceReport>),
    Resolve(RouterId, ConnectionId, HostName),
    Converge(Job),
    TearDown(RouterId),
}
