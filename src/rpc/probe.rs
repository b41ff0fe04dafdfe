//! Finds out whether Neutron's RPC server is there, so that nobody waits out a timeout to learn it.
//!
//! The broker is asked only while the server is missing or a call is open.

use std::time::Duration;

use lapin::{Connection, options::QueueDeclareOptions, types::FieldTable};

use super::{
    topology::DRIVER_TOPIC,
    transport::{Fault, step},
};
use crate::retry::Backoff;

const WHILE_CALLING: Duration = Duration::from_secs(1);
/// A quorum queue reports no consumers while it is busy or electing, so one miss proves nothing.
const MISSES: u8 = 3;

#[derive(Debug)]
pub struct Probe {
    /// Whether a server consumes the queue. It is `None` until the broker's first answer.
    served: Option<bool>,
    misses: u8,
    while_missing: Backoff,
}

impl Probe {
    pub fn new() -> Self {
        let while_missing = Backoff::new(Duration::from_millis(250), Duration::from_secs(2));
        Self { served: None, misses: 0, while_missing }
    }

    pub fn served(&self) -> Option<bool> {
        self.served
    }

    /// How long to wait before asking again, if there is a reason to ask.
    pub fn next_delay(&mut self, calls_are_open: bool) -> Option<Duration> {
        match self.served {
            None => Some(Duration::ZERO),
            Some(false) => Some(self.while_missing.next_delay()),
            Some(true) => (calls_are_open || self.misses > 0).then_some(WHILE_CALLING),
        }
    }

    pub fn record(&mut self, found: bool) {
        self.misses = if found { 0 } else { self.misses.saturating_add(1) };
        self.served = Some(found || (self.served == Some(true) && self.misses < MISSES));
        if found {
            self.while_missing.reset();
        }
    }
}

/// Returns true unless the broker says otherwise. Where it will not tell, a call's timeout will.
pub async fn has_consumer(connection: &Connection) -> bool {
    consumers(connection, DRIVER_TOPIC).await.is_none_or(|count| count > 0)
}

/// Returns `None` if the broker will not tell.
pub async fn consumers(connection: &Connection, queue: &str) -> Option<u32> {
    let look = async {
        // The channel is closed if the queue is missing.
        let channel = connection.create_channel().await?;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        channel.queue_declare(queue.into(), passive, FieldTable::default()).await
    };
    match step(look).await {
        Ok(queue) => Some(queue.consumer_count()),
        Err(fault) => (fault.code == Fault::NOT_FOUND).then_some(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_link_asks_nothing() {
        let mut probe = Probe::new();
        assert_eq!(probe.next_delay(false), Some(Duration::ZERO));
        probe.record(true);
        assert_eq!((probe.next_delay(false), probe.next_delay(true)), (None, Some(WHILE_CALLING)));
    }

    #[test]
    fn a_server_that_was_there_is_given_up_only_after_misses_in_a_row() {
        let mut probe = Probe::new();
        let found = [false, true, false, false, true, false, false, false, true];
        let served = found.map(|found| {
            probe.record(found);
            probe.served().unwrap()
        });
        assert_eq!(served, [false, true, true, true, true, true, true, false, true]);
    }
}
