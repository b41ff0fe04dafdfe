//! What earlier lines of charon's log said of each IKE SA, which decides whose a failure is. No I/O.

use std::{collections::BTreeMap, net::IpAddr, time::Instant};

use super::diagnosis::Meaning;
use crate::model::{ConnectionId, DaemonEvent, Reason};

/// Anyone on the Internet can make charon begin an IKE SA.
const MAX_FOLLOWED: usize = 256;

#[derive(Default)]
pub struct Followed(BTreeMap<u64, Progress>);

#[derive(Default)]
pub struct Progress {
    is_half_open: bool,
    /// A responder's SA has no name until the peer has authenticated.
    pub initiator: Option<IpAddr>,
    asking_for: Option<ConnectionId>,
    pub unanswered_since: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct Failure {
    pub reason: Reason,
    /// `None` if it concerns every connection on the IKE SA.
    only: Option<ConnectionId>,
}

impl Followed {
    pub fn sa(&mut self, id: u64) -> &mut Progress {
        if self.0.len() >= MAX_FOLLOWED && !self.0.contains_key(&id) {
            self.0.pop_first();
        }
        self.0.entry(id).or_default()
    }
}

impl Progress {
    pub fn note(&mut self, meaning: &Meaning) -> Option<Failure> {
        match *meaning {
            Meaning::Initiating => self.is_half_open = true,
            Meaning::InitiatedBy(address) => self.initiator = Some(address),
            Meaning::Established => self.is_half_open = false,
            Meaning::AskingForChild(connection) => self.asking_for = Some(connection),
            Meaning::Retransmit(2) if self.is_half_open => return Some(self.silence()),
            Meaning::Failed(Reason::DeadPeer) => return Some(self.silence()),
            Meaning::Failed(reason @ (Reason::AuthenticationFailed | Reason::NoIkeProposal)) => {
                return Some(Failure { reason, only: None });
            }
            Meaning::Failed(reason) => return Some(Failure { reason, only: self.asking_for.take() }),
            _ => {}
        }
        None
    }

    pub fn silence(&self) -> Failure {
        Failure { reason: if self.is_half_open { Reason::NoResponse } else { Reason::DeadPeer }, only: None }
    }
}

/// What one connection on the IKE SA hears of a line.
pub fn events(id: ConnectionId, line: &str, failure: Option<Failure>) -> impl Iterator<Item = DaemonEvent> {
    let failure = failure.filter(|failure| failure.only.is_none_or(|only| only == id));
    let failed = failure.map(|failure| DaemonEvent::Failed(id, failure.reason));
    [DaemonEvent::Logged(id, line.into())].into_iter().chain(failed)
}
