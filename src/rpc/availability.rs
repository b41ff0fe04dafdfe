//! Tells callers, the agent and the log whether Neutron can be called. Each change is told once.

use std::collections::BTreeSet;

use tokio::sync::{mpsc::UnboundedSender, watch};
use tracing::{info, warn};

use super::{
    client::{Call, CallSender},
    topology::DRIVER_TOPIC,
    transport_url::Broker,
};
use crate::model::RpcEvent;

/// The most lines logged for one outage. Causes can alternate, and some hold text that differs each time.
const MAX_LINES: usize = 10;

/// Why Neutron cannot be called. No variant holds a password.
pub enum Outage {
    /// The settings contradict each other.
    Unusable(&'static str),
    /// No broker gave a session. Each text is one broker's address and its fault.
    Unreachable(BTreeSet<String>),
    Lost {
        broker: String,
        fault: String,
    },
    /// The broker has stopped taking messages, as when it is short of memory.
    Blocked {
        broker: String,
        reason: String,
    },
    /// The broker works, but no server takes calls.
    Unattended,
}

impl Outage {
    /// Words the cause alone, for readers that say themselves what they are waiting for.
    fn cause(&self) -> String {
        match self {
            Self::Unusable(fault) => format!("cannot use RabbitMQ: {fault}"),
            Self::Unreachable(faults) => {
                faults.iter().map(|fault| format!("broker {fault}")).collect::<Vec<_>>().join("; ")
            }
            Self::Lost { broker, fault } => format!("lost RabbitMQ at {broker}: {fault}"),
            Self::Blocked { broker, reason } => format!("broker {broker} accepts no publishers: {reason:?}"),
            Self::Unattended => format!("nothing consumes {DRIVER_TOPIC}"),
        }
    }

    fn log_line(&self) -> String {
        match self {
            Self::Unusable(_) | Self::Lost { .. } => self.cause(),
            Self::Unreachable(faults) => {
                format!("waiting for RabbitMQ at {}", Vec::from_iter(faults.clone()).join(", or at "))
            }
            Self::Blocked { broker, reason } => {
                format!("waiting for RabbitMQ at {broker} to accept publishers again: {reason:?}")
            }
            Self::Unattended => format!("waiting for Neutron's RPC server: {}", self.cause()),
        }
    }
}

pub struct Availability {
    call_sender: watch::Sender<CallSender>,
    events: UnboundedSender<RpcEvent>,
    logged: Vec<String>,
}

impl Availability {
    pub fn new(events: UnboundedSender<RpcEvent>) -> (Self, watch::Receiver<CallSender>) {
        let (call_sender, receiver) = watch::channel(Err("not connected to RabbitMQ yet".into()));
        (Self { call_sender, events, logged: Vec::new() }, receiver)
    }

    pub fn up(&mut self, calls: &UnboundedSender<Call>, broker: &Broker) {
        if self.call_sender.borrow().is_ok() {
            return;
        }
        _ = self.call_sender.send_replace(Ok(calls.clone()));
        self.logged.clear();
        info!("connected to Neutron through RabbitMQ at {broker}");
        _ = self.events.send(RpcEvent::Connected);
    }

    pub fn down(&mut self, outage: &Outage) {
        let cause = outage.cause();
        if self.call_sender.send_replace(Err(cause.clone())).is_err_and(|before| before == cause) {
            return;
        }
        let message = outage.log_line();
        if self.logged.len() < MAX_LINES && !self.logged.contains(&message) {
            warn!("{message}");
            self.logged.push(message);
        }
        let event = match outage {
            Outage::Unattended => RpcEvent::Unattended(cause),
            _ => RpcEvent::Disconnected(cause),
        };
        _ = self.events.send(event);
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    #[test]
    fn the_log_says_what_is_waited_for_and_the_event_gives_only_the_cause() {
        for (outage, logged, event) in [
            (
                Outage::Unreachable(["a:1: refused".into(), "b:1: reset".into()].into()),
                "waiting for RabbitMQ at a:1: refused, or at b:1: reset",
                RpcEvent::Disconnected("broker a:1: refused; broker b:1: reset".into()),
            ),
            (
                Outage::Blocked { broker: "a:1".into(), reason: "low on memory".into() },
                r#"waiting for RabbitMQ at a:1 to accept publishers again: "low on memory""#,
                RpcEvent::Disconnected(r#"broker a:1 accepts no publishers: "low on memory""#.into()),
            ),
            (
                Outage::Unattended,
                "waiting for Neutron's RPC server: nothing consumes ipsec_driver",
                RpcEvent::Unattended("nothing consumes ipsec_driver".into()),
            ),
        ] {
            let (events, mut received) = unbounded_channel();
            let (mut availability, _call_sender) = Availability::new(events);
            availability.down(&outage);
            assert_eq!(availability.logged, [logged]);
            assert_eq!(received.try_recv(), Ok(event));
        }
    }

    #[test]
    fn an_outage_logs_each_cause_once_and_tells_the_agent_of_each_change() {
        let (events, mut received) = unbounded_channel();
        let (mut availability, _call_sender) = Availability::new(events);
        for cause in ["refused", "refused", "reset", "refused"] {
            availability.down(&Outage::Unusable(cause));
        }
        assert_eq!(availability.logged, ["cannot use RabbitMQ: refused", "cannot use RabbitMQ: reset"]);
        for _ in 0..2 {
            availability.up(&unbounded_channel().0, &Broker::default());
        }
        assert!(availability.logged.is_empty());
        let down = |cause: &str| RpcEvent::Disconnected(format!("cannot use RabbitMQ: {cause}"));
        let events: Vec<_> = std::iter::from_fn(|| received.try_recv().ok()).collect();
        assert_eq!(events, [down("refused"), down("reset"), down("refused"), RpcEvent::Connected]);
    }
}
