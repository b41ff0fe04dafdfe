//! The exchanges and queues of an oslo.messaging server on the topic `ipsec_agent.<host>`. It does no I/O.
//!
//! The queues outlive the Python agent, and the broker refuses any declaration that differs.

use lapin::{
    ExchangeKind,
    types::{AMQPValue, FieldTable},
};

use super::{
    message::fresh_id,
    settings::{Layout, Settings},
};

/// The routing key of calls to Neutron, and the name of the queue that its RPC server consumes.
pub const DRIVER_TOPIC: &str = "ipsec_driver";

pub fn agent_topic(host: &str) -> String {
    format!("ipsec_agent.{host}")
}

#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub name: String,
    pub kind: ExchangeKind,
    pub durable: bool,
    pub auto_delete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    Classic,
    Quorum,
    Stream,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Queue {
    pub name: String,
    pub kind: QueueKind,
    /// A fanout or reply queue, which follows other options than a topic queue does.
    pub transient: bool,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: FieldTable,
    pub consumer_arguments: FieldTable,
    /// The exchange and the routing key that the queue is bound with.
    pub binding: Option<(Exchange, String)>,
}

/// The topology is made once, so that a reconnect finds its queues again.
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    /// The queues of the topic, of the topic and server, and of the fanout.
    pub requests: [Queue; 3],
    pub replies: Queue,
}

impl Topology {
    pub fn new(settings: &Settings) -> Self {
        let Settings { host, layout, .. } = settings;
        let topic = agent_topic(host);
        let mut count = 0;
        let mut unique = || {
            count += 1;
            layout.queue_manager.as_ref().map_or_else(fresh_id, |owner| format!("{owner}:{count}"))
        };

        let control = Exchange {
            name: settings.exchange.clone(),
            kind: ExchangeKind::Topic,
            durable: layout.durable || layout.quorum,
            auto_delete: layout.auto_delete,
        };
        let on_control = |name: String| Queue {
            binding: Some((control.clone(), name.clone())),
            durable: control.durable,
            auto_delete: layout.auto_delete,
            ..queue(name, layout.quorum, layout)
        };

        let exchange = Exchange {
            name: format!("{topic}_fanout"),
            kind: ExchangeKind::Fanout,
            durable: layout.transient_quorum,
            auto_delete: true,
        };
        let mut fanout = if layout.stream_fanout {
            stream(exchange.name.clone(), layout)
        } else {
            transient(format!("{}_{}", exchange.name, unique()), layout)
        };
        fanout.binding = Some((exchange, topic.clone()));

        Self {
            requests: [on_control(topic.clone()), on_control(format!("{topic}.{host}")), fanout],
            replies: transient(format!("reply_{}", unique()), layout),
        }
    }
}

fn queue(name: String, quorum: bool, layout: &Layout) -> Queue {
    let mut arguments = FieldTable::default();
    let mut consumer_arguments = FieldTable::default();
    if layout.ha {
        arguments.insert("x-ha-policy".into(), text("all"));
    }
    if quorum {
        arguments.insert("x-queue-type".into(), text("quorum"));
        insert_unless_zero(&mut arguments, "x-delivery-limit", layout.delivery_limit);
        insert_unless_zero(&mut arguments, "x-max-in-memory-length", layout.max_memory_length);
        insert_unless_zero(&mut arguments, "x-max-in-memory-bytes", layout.max_memory_bytes);
    }
    if layout.cancel_on_failover {
        consumer_arguments.insert("x-cancel-on-ha-failover".into(), AMQPValue::Boolean(true));
    }
    Queue {
        name,
        kind: if quorum { QueueKind::Quorum } else { QueueKind::Classic },
        transient: false,
        durable: quorum,
        auto_delete: false,
        arguments,
        consumer_arguments,
        binding: None,
    }
}

fn transient(name: String, layout: &Layout) -> Queue {
    let mut queue = Queue { transient: true, ..queue(name, layout.transient_quorum, layout) };
    insert_unless_zero(&mut queue.arguments, "x-expires", i64::from(layout.transient_ttl) * 1000);
    queue
}

fn stream(name: String, layout: &Layout) -> Queue {
    let mut arguments = FieldTable::default();
    let mut consumer_arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), text("stream"));
    if layout.transient_ttl > 0 {
        arguments.insert("x-max-age".into(), text(&format!("{}s", layout.transient_ttl)));
    }
    // oslo.messaging starts at "last", which would replay an old removal after the fetch that
    // follows a connect. That fetch covers whatever "next" skips.
    consumer_arguments.insert("x-stream-offset".into(), text("next"));
    Queue { kind: QueueKind::Stream, durable: true, arguments, consumer_arguments, ..transient(name, layout) }
}

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn insert_unless_zero(arguments: &mut FieldTable, key: &str, value: i64) {
    if value != 0 {
        let number = i32::try_from(value).map_or(AMQPValue::LongLongInt(value), AMQPValue::LongInt);
        arguments.insert(key.into(), number);
    }
}

/// The options that decide the property which the broker calls `argument`.
pub fn options_behind(argument: &str, transient: bool) -> Option<&'static str> {
    Some(match (argument, transient) {
        ("durable", false) => "amqp_durable_queues or rabbit_quorum_queue",
        ("x-queue-type", false) => "rabbit_quorum_queue",
        ("durable" | "x-queue-type", true) => "rabbit_transient_quorum_queue",
        ("auto_delete", false) => "amqp_auto_delete",
        ("x-expires" | "x-max-age", true) => "rabbit_transient_queues_ttl",
        ("x-delivery-limit", _) => "rabbit_quorum_delivery_limit",
        ("x-max-in-memory-length", _) => "rabbit_quorum_max_memory_length",
        ("x-max-in-memory-bytes", _) => "rabbit_quorum_max_memory_bytes",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(layout: Layout) -> Vec<String> {
        let topology = Topology::new(&Settings { host: "gw".into(), layout, ..Settings::default() });
        topology.requests.into_iter().chain([topology.replies]).map(|queue| queue.name).collect()
    }

    #[test]
    fn the_queue_manager_counts_fanout_and_reply_queues_together() {
        let managed = Layout { queue_manager: Some("h:p".into()), ..Layout::default() };
        assert_eq!(
            names(managed.clone()),
            ["ipsec_agent.gw", "ipsec_agent.gw.gw", "ipsec_agent.gw_fanout_h:p:1", "reply_h:p:2"]
        );
        assert_eq!(
            names(Layout { stream_fanout: true, ..managed })[2..],
            ["ipsec_agent.gw_fanout", "reply_h:p:1"]
        );
    }

    #[test]
    fn without_it_each_start_has_its_own_reply_queue() {
        assert_ne!(names(Layout::default())[3], names(Layout::default())[3]);
    }
}
