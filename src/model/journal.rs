//! What the core tells the history.

use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cause, ConnectionId, RouterId, ServiceId, Status, words};

words!(ChangeKind, "kind of event" {
    State = "state",
    Drop = "drop",
    Rekey = "rekey",
    Edit = "edit",
    Reset = "reset",
    Move = "move",
    Removal = "removal",
});

/// A connection's status. Only one that is `ACTIVE` has no cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Standing {
    pub status: Status,
    pub cause: Option<Cause>,
}

words!(
    /// How a time counts towards availability. Only the first two do.
    Condition, "condition" { Up = "up", Down = "down", Disabled = "disabled", Absent = "absent" }
);

impl Condition {
    /// A connection that is not on this chassis has no standing.
    pub fn of(standing: Option<Standing>) -> Self {
        match standing.map(|standing| standing.cause) {
            None => Self::Absent,
            Some(None) => Self::Up,
            Some(Some(Cause::DISABLED)) => Self::Disabled,
            Some(Some(_)) => Self::Down,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// The agent's first word on a connection. If it `was_up` when the agent first looked, it has been so all along.
    Found {
        standing: Standing,
        detail: String,
        was_up: bool,
    },
    State(Standing, String),
    Drop(Cause, String),
    Rekey {
        is_ike: bool,
    },
    /// An edit, a reset or an arrival, none of which changes the status by itself.
    Act(ChangeKind, String),
}

/// All by which an operator may know a connection.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Description {
    pub id: ConnectionId,
    pub name: String,
    pub peer: Option<String>,
    pub project: String,
    pub service: ServiceId,
    pub router: RouterId,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    /// The router has these connections on this chassis, and no other.
    Listed(RouterId, Vec<Description>),
    /// Neutron has taken the router from this chassis.
    MovedAway(RouterId),
    Changed(ConnectionId, Instant, Change),
}

/// A line of an IPsec daemon's log. No two of one connection have the same time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub time: Timestamp,
    pub text: Box<str>,
}
