//! Answers the control socket and the metrics listener from the core's state.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::{recording::Recording, wall_clock::WallClock};
use crate::{
    agent::{Agent, Event, ResetOutcome},
    model::{ConnectionId, Details, OvnRelease, snapshot::Snapshot},
    observe::{Answer, Asked, PeerSettings, Question, SettingsRequest, peer_config},
};

/// A request for the status waits this long for fresh counters, and then gets the last ones.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Responder {
    clock: WallClock,
    recording: Recording,
    ovn_release: watch::Receiver<Option<OvnRelease>>,
    details: Arc<Mutex<Details>>,
    /// These requests for the status wait for fresh counters. The oldest is first.
    waiting: Vec<StatusRequest>,
}

struct StatusRequest {
    reply: oneshot::Sender<Answer>,
    deadline: Instant,
}

impl Responder {
    pub fn new(
        recording: Recording,
        ovn_release: watch::Receiver<Option<OvnRelease>>,
        details: Arc<Mutex<Details>>,
    ) -> Self {
        Self { clock: WallClock::read(), recording, ovn_release, details, waiting: Vec::new() }
    }

    pub fn receive(&mut self, Asked { question, reply }: Asked, agent: &mut Agent, now: Instant) {
        let answer = match question {
            Question::Status => {
                agent.handle(Event::Refresh, now);
                self.waiting.push(StatusRequest { reply, deadline: now + REFRESH_TIMEOUT });
                return;
            }
            Question::Health => Answer::Health { problem: agent.why_not_ready() },
            Question::Logs(id) | Question::PeerConfig { id, .. } if !agent.has_connection(id) => unknown(id),
            Question::Logs(id) => Answer::Text(self.recording.logs.lock().show(id)),
            Question::Reset(id) => reset(id, agent, now),
            Question::PeerConfig { id, swanctl_only } => match agent.tunnel(id) {
                Some(tunnel) => Answer::Text(peer_config(id, &tunnel, swanctl_only)),
                None => Answer::Refused(unusable(id)),
            },
        };
        let _nobody_waits = reply.send(answer);
    }

    /// Answers the requests for the status that need wait no longer. Call it after `Agent::advance`.
    pub fn send_snapshots(&mut self, agent: &Agent, now: Instant) {
        let Some(deadline) = self.deadline() else { return };
        if now < deadline && agent.is_looking() {
            return;
        }
        self.clock.correct(WallClock::read());
        let clock = |instant| self.clock.time_of(instant);
        let details = Details {
            history_problem: self.recording.recorder.problem(),
            ovn_release: self.ovn_release.borrow().clone(),
            ..agent.details(&clock, now)
        };
        let mut snapshot = agent.snapshot(&clock);
        self.go_back_past_restarts(&mut snapshot, &details);
        *self.details.lock() = details;
        for request in self.waiting.drain(..) {
            let _nobody_waits = request.reply.send(Answer::Status(Box::new(snapshot.clone())));
        }
    }

    /// The core knows a connection only since the agent started, so an earlier `since` comes from the history.
    fn go_back_past_restarts(&self, snapshot: &mut Snapshot, details: &Details) {
        for connection in snapshot.routers.iter_mut().flat_map(|router| &mut router.connections) {
            if details.connections.get(&connection.id).is_some_and(|details| details.is_as_found) {
                connection.since =
                    self.recording.recorder.earlier_since(connection.id).unwrap_or(connection.since);
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.waiting.first().map(|request| request.deadline)
    }

    pub fn forget_departed_connections(&self, agent: &Agent) {
        let connections = agent.connections();
        self.recording.logs.lock().retain(&connections);
    }
}

pub fn send_peer_settings((id, reply): SettingsRequest, agent: &Agent) {
    let known = agent.name_of(id).zip(agent.tunnel(id));
    let settings = known.map(|(name, tunnel)| PeerSettings::new(id, name, &tunnel));
    let _nobody_waits = reply.send(settings.ok_or_else(|| unusable(id)));
}

fn unusable(id: ConnectionId) -> String {
    format!("connection {id} has no usable settings; `status` says why")
}

fn unknown(id: ConnectionId) -> Answer {
    Answer::Refused(format!("connection {id} is not on this chassis"))
}

fn reset(id: ConnectionId, agent: &mut Agent, now: Instant) -> Answer {
    let Some(outcome) = agent.reset(id, now) else { return unknown(id) };
    if outcome.is_accepted() {
        tracing::info!(connection = %id, "resetting the connection at the operator's request");
    }
    let what_happens = match outcome {
        ResetOutcome::Renegotiates => "is being negotiated anew",
        ResetOutcome::WaitsForPeer => {
            "is being closed. This side only responds, so the peer must begin again"
        }
        ResetOutcome::UsesLastValidSettings => {
            "is being negotiated anew with its last valid settings; `status` says what is wrong with the present ones"
        }
        ResetOutcome::WaitsForDaemon => "will be negotiated anew once its router's IPsec daemon answers",
        ResetOutcome::Disabled => "is disabled, so there is nothing to reset",
        ResetOutcome::Invalid => "is left as it is, because it has no usable settings; `status` says why",
        ResetOutcome::Unresolved => "is left as it is, because its peer's name has no address",
    };
    Answer::Text(format!("Connection {id} {what_happens}.\n"))
}
