//! Tells callers, the agent and the log whether Neutron can be called. Each change is told once.

use tokio::sync::{mpsc::UnboundedSender, watch};
use tracing::{info, warn};

use super::{
    client::{Call, Line},
    transport_url::Broker,
};
use crate::model::RpcEvent;

/// Per outage. Causes can alternate, and some hold text that differs each time.
const MAX_LINES: usize = 10;

pub struct Availability {
    line: watch::Sender<Line>,
    events: UnboundedSender<RpcEvent>,
    logged: Vec<String>,
}

impl Availability {
    pub fn new(events: UnboundedSender<RpcEvent>) -> (Self, watch::Receiver<Line>) {
        let (line, receiver) = watch::channel(Err("not connected to RabbitMQ yet".into()));
        (Self { line, events, logged: Vec::new() }, receiver)
    }

    pub fn up(&mut self, calls: &UnboundedSender<Call>, broker: &Broker) {
        if self.line.borrow().is_ok() {
            return;
        }
        _ = self.line.send_replace(Ok(calls.clone()));
        self.logged.clear();
        info!("connected to Neutron through RabbitMQ at {broker}");
        _ = self.events.send(RpcEvent::Connected);
    }

    pub fn down(&mut self, cause: String) {
        self.obstruct(cause, RpcEvent::Disconnected);
    }

    pub fn obstruct(&mut self, cause: String, event: fn(String) -> RpcEvent) {
        if self.line.send_replace(Err(cause.clone())).is_err_and(|before| before == cause) {
            return;
        }
        if self.logged.len() < MAX_LINES && !self.logged.contains(&cause) {
            warn!("{cause}");
            self.logged.push(cause.clone());
        }
        _ = self.events.send(event(cause));
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[test]
    fn an_outage_logs_each_cause_once_and_tells_the_agent_of_each_change() {
        let (events, mut received) = unbounded_channel();
        let (mut availability, _line) = Availability::new(events);
        for cause in ["refused", "refused", "reset", "refused"] {
            availability.down(cause.into());
        }
        assert_eq!(availability.logged, ["refused", "reset"]);
        for _ in 0..2 {
            availability.up(&unbounded_channel().0, &Broker::default());
        }
        assert!(availability.logged.is_empty());
        let down = |cause: &str| RpcEvent::Disconnected(cause.into());
        let events: Vec<_> = std::iter::from_fn(|| received.try_recv().ok()).collect();
        assert_eq!(events, [down("refused"), down("reset"), down("refused"), RpcEvent::Connected]);
    }
}
