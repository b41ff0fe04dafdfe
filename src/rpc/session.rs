//! Everything on one connection: the consumers, the open calls and our answers.
//!
//! The loop never waits for a write, because writes stall while the broker is short of resources.

use std::collections::HashMap;

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
    stream::{self, BoxStream, FuturesUnordered, SelectAll},
};
use lapin::{
    Channel, Connection, Event,
    message::Delivery,
    options::{BasicGetOptions, BasicQosOptions, BasicRejectOptions},
};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use tracing::{debug, warn};

use super::{
    availability::{Availability, Outage},
    client::Call,
    declare,
    envelope::{self, Unreadable},
    error::Error,
    message::{self, Reply, Request},
    probe::{self, Probe},
    publish::{self, Answerer},
    server::Server,
    settings::Settings,
    topology::{DRIVER_TOPIC, Queue, QueueKind, Topology},
    transport::{Fault, step},
    transport_url::Broker,
};
use crate::model::{Invalid, RpcEvent};

type Deliveries = BoxStream<'static, Result<Delivery, Fault>>;

pub struct Session<'a> {
    connection: &'a Connection,
    settings: &'a Settings,
    reply_queue: &'a str,
    server: &'a mut Server,
    events: &'a mpsc::UnboundedSender<RpcEvent>,
    notices: BoxStream<'static, Event>,
    requests: SelectAll<Deliveries>,
    replies: SelectAll<Deliveries>,
    /// This channel consumes and calls. It has no confirms: the reply is the confirmation.
    channel: Channel,
    answerer: Answerer,
    open_calls: HashMap<String, OpenCall>,
    writes: FuturesUnordered<BoxFuture<'static, lapin::Result<()>>>,
}

struct OpenCall {
    method: &'static str,
    outcome: oneshot::Sender<Result<Reply, Error>>,
    so_far: Option<Reply>,
}

impl<'a> Session<'a> {
    /// Returns once every request that waited in the queues has been passed on.
    pub async fn open(
        connection: &'a Connection,
        settings: &'a Settings,
        topology: &'a Topology,
        server: &'a mut Server,
        events: &'a mpsc::UnboundedSender<RpcEvent>,
    ) -> Result<Self, Fault> {
        let notices = connection.events_listener().boxed();
        declare::all(connection, topology).await?;
        let channel = step(connection.create_channel()).await?;
        if settings.layout.prefetch > 0 {
            step(channel.basic_qos(settings.layout.prefetch, BasicQosOptions { global: false })).await?;
        }

        let mut session = Self {
            connection,
            settings,
            reply_queue: &topology.replies.name,
            server,
            events,
            notices,
            requests: SelectAll::new(),
            replies: SelectAll::new(),
            channel,
            answerer: Answerer::open(connection).await?,
            open_calls: HashMap::new(),
            writes: FuturesUnordered::new(),
        };
        for queue in &topology.requests {
            session.drain(queue).await?;
            session.requests.push(consume(&session.channel, queue).await?);
        }
        session.replies.push(consume(&session.channel, &topology.replies).await?);
        Ok(session)
    }

    /// Asks until the queue is empty. Counting on its length would hang when a message expires.
    async fn drain(&mut self, queue: &Queue) -> Result<(), Fault> {
        if queue.kind == QueueKind::Stream {
            return Ok(());
        }
        let name = queue.name.as_str();
        while let Some(got) = step(self.channel.basic_get(name.into(), BasicGetOptions::default())).await? {
            self.on_request(got.delivery);
            // Starts the ack and the answer.
            while let Some(Some(written)) = self.writes.next().now_or_never() {
                written?;
            }
        }
        Ok(())
    }

    /// Serves the connection until a fault ends it.
    pub async fn run(mut self, broker: &Broker, availability: &mut Availability) -> Fault {
        let (call_sender, mut calls) = mpsc::unbounded_channel();
        let mut probe = Probe::new();
        let mut looking = Fuse::terminated();
        let mut blocked: Option<String> = None;
        loop {
            let outage = match (&blocked, probe.served()) {
                (Some(reason), _) => {
                    Some(Outage::Blocked { broker: broker.to_string(), reason: reason.clone() })
                }
                (None, Some(false)) => Some(Outage::Unattended),
                (None, Some(true)) => {
                    availability.up(&call_sender, broker);
                    None
                }
                (None, None) => None,
            };
            if let Some(outage) = outage {
                availability.down(&outage);
                self.open_calls.clear();
                while calls.try_recv().is_ok() {}
            }
            if looking.is_terminated()
                && blocked.is_none()
                && let Some(delay) = probe.next_delay(!self.open_calls.is_empty())
            {
                let connection = self.connection;
                looking = sleep(delay).then(move |()| probe::has_consumer(connection)).boxed().fuse();
            }

            let progress = tokio::select! {
                Some(delivery) = self.requests.next() => delivery.map(|request| self.on_request(request)),
                Some(delivery) = self.replies.next() => delivery.map(|reply| self.on_reply(reply)),
                Some(written) = self.writes.next() => written.map_err(Fault::from),
                Some(call) = calls.recv() => {
                    self.on_call(call);
                    Ok(())
                }
                found = &mut looking => {
                    probe.record(found);
                    self.review_calls(found).await
                }
                Some(notice) = self.notices.next() => {
                    match notice {
                        Event::ConnectionBlocked(reason) => blocked = Some(reason),
                        Event::ConnectionUnblocked => blocked = None,
                        // Errors that matter reach the consumers too.
                        _ => {}
                    }
                    Ok(())
                }
            };
            if let Err(fault) = progress {
                return fault;
            }
        }
    }

