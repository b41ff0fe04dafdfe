//! Declares the topology on a broker, and names the option to change when the broker disagrees.

use lapin::{
    Channel, Connection,
    options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions, QueueDeleteOptions},
    types::FieldTable,
};
use tracing::{debug, warn};

use super::{
    topology::{Exchange, Queue, QueueKind, Topology, options_behind},
    transport::{Fault, step},
};

pub async fn all(connection: &Connection, topology: &Topology) -> Result<(), Fault> {
    let mut declarer = Declarer { connection, channel: step(connection.create_channel()).await? };
    for queue in topology.requests.iter().chain([&topology.replies]) {
        declarer.declare(queue).await?;
    }
    Ok(())
}

struct Declarer<'a> {
    connection: &'a Connection,
    channel: Channel,
}

impl Declarer<'_> {
    /// Each refusal closes the channel.
    async fn channel(&mut self) -> Result<&Channel, Fault> {
        if !self.channel.status().connected() {
            self.channel = step(self.connection.create_channel()).await?;
        }
        Ok(&self.channel)
    }

    async fn declare(&mut self, queue: &Queue) -> Result<(), Fault> {
        let mut durable = queue.durable;
        if let Some((exchange, _)) = &queue.binding {
            let explain = |fault| explain(fault, "exchange", &exchange.name, queue.transient);
            let exchange_is_durable = self.adopt_exchange(exchange).await.map_err(explain)?;
            // The queue follows the exchange, as oslo.messaging's does, so that the Python agent
            // can return to it.
            durable &= exchange_is_durable || queue.kind != QueueKind::Classic;
        }
        let explain = |fault| explain(fault, "queue", &queue.name, queue.transient);
        self.adopt_queue(queue, durable).await.map_err(explain)?;
        if let Some((exchange, key)) = &queue.binding {
            let name = &*queue.name;
            let exchange = &*exchange.name;
            let key = &**key;
            let options = QueueBindOptions::default();
            let arguments = FieldTable::default();
            let channel = self.channel().await?;
            step(channel.queue_bind(name.into(), exchange.into(), key.into(), options, arguments))
                .await
                .map_err(explain)?;
        }
        Ok(())
    }

    /// Other services share the exchange, and the first of them chose its durability. Returns that.
    async fn adopt_exchange(&mut self, exchange: &Exchange) -> Result<bool, Fault> {
        match self.exchange(exchange, exchange.durable).await {
            Err(fault) if mismatch(&fault) == Some("durable") => {
                debug!(exchange.name, "taking the exchange as it is: {fault}");
                self.exchange(exchange, !exchange.durable).await.map(|()| !exchange.durable)
            }
            outcome => outcome.map(|()| exchange.durable),
        }
    }

    async fn adopt_queue(&mut self, queue: &Queue, durable: bool) -> Result<(), Fault> {
        let is_classic = queue.kind == QueueKind::Classic;
        match self.queue(queue, durable).await {
            Err(fault) if is_classic && queue.durable && mismatch(&fault) == Some("durable") => {
                debug!(queue.name, "taking the queue as it is: {fault}");
                self.queue(queue, !durable).await
            }
            // The queue's only node is down. No other process uses the queue, and the fetch that
            // follows makes up for its messages. A replicated queue comes back by itself.
            Err(fault) if is_classic && fault.code == Fault::NOT_FOUND => {
                let channel = self.channel().await?;
                let deletion =
                    channel.queue_delete(queue.name.as_str().into(), QueueDeleteOptions::default());
                if step(deletion).await.is_ok() {
                    warn!(queue.name, "replacing a queue that was out of reach: {fault}");
                }
                self.queue(queue, durable).await
            }
            outcome => outcome,
        }
    }

    async fn exchange(&mut self, exchange: &Exchange, durable: bool) -> Result<(), Fault> {
        let options =
            ExchangeDeclareOptions { durable, auto_delete: exchange.auto_delete, ..Default::default() };
        let name = exchange.name.as_str().into();
        let kind = exchange.kind.clone();
        step(self.channel().await?.exchange_declare(name, kind, options, FieldTable::default())).await
    }

    async fn queue(&mut self, queue: &Queue, durable: bool) -> Result<(), Fault> {
        let options = QueueDeclareOptions { durable, auto_delete: queue.auto_delete, ..Default::default() };
        let name = queue.name.as_str().into();
        step(self.channel().await?.queue_declare(name, options, queue.arguments.clone())).await.map(drop)
    }
}

/// The property in which an existing object differs.
fn mismatch(fault: &Fault) -> Option<&str> {
    fault.text.split_once("inequivalent arg '")?.1.split('\'').next()
}

fn explain(fault: Fault, what: &str, name: &str, transient: bool) -> Fault {
    let remedy = match mismatch(&fault).map(|argument| options_behind(argument, transient)) {
        Some(Some(options)) => {
            format!("; set {options} in [oslo_messaging_rabbit] as when it was made, or delete the {what}")
        }
        Some(None) => format!("; no option gives that, so delete the {what}"),
        None if fault.text.contains("transient_nonexcl_queues") => "; this broker allows only durable queues, so set \
            rabbit_quorum_queue and rabbit_transient_quorum_queue in [oslo_messaging_rabbit], as the server must"
            .into(),
        None => String::new(),
    };
    Fault { text: format!("cannot declare {what} {name}: {fault}{remedy}"), ..fault }
}
