//! Answers the control socket and the metrics listener from the core's state.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::{
    agent::{Agent, Event},
    model::ConnectionId,
    observe::{Answer, Asked, Logs, Question, peer_config},
};

/// How long a viewer waits for fresh counters before it gets the last ones.
const REFRESH_DEADLINE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Desk {
    pub logs: Logs,
    viewers: Vec<(Asked, Instant)>,
}

impl Desk {
    pub fn receive(&mut self, asked: Asked, agent: &mut Agent, now: Instant) {
        let unknown = |id: ConnectionId| Answer::Refused(format!("connection {id} is not on this chassis"));
        let answer = match asked.question {
            Question::Status => {
                agent.handle(Event::Refresh, now);
                return self.viewers.push((asked, now + REFRESH_DEADLINE));
            }
            Question::Health => Answer::Health { problem: agent.why_not_ready() },
            Question::Logs(id) | Question::Reset(id) | Question::PeerConfig { id, .. }
                if !agent.has_connection(id) =>
            {
                unknown(id)
            }
            Question::Logs(id) => Answer::Text(self.logs.show(id)),
            Question::Reset(id) => {
                tracing::info!(connection = %id, "resetting the connection at the operator's request");
                agent.handle(Event::Reset(id), now);
                Answer::Text(format!("Connection {id} is being negotiated anew.\n"))
            }
            Question::PeerConfig { id, swanctl_only } => match agent.tunnel(id) {
                Some(tunnel) => Answer::Text(peer_config(id, &tunnel, swanctl_only)),
                None => Answer::Refused(format!("connection {id} has no usable settings; `status` says why")),
            },
        };
        let _ = asked.reply.send(answer);
    }

    /// Call it after `Agent::advance`.
    pub fn serve_viewers(&mut self, agent: &Agent, now: Instant) {
        if self.deadline().is_some_and(|deadline| deadline <= now || !agent.is_looking()) {
            let time = Timestamp::now();
            let clock = |instant: Instant| {
                let then = time - now.saturating_duration_since(instant);
                Timestamp::from_millisecond(then.as_millisecond()).unwrap_or(then)
            };
            for (asked, _) in self.viewers.drain(..) {
                let _ = asked.reply.send(Answer::Status(Box::new(agent.snapshot(&clock))));
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.viewers.first().map(|&(_, deadline)| deadline)
    }
}
