//! The queue layouts of real deployments, and declarations that the broker refuses.

use std::collections::BTreeSet;

use neutron_ovn_vpn_agent::{
    model::RpcEvent,
    rpc::{Layout, Settings},
};
use serde_json::{Value, json};

use crate::{
    agent::{Agent, NO_SERVER, router, settings},
    oslo::{Oslo, topic},
    rabbit,
};

pub fn with_options(url: &str, options: &Value) -> Settings {
    let flag = |name: &str| options[name] == true;
    let number = |name: &str| options[name].as_i64().unwrap_or(0);
    let text = |name: &str| options[name].as_str().unwrap();
    let layout = Layout {
        durable: flag("amqp_durable_queues"),
        auto_delete: flag("amqp_auto_delete"),
        ha: flag("rabbit_ha_queues"),
        quorum: flag("rabbit_quorum_queue"),
        transient_quorum: flag("rabbit_transient_quorum_queue"),
        stream_fanout: flag("rabbit_stream_fanout"),
        delivery_limit: number("rabbit_quorum_delivery_limit"),
        max_memory_length: number("rabbit_quorum_max_memory_length"),
        max_memory_bytes: number("rabbit_quorum_max_memory_bytes"),
        transient_ttl: options["rabbit_transient_queues_ttl"].as_u64().map_or(1800, |ttl| ttl as u32),
        prefetch: number("rabbit_qos_prefetch_count") as u16,
        cancel_on_failover: flag("enable_cancel_on_failover"),
        queue_manager: flag("use_queue_manager")
            .then(|| format!("{}:{}", text("hostname"), text("processname"))),
    };
    Settings { layout, ..settings(url) }
}

/// The queue manager keeps its counter in /dev/shm, under these names.
fn for_process(options: &Value, url: &str, process: &str) -> Value {
    let mut options = options.clone();
    options["hostname"] = format!("test{}{}", std::process::id(), settings(url).vhost).into();
    options["processname"] = process.into();
    options
}

/// The agent's exchanges, queues and bindings in a virtual host, less the random parts of names.
fn declared(definitions: &Value, url: &str) -> BTreeSet<String> {
    let objects = ["exchanges", "queues", "bindings"].map(|kind| definitions[kind].as_array().unwrap());
    let here = objects.into_iter().flatten().filter(|object| object["vhost"] == settings(url).vhost);
    let describe = |object: &Value| {
        let mut object = object.clone();
        object["vhost"].take();
        let is_random = |part: &&str| part.len() == 32 && part.bytes().all(|b| b.is_ascii_hexdigit());
        Vec::from_iter(object.to_string().split(['_', '"']).filter(|part| !is_random(part))).join(" ")
    };
    here.map(describe).collect()
}

/// On an empty broker we declare what the Python agent does; then we take over its queues.
async fn assert_drop_in(options: Value) {
    let node = rabbit::shared().await;
    let (url, empty_url) = (node.fresh_url(), node.fresh_url());
    let agent_options = for_process(&options, &url, "agent");

    let mut python = Oslo::agent(&url, &agent_options).await;
    // Its first call makes its reply queue.
    assert_eq!(python.call("unknown", json!({})).await["raised"], "NoSuchMethod");
    let mut alone = Agent::start(with_options(&empty_url, &agent_options));
    alone.until_down(NO_SERVER).await;
    let definitions = node.definitions().await;
    assert_eq!(declared(&definitions, &url).len(), 2 + 4 + 3);
    assert_eq!(declared(&definitions, &empty_url), declared(&definitions, &url));
    python.end().await;

    let mut neutron = Oslo::neutron(&url, &for_process(&options, &url, "server")).await;
    // More than any prefetch count. Queues that delete themselves keep nothing.
    let backlog = (0..if options["amqp_auto_delete"] == true { 0 } else { 60 }).map(router);
    for id in backlog.clone() {
        neutron.cast("vpnservice_removed_from_agent", json!({"router_id": id})).await;
    }
    let mut agent = Agent::start(with_options(&url, &agent_options));
    assert_eq!(agent.until_connected().await, Vec::from_iter(backlog.map(RpcEvent::Removed)));
    agent.assert_works_with(&mut neutron).await;
    for _ in 0..12 {
        neutron
            .ask(json!(["send", "cast", "vpnservice_updated", {}, {"topic": topic(), "fanout": true}]))
            .await;
        assert_eq!(agent.next().await, RpcEvent::Updated(None));
    }
}

