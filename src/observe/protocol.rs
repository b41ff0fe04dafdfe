//! What crosses the control socket.

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::{Overview, PeerSettings};
use crate::model::{ConnectionId, Message, PeerRequest, RouterId, snapshot::Snapshot};

pub(super) const SOCKET: &str = "agent.sock";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Question {
    Status,
    Health,
    Logs(ConnectionId),
    Reset(ConnectionId),
    PeerConfig { id: ConnectionId, swanctl_only: bool },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Status(Box<Snapshot>),
    Health { problem: Option<String> },
    Text(String),
    Refused(String),
}

pub struct Asked {
    pub question: Question,
    pub reply: oneshot::Sender<Answer>,
}

/// What a command needs of the running agent, and the core has no part in.
#[derive(Serialize, Deserialize)]
pub(crate) enum Errand {
    AskAgent { host: String, request: PeerRequest },
    ReadDrainedMark,
}

pub(crate) type ErrandRequest = (Errand, oneshot::Sender<Answer>);

/// What a client sends. `Question` is a released type, so later requests are added here.
#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    RestartDaemon(RouterId),
    Errand(Errand),
    PeerSettings(ConnectionId),
    Messages(ConnectionId),
    /// The answer is a line for each `Message`, for as long as the client listens.
    Follow(ConnectionId),
    #[serde(untagged)]
    Other(Question),
}

/// What the agent sends back. `Answer` is a released type, so later replies and the fuller status are added here.
#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Status(Box<Overview>),
    PeerSettings(Box<PeerSettings>),
    Messages(Vec<Message>),
    #[serde(untagged)]
    Other(Answer),
}
