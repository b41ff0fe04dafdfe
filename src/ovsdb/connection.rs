//! One JSON-RPC connection: it answers probes, sends its own, and holds requests to their deadline.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use bytes::{Buf, BytesMut};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWrite},
    time::{Instant, timeout},
};

use super::{
    codec::{Decoder, MAX_MESSAGE_BYTES, Message},
    error::Error,
    transport::Stream,
};

const READ_BYTES: usize = 4096;

#[derive(Debug, PartialEq)]
pub enum Incoming {
    Notification { method: String, params: Value },
    Reply { id: u64, outcome: Result<Value, Error> },
}

struct Pending {
    id: u64,
    method: &'static str,
    sent: Instant,
}

pub struct Connection {
    stream: Box<dyn Stream>,
    decoder: Decoder,
    input: BytesMut,
    output: BytesMut,
    last_id: u64,
    /// The requests are in order of age, with the oldest first.
    pending: VecDeque<Pending>,
    timeout: Duration,
    probe_interval: Option<Duration>,
    /// When a byte last arrived, or the probe left.
    quiet_since: Instant,
    probing: bool,
}

impl Connection {
    pub fn new(stream: Box<dyn Stream>, timeout: Duration, probe_interval: Option<Duration>) -> Self {
        Self {
            stream,
            decoder: Decoder::default(),
            input: BytesMut::new(),
            output: BytesMut::new(),
            last_id: 0,
            pending: VecDeque::new(),
            timeout,
            probe_interval: probe_interval.filter(|interval| !interval.is_zero()),
            quiet_since: Instant::now(),
            probing: false,
        }
    }

    /// Queues a request, which leaves during [`Self::next`], and returns the id of its reply.
    pub fn request(&mut self, method: &'static str, params: Value) -> u64 {
        self.last_id += 1;
        self.queue(json!({"id": self.last_id, "method": method, "params": params}));
        self.pending.push_back(Pending { id: self.last_id, method, sent: Instant::now() });
        self.last_id
    }

    /// Waits for the next message, and loses nothing if it is cancelled. An error ends the connection.
    pub async fn next(&mut self) -> Result<Incoming, Error> {
        loop {
            while let Some(message) = self.decoder.decode(&mut self.input)? {
                if let Some(incoming) = self.receive(message)? {
                    return Ok(incoming);
                }
            }
            let time_left = self.until_request_expires().min(self.until_probe_is_due());
            match timeout(time_left, poll_fn(|context| self.poll_io(context))).await {
                Ok(read) => read?,
                Err(_) => self.on_silence()?,
            }
        }
    }

    fn receive(&mut self, message: Message) -> Result<Option<Incoming>, Error> {
        Ok(match message {
            Message::Notification { method, params } => Some(Incoming::Notification { method, params }),
            Message::Request { .. } if self.output.len() > MAX_MESSAGE_BYTES => {
                return Err(Error::Protocol("it sends requests and reads no replies".into()));
            }
            Message::Request { id, method, params } => {
                self.queue(match method.as_str() {
                    "echo" => json!({"id": id, "result": params, "error": null}),
                    _ => json!({"id": id, "result": null, "error": "unknown method"}),
                });
                None
            }
            Message::Reply { id, outcome } => {
                let position = self.pending.iter().position(|pending| id == pending.id);
                let answered = position.and_then(|position| self.pending.remove(position));
                answered.map(|Pending { id, .. }| Incoming::Reply {
                    id,
                    outcome: outcome.map_err(Error::Refused),
                })
            }
        })
    }

    fn queue(&mut self, message: Value) {
        self.output.extend_from_slice(message.to_string().as_bytes());
    }