#[tokio::test]
async fn the_library_s_defaults() {
    assert_drop_in(json!({})).await;
}

#[tokio::test]
async fn openstack_helm() {
    assert_drop_in(json!({
        "amqp_durable_queues": true, "rabbit_transient_quorum_queue": true, "use_queue_manager": true,
    }))
    .await;
}

#[tokio::test]
async fn atmosphere() {
    assert_drop_in(json!({"rabbit_ha_queues": true})).await;
}

/// The two layouts differ only in the prefetch count, where Kolla has 50.
#[tokio::test]
async fn kolla_and_openstack_ansible() {
    assert_drop_in(json!({
        "rabbit_quorum_queue": true, "rabbit_transient_quorum_queue": true, "use_queue_manager": true,
        "rabbit_stream_fanout": true, "rabbit_qos_prefetch_count": 10,
    }))
    .await;
}

#[tokio::test]
async fn quorum_queues_with_limits_and_no_expiry() {
    assert_drop_in(json!({
        "rabbit_quorum_queue": true, "rabbit_transient_quorum_queue": true, "rabbit_transient_queues_ttl": 0,
        "rabbit_quorum_delivery_limit": 5, "rabbit_quorum_max_memory_length": 100,
        "rabbit_quorum_max_memory_bytes": 5_000_000_000_u64,
    }))
    .await;
}

#[tokio::test]
async fn queues_that_delete_themselves() {
    assert_drop_in(json!({"amqp_auto_delete": true, "enable_cancel_on_failover": true})).await;
}

#[tokio::test]
async fn a_mismatch_names_the_queue_and_the_option_and_heals_once_the_queue_is_gone() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let made_with = json!({
        "rabbit_quorum_queue": true, "rabbit_transient_quorum_queue": true, "use_queue_manager": true,
    });
    let made_with = for_process(&made_with, &url, "agent");
    Oslo::agent(&url, &made_with).await.end().await;

    let (queue, fanout) = (format!("queue {}:", topic()), format!("queue {}_fanout_test", topic()));
    let table = [
        (json!({"rabbit_quorum_queue": false}), &*queue, "amqp_durable_queues or rabbit_quorum_queue"),
        (
            json!({"rabbit_quorum_queue": false, "amqp_durable_queues": true}),
            &queue,
            "set rabbit_quorum_queue",
        ),
        (json!({"rabbit_quorum_delivery_limit": 3}), &queue, "rabbit_quorum_delivery_limit"),
        (json!({"amqp_auto_delete": true}), "exchange neutron:", "amqp_auto_delete"),
        (json!({"rabbit_transient_quorum_queue": false}), &fanout, "rabbit_transient_quorum_queue"),
        (json!({"rabbit_transient_queues_ttl": 60}), &fanout, "rabbit_transient_queues_ttl"),
    ];
    let mut last = None;
    for (changes, object, option) in table {
        let mut options = made_with.clone();
        options.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let agent = last.insert(Agent::start(with_options(&url, &options)));
        let cause = agent.until_down("").await;
        assert!(cause.contains(object) && cause.contains(option), "{cause}");
    }
    let fanout = format!("{}_fanout_{}:agent:1", topic(), made_with["hostname"].as_str().unwrap());
    node.control(&["delete_queue", "-p", &settings(&url).vhost, &fanout]).await;
    last.unwrap().until_down(NO_SERVER).await;
}

/// LP 1953351 (oslo.messaging 1fd46164): an exchange of other durability stopped the service.
#[tokio::test]
async fn an_exchange_of_the_other_durability_is_taken_as_it_is() {
    let node = rabbit::shared().await;
    for server_is_durable in [false, true] {
        let url = node.fresh_url();
        let mut neutron = Oslo::neutron(&url, &json!({"amqp_durable_queues": server_is_durable})).await;
        let options = json!({"amqp_durable_queues": !server_is_durable});
        Agent::connected(with_options(&url, &options)).await.assert_works_with(&mut neutron).await;
        if !server_is_durable {
            // The library falls back in this direction only, and must find our queues fitting.
            Oslo::agent(&url, &options).await.end().await;
        }
    }
}
