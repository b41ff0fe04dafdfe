//! What a back end reports of its daemon between passes.

use std::{net::IpAddr, pin::Pin};

use anyhow::Result;

use super::state::State;
use crate::model::{Cause, ConnectionId, Quote, Reason};

/// An error from any of these methods means that the daemon is dead or hung.
pub(crate) trait EventSource: Send + 'static {
    /// Waits for events. Returns `None` when `beat` comes, or sooner if the daemon should be checked.
    fn read(
        &mut self,
        beat: Pin<&mut (impl Future<Output = ()> + Send)>,
    ) -> impl Future<Output = Result<Option<Vec<Event>>>> + Send;
    /// Returns what has happened meanwhile, and the SAs if this source can list them more cheaply than `list`.
    fn check(&mut self) -> impl Future<Output = Result<(Vec<Event>, Option<State>)>> + Send;
    /// Drops an IKE SA whose peer is silent, for a daemon with `Abilities::needs_dpd_timeout`.
    fn abandon(&mut self, _ike: u64) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A request counts as ignored from this retransmission on, which is some 6 s after it began.
pub(super) const IGNORED_AFTER: u32 = 3;
/// Anyone on the Internet can make a daemon begin an IKE SA, so a reader of its log remembers only this many.
pub(super) const MAX_FOLLOWED: usize = 256;

pub(super) fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    SasChanged,
    Logged(LogLine),
}

/// A line of the daemon's log that is not chatter.
#[derive(Debug, PartialEq)]
pub(crate) struct LogLine {
    /// The number of the IKE SA, if the line means more in the light of that SA's earlier ones.
    pub ike: Option<u64>,
    /// The IKE SA's name. A responder's SA has none until the peer has authenticated.
    pub name: String,
    /// The line is about this connection, and not about the others on its IKE SA.
    pub connection: Option<ConnectionId>,
    pub text: String,
    pub meaning: Meaning,
    pub remark: Option<Remark>,
}

/// What a line says that decides nothing, and helps to explain a failure or a drop.
#[derive(Debug, PartialEq)]
pub(crate) enum Remark {
    /// The peer has given this identity.
    Identity(String),
    Quote(Quote),
    /// The daemon has no settings for a first message from this address.
    Unmatched(IpAddr),
    Ending(Cause),
    /// A child has been deleted, by a daemon that logs every cause for that but the peer's request.
    Deleted,
    /// The child with this number has been made.
    Installed(u64),
}

/// What a line of a daemon's log says.
#[derive(Debug, PartialEq)]
pub enum Meaning {
    /// Liveness checks and packet counts, which would crowd everything else out of the log buffer.
    Chatter,
    Initiating,
    InitiatedBy(IpAddr),
    Established,
    AskingForChild(ConnectionId),
    Retransmit(u32),
    Failed(Reason),
    Other,
}