    /// Becomes ready once more input has arrived. It reads even while it cannot write, because ovsdb-server
    /// does the opposite.
    fn poll_io(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while !self.output.is_empty() {
            match Pin::new(&mut self.stream).poll_write(context, &self.output)? {
                Poll::Ready(0) => return Poll::Ready(Err(Error::Closed)),
                Poll::Ready(written) if written == self.output.len() => self.output = BytesMut::new(),
                Poll::Ready(written) => self.output.advance(written),
                Poll::Pending => break,
            }
        }
        let _still_flushing = Pin::new(&mut self.stream).poll_flush(context)?;
        self.input.reserve(READ_BYTES);
        if std::task::ready!(pin!(self.stream.read_buf(&mut self.input)).poll(context))? == 0 {
            return Poll::Ready(Err(Error::Closed));
        }
        // Any byte is a sign of life, so a long download never looks like silence.
        self.quiet_since = Instant::now();
        self.probing = false;
        Poll::Ready(Ok(()))
    }

    fn until_request_expires(&self) -> Duration {
        self.pending
            .front()
            .map_or(Duration::MAX, |oldest| self.timeout.saturating_sub(oldest.sent.elapsed()))
    }

    fn until_probe_is_due(&self) -> Duration {
        self.probe_interval
            .map_or(Duration::MAX, |interval| interval.saturating_sub(self.quiet_since.elapsed()))
    }

    fn on_silence(&mut self) -> Result<(), Error> {
        if let Some(oldest) = self.pending.front().filter(|_| self.until_request_expires().is_zero()) {
            return Err(Error::Timeout { what: oldest.method, after: self.timeout });
        }
        if let Some(after) = self.probe_interval.filter(|_| self.until_probe_is_due().is_zero()) {
            if self.probing {
                return Err(Error::Timeout { what: "an inactivity probe", after });
            }
            self.queue(json!({"id": "echo", "method": "echo", "params": []}));
            self.quiet_since = Instant::now();
            self.probing = true;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncWriteExt, DuplexStream, duplex},
        time::sleep,
    };

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(180);
    const PROBE: Duration = Duration::from_secs(5);

    fn pair(probe_interval: Option<Duration>) -> (Connection, DuplexStream) {
        let (ours, theirs) = duplex(256);
        (Connection::new(Box::new(ours), TIMEOUT, probe_interval), theirs)
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_server_is_probed_once_and_then_left() {
        let ((mut connection, mut server), start) = (pair(Some(PROBE)), Instant::now());
        assert_eq!(
            connection.next().await,
            Err(Error::Timeout { what: "an inactivity probe", after: PROBE })
        );
        assert_eq!(start.elapsed(), 2 * PROBE);
        drop(connection);
        let mut sent = String::new();
        server.read_to_string(&mut sent).await.unwrap();
        assert_eq!(sent, r#"{"id":"echo","method":"echo","params":[]}"#);
    }

    /// LP 1905611 (neutron 5783e95288): a long first download tripped the inactivity probe.
    #[tokio::test(start_paused = true)]
    async fn a_download_that_outlasts_the_probe_interval_completes() {
        let (mut connection, mut server) = pair(Some(PROBE));
        let id = connection.request("monitor_cond", json!([]));
        let trickle = async {
            for byte in br#"{"id":1,"result":{}}"# {
                sleep(PROBE / 2).await;
                server.write_u8(*byte).await.unwrap();
            }
        };
        let (incoming, ()) = tokio::join!(connection.next(), trickle);
        assert_eq!(incoming, Ok(Incoming::Reply { id, outcome: Ok(json!({})) }));
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_has_a_deadline_even_with_probes_off() {
        let (mut connection, _server) = pair(None);
        connection.request("transact", json!([]));
        assert_eq!(connection.next().await, Err(Error::Timeout { what: "transact", after: TIMEOUT }));
    }

    #[tokio::test(start_paused = true)]
    async fn it_reads_while_the_server_takes_no_more() {
        let (mut connection, mut server) = pair(None);
        connection.request("transact", json!(["x".repeat(10_000)]));
        let update = json!({"id": null, "method": "update2", "params": ["y".repeat(10_000)]}).to_string();
        let (incoming, _) = tokio::join!(connection.next(), server.write_all(update.as_bytes()));
        assert!(matches!(incoming, Ok(Incoming::Notification { .. })), "{incoming:?}");
    }
}
