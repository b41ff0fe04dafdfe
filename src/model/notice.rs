//! What the watcher of a router's IPsec daemon notices between passes.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use super::{Cause, ConnectionId, Details, Gateway, Quote, Reason, RouterId, SaDetails, Stranger};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Notice {
    /// SAs came or went, so they should be listed.
    SasChanged,
    /// No SA has changed, but the supervisor has something to check or to do.
    PassNeeded,
    /// These replace all earlier details of the router.
    Details(Box<Details>),
    /// Nothing has happened to any SA for a while, and a notice will tell when something does.
    Idle,
    /// An exchange has begun since `Idle`. A list made now could miss an SA that is being rekeyed.
    Busy,
    /// The daemon ended or stopped answering.
    Lost,
    /// A negotiation failed, or with `DeadPeer` an SA did.
    Failed(ConnectionId, Failure),
    /// The daemon logged a line about a connection.
    Logged(ConnectionId, String),
    /// This line tells of the end of an SA. Whether the tunnel has ended with it, only a list can show.
    Ending(ConnectionId, Cause, String),
    /// The connection has been without any SA, however briefly, and has a new one.
    Interrupted(ConnectionId),
    Rekeyed {
        connection: ConnectionId,
        is_ike: bool,
    },
    /// `None` means that the peer has given the right identity.
    Quoted(ConnectionId, Option<Quote>),
    /// These replace the router's earlier ones.
    Sightings(Sightings),
    /// Each full pass over a router of the L3 agent tells this before it ends.
    Gateway(Gateway),
}

/// What a pass has seen that changes too often to be a part of the details.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sightings {
    pub sas: BTreeMap<ConnectionId, Vec<SaDetails<Instant>>>,
    pub strangers: Vec<Stranger<Instant>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub reason: Reason,
    /// The line of the daemon's log that showed it. A peer may have chosen a part of it.
    pub words: String,
}

/// Receives the notices of every router's watcher.
pub(crate) type Notify = Arc<dyn Fn(RouterId, Notice) + Send + Sync>;
