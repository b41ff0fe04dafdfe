//! Puts calls and answers on the wire, with the properties that oslo.messaging expects.

use std::{sync::Arc, time::Duration};

use lapin::{BasicProperties, Channel, Connection, options::BasicPublishOptions, types::FieldTable};
use tokio::{sync::Mutex, time::sleep};
use tracing::warn;

use super::{
    server::Answer,
    topology::{DRIVER_TOPIC, agent_topic},
    transport::{Fault, step},
};
use crate::retry::Backoff;

const MANDATORY: BasicPublishOptions = BasicPublishOptions { mandatory: true, immediate: false };
/// These attempts give a reconnecting caller about a minute to declare its reply queue again.
const ANSWER_ATTEMPTS: usize = 20;
const CONFIRM_TIMEOUT: Duration = Duration::from_secs(5);

/// A call to an agent that has no queue is dropped, and so times out like one to an agent that is dead.
pub async fn call(
    channel: Channel,
    exchange: String,
    agent: Option<String>,
    body: Vec<u8>,
    timeout: Duration,
) -> lapin::Result<()> {
    // The broker closes the channel over an expiration that it finds too large.
    let expiration = timeout.as_millis().min(u32::MAX.into()).to_string();
    let properties = properties().with_expiration(expiration.into());
    let (key, options) = match agent {
        Some(host) => (agent_topic(&host), BasicPublishOptions::default()),
        None => (DRIVER_TOPIC.into(), MANDATORY),
    };
    channel.basic_publish(exchange.into(), key.into(), options, &body, properties).await?.await?;
    Ok(())
}

/// A channel with confirms. lapin gives a returned message to the next confirm, so only one
/// answer may be on its way at a time.
#[derive(Clone)]
pub struct Answerer(Arc<Mutex<Channel>>);

impl Answerer {
    pub async fn open(connection: &Connection) -> Result<Self, Fault> {
        let channel = step(connection.create_channel()).await?;
        step(channel.confirm_select(Default::default())).await?;
        Ok(Self(Arc::new(channel.into())))
    }

    pub async fn deliver(self, answer: Answer) -> lapin::Result<()> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));
        for _ in 0..ANSWER_ATTEMPTS {
            if self.is_taken(&answer).await? {
                return Ok(());
            }
            sleep(backoff.next_delay()).await;
        }
        warn!(queue = ?answer.queue, "dropping an answer: its caller's queue is gone");
        Ok(())
    }

    async fn is_taken(&self, Answer { queue, body }: &Answer) -> lapin::Result<bool> {
        let channel = self.0.lock().await;
        let sent =
            channel.basic_publish("".into(), queue.as_str().into(), MANDATORY, body, properties()).await?;
        // A queue without a majority confirms nothing, and must not hold up other callers' answers.
        let Ok(confirmation) = tokio::time::timeout(CONFIRM_TIMEOUT, sent).await else { return Ok(true) };
        let confirmation = confirmation?;
        Ok(confirmation.is_ack() && confirmation.take_message().is_none())
    }
}

fn properties() -> BasicProperties {
    BasicProperties::default()
        .with_content_type("application/json".into())
        .with_content_encoding("utf-8".into())
        .with_headers(FieldTable::default())
        .with_delivery_mode(2)
        .with_priority(0)
}
