//! The caller's side of one call: hands it to the session and keeps its timeout.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use super::{error::Error, message::Reply, settings::Settings};

pub struct Call {
    /// The call goes to the agent on this host, and without one to Neutron.
    pub agent: Option<String>,
    pub method: &'static str,
    pub args: Value,
    /// The broker drops the request after this time, so that none pile up for a server that is away.
    pub timeout: Duration,
    /// This sender is dropped if the link goes down.
    pub outcome: oneshot::Sender<Result<Reply, Error>>,
}

/// Where calls go, or why they cannot.
pub type CallSender = Result<mpsc::UnboundedSender<Call>, String>;

pub struct Client {
    call_sender: watch::Receiver<CallSender>,
    timeout: Duration,
    max_timeout: Duration,
    /// The timeouts of the methods that the server was too slow for.
    raised_timeouts: Mutex<HashMap<&'static str, Duration>>,
}

impl Client {
    pub fn new(call_sender: watch::Receiver<CallSender>, settings: &Settings) -> Self {
        let timeout = settings.response_timeout;
        Self {
            call_sender,
            timeout,
            max_timeout: settings.response_max_timeout.max(timeout),
            raised_timeouts: Mutex::default(),
        }
    }

    /// Makes one call and waits for its reply. It never repeats a call.
    pub async fn call(&self, method: &'static str, args: Value) -> Result<Reply, Error> {
        let timeout = self.raised_timeouts.lock().get(method).copied().unwrap_or(self.timeout);
        let start = Instant::now();
        let outcome = self.call_within(timeout, None, method, args).await;
        match &outcome {
            Err(Error::Timeout { .. }) => {
                self.raised_timeouts.lock().insert(method, timeout.saturating_mul(2).min(self.max_timeout));
            }
            Ok(_) | Err(Error::Remote { .. }) if start.elapsed() < self.timeout / 2 => {
                self.raised_timeouts.lock().remove(method);
            }
            _ => {}
        }
        outcome
    }

    pub async fn call_within(
        &self,
        timeout: Duration,
        agent: Option<String>,
        method: &'static str,
        args: Value,
    ) -> Result<Reply, Error> {
        let (outcome, answered) = oneshot::channel();
        let calls = self.call_sender.borrow().clone().map_err(Error::Unavailable)?;
        _ = calls.send(Call { agent, method, args, timeout, outcome });
        let outcome =
            tokio::time::timeout(timeout, answered).await.map_err(|_| Error::Timeout { method, timeout })?;
        let mut reply = outcome.map_err(|_| self.lost())??;
        reply.failure.take().map_or(Ok(reply), |class| Err(Error::Remote { method, class }))
    }

    fn lost(&self) -> Error {
        let cause = self.call_sender.borrow().clone().err();
        Error::Unavailable(cause.unwrap_or_else(|| "the link to RabbitMQ dropped during the call".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_method_s_timeout_doubles_to_the_ceiling_until_a_prompt_reply() {
        let (calls, mut taken) = mpsc::unbounded_channel();
        let client = Client::new(watch::channel(Ok(calls)).1, &Settings::default());
        let seconds = async |method| match client.call(method, Value::Null).await {
            Err(Error::Timeout { timeout, .. }) => timeout.as_secs(),
            _ => panic!("no timeout"),
        };
        for expected in [60, 120, 240, 480, 600, 600] {
            assert_eq!(seconds("slow").await, expected);
        }
        assert_eq!(seconds("other").await, 60);

        while taken.try_recv().is_ok() {}
        let answer = async {
            let reply = Reply::parse(r#"{"_msg_id": "a", "ending": true}"#.into()).unwrap();
            _ = taken.recv().await.unwrap().outcome.send(Ok(reply));
        };
        assert!(tokio::join!(client.call("slow", Value::Null), answer).0.is_ok());
        assert_eq!(seconds("slow").await, 60);
    }
}