    fn on_request(&mut self, delivery: Delivery) {
        match self.take(delivery, |text| Request::parse(&text)) {
            Err(why) => warn!("dropping a request: {why}"),
            Ok(request) => {
                let (event, answer) = self.server.handle(request);
                if let Some(event) = event {
                    _ = self.events.send(event);
                }
                if let Some(answer) = answer {
                    self.writes.push(self.answerer.clone().deliver(answer).boxed());
                }
            }
        }
    }

    fn on_call(&mut self, Call { agent, method, args, timeout, outcome }: Call) {
        let id = message::fresh_id();
        let body = message::call(method, &args, &id, self.reply_queue);
        let exchange = self.settings.exchange.clone();
        self.writes.push(publish::call(self.channel.clone(), exchange, agent, body, timeout).boxed());
        self.open_calls.insert(id, OpenCall { method, outcome, so_far: None });
    }

    fn on_reply(&mut self, delivery: Delivery) {
        let reply = match self.take(delivery, Reply::parse) {
            Ok(reply) => reply,
            // There is no telling whose it was, and its caller should not wait for the timeout.
            Err(why) => {
                for (_, OpenCall { method, outcome, .. }) in self.open_calls.drain() {
                    _ = outcome.send(Err(Error::Malformed { method, why: Invalid(why.to_string()) }));
                }
                return;
            }
        };
        let Some((id, mut call)) = self.open_calls.remove_entry(&reply.msg_id) else {
            debug!("dropping a reply that nobody waits for");
            return;
        };
        let reply = reply.after(call.so_far.take());
        if reply.ending || reply.failure.is_some() {
            _ = call.outcome.send(Ok(reply));
        } else {
            self.open_calls.insert(id, OpenCall { so_far: Some(reply), ..call });
        }
    }

    /// Forgets the calls whose callers gave up, and fails those that the broker could not route.
    async fn review_calls(&mut self, is_consumed: bool) -> Result<(), Fault> {
        self.open_calls.retain(|_, call| !call.outcome.is_closed());
        let exchange = &self.settings.exchange;
        let remedy =
            if is_consumed { "control_exchange must be the server's" } else { "is Neutron running?" };
        // Without confirms this waits for nothing, and hands over the returned messages.
        for returned in self.channel.wait_for_confirms().await? {
            let request = envelope::open(returned.delivery.data, None).and_then(|text| Request::parse(&text));
            if let Some(call) = request.ok().and_then(|request| self.open_calls.remove(&request.msg_id?)) {
                let cause = format!("{DRIVER_TOPIC} is not bound to the exchange {exchange}: {remedy}");
                _ = call.outcome.send(Err(Error::Unavailable(cause)));
            }
        }
        Ok(())
    }

    /// Acknowledges on receipt, as oslo.messaging does. What cannot be read is not requeued.
    fn take<T>(
        &mut self,
        Delivery { data, properties, acker, .. }: Delivery,
        parse: impl FnOnce(String) -> Result<T, Unreadable>,
    ) -> Result<T, Unreadable> {
        let header = properties.headers().as_ref().and_then(|headers| headers.inner().get("compression"));
        let compression = header.and_then(|value| value.as_long_string()).map(|name| name.as_bytes());
        let parsed = envelope::open(data, compression).and_then(parse);
        let is_readable = parsed.is_ok();
        self.writes.push(Box::pin(async move {
            if is_readable {
                acker.ack(Default::default()).await.map(drop)
            } else {
                acker.reject(BasicRejectOptions { requeue: false }).await.map(drop)
            }
        }));
        parsed
    }
}

async fn consume(channel: &Channel, queue: &Queue) -> Result<Deliveries, Fault> {
    let name = queue.name.as_str();
    let arguments = queue.consumer_arguments.clone();
    let consumer = step(channel.basic_consume(name.into(), "".into(), Default::default(), arguments)).await?;
    let cancelled = Fault::new(format!("it cancelled the consumer of {name}"));
    Ok(consumer.map(|delivery| Ok(delivery?)).chain(stream::iter([Err(cancelled)])).boxed())
}
