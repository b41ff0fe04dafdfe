//! Calls and casts in both directions, on a healthy broker.

use std::time::Duration;

use futures::future::try_join_all;
use lapin::{BasicProperties, Connection};
use neutron_ovn_vpn_agent::{
    model::{ConnectionId, RpcEvent, ServiceId, ServiceReport, Status},
    rpc::{Error, Settings},
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{
    agent::{Agent, HOST, NO_SERVER, patiently, router, settings},
    oslo::{Oslo, topic},
    rabbit,
};

const FETCH: &str = "get_vpn_services_on_host";

#[tokio::test]
async fn the_four_calls_arrive_as_neutron_expects_them() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    let agent = Agent::connected(settings(&url)).await;

    let listing = agent.neutron.services().await.unwrap();
    assert_eq!(listing.routers.values().map(|router| router.connections.len()).sum::<usize>(), 4);
    let transit = agent.neutron.transit(router(1)).await.unwrap();
    assert_eq!(transit.external.addresses, ["198.18.1.112/16".parse().unwrap()]);
    let (service, connection) = (ServiceId(Uuid::from_u128(2)), ConnectionId(Uuid::from_u128(3)));
    let connections = [(connection, Status::Down)].into();
    agent
        .neutron
        .report(&[ServiceReport { id: service, status: Status::Active, connections }])
        .await
        .unwrap();

    let status = json!([{
        "id": service,
        "status": "ACTIVE",
        "updated_pending_status": true,
        "ipsec_site_connections": {connection.to_string(): {"status": "DOWN", "updated_pending_status": true}},
    }]);
    let expected = [
        (FETCH, json!({"host": HOST})),
        ("get_vpn_transit_network_details", json!({"router_id": router(1)})),
        ("get_subnet_info", json!({"subnet_id": "edbe5799-42e2-474b-adfb-897cefbea834"})),
        ("update_status", json!({"status": status})),
    ];
    let expected = expected.map(|(method, args)| json!({"method": method, "args": args, "is_admin": true}));
    assert_eq!(neutron.received().await, expected);

    // Neutron answers none of these until it has them all.
    neutron.script("get_vpn_transit_network_details", json!({"together": 40})).await;
    patiently(try_join_all((0..40).map(|n| agent.neutron.transit(router(n))))).await.unwrap();
}

#[tokio::test]
async fn the_real_client_understands_each_answer() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    let mut agent = Agent::connected(Settings { ping: true, ..settings(&url) }).await;

    assert_eq!(neutron.call("oslo_rpc_server_ping", json!({})).await, "pong");
    assert_eq!(
        neutron.call("agent_updated", json!({"payload": {"admin_state_up": false}})).await,
        json!(null)
    );
    assert_eq!(neutron.call("vpnservice_added_to_agent", json!({})).await["raised"], "TypeError");
    let to_server = json!({"topic": topic(), "server": HOST});
    let probe =
        neutron.ask(json!(["send", "call", "pod_health_probe_method_ignore_errors", {}, to_server])).await;
    assert_eq!(probe["raised"], "NoSuchMethod");
    assert!(probe["text"].as_str().unwrap().contains("Endpoint does not support RPC method"));
    let newer = json!({"topic": topic(), "version": "1.1"});
    let refusal = neutron.ask(json!(["send", "call", "vpnservice_updated", {}, newer])).await;
    assert_eq!(refusal["raised"], "UnsupportedVersion");

    neutron.cast("vpnservice_updated", json!({"router": {"id": "../etc"}})).await;
    neutron.cast("vpnservice_removed_from_agent", json!({"router_id": router(1)})).await;
    assert_eq!(
        [agent.next().await, agent.next().await],
        [RpcEvent::Updated(None), RpcEvent::Removed(router(1))]
    );
}

#[tokio::test]
async fn a_failed_fetch_is_an_error_without_keys_and_never_an_empty_list() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    let mut agent = Agent::connected(settings(&url)).await;

    let too_deep = (0..40).fold(json!([]), |inner, _| json!([inner]));
    let table = [
        (json!({"raise": "psk=hunter2"}), "with ValueError"),
        (json!({"result": null}), "not a list"),
        (json!({"result": {"psk": "hunter2"}}), "not a list"),
        (json!({"result": too_deep}), "nested"),
    ];
    for (script, cause) in table {
        neutron.script(FETCH, script).await;
        let error = patiently(agent.neutron.services()).await.unwrap_err();
        assert!(error.to_string().contains(cause) && !format!("{error:?}").contains("hunter2"), "{error}");
    }
    neutron.script(FETCH, json!({})).await;
    agent.assert_works_with(&mut neutron).await;
}

#[tokio::test]
async fn a_server_that_takes_a_call_and_hangs_is_named() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    neutron.script(FETCH, json!({"together": 2})).await;
    let impatient = Settings { response_timeout: Duration::from_millis(500), ..settings(&url) };
    let agent = Agent::connected(impatient).await;
    let error = agent.neutron.services().await.unwrap_err();
    assert!(error.to_string().starts_with("ipsec_driver is not answering"), "{error}");
}

#[tokio::test]
async fn the_agent_waits_for_neutron_without_leaving_it_requests() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let mut agent = Agent::start(settings(&url));
    let cause = agent.until_down(NO_SERVER).await;
    assert_eq!(agent.neutron.services().await, Err(Error::Unavailable(cause.clone())));

    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    assert_eq!(agent.next().await, RpcEvent::Connected);
    neutron.script(FETCH, json!({"together": 2})).await;
    let die = async {
        neutron.wait_until_received(1).await;
        neutron.end().await;
    };
    assert_eq!(tokio::join!(patiently(agent.neutron.services()), die).0, Err(Error::Unavailable(cause)));
    agent.until_down(NO_SERVER).await;
    for _ in 0..10 {
        agent.neutron.report(&[]).await.unwrap_err();
    }

    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    assert_eq!(agent.next().await, RpcEvent::Connected);
    agent.assert_works_with(&mut neutron).await;
    assert_eq!(neutron.received().await.len(), 1);
}

#[tokio::test]
async fn a_wrong_control_exchange_is_named() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let _neutron = Oslo::neutron(&url, &json!({})).await;
    let agent = Agent::connected(Settings { exchange: "openstack".into(), ..settings(&url) }).await;
    let error = patiently(agent.neutron.services()).await.unwrap_err();
    assert!(error.to_string().contains("control_exchange"), "{error}");
}

#[tokio::test]
async fn five_thousand_connections_arrive_plain_or_compressed() {
    let recorded: Value = serde_json::from_str(include_str!("../recordings/neutron-29.json")).unwrap();
    let service = |n: u128| {
        let mut service = recorded[FETCH]["result"][1].clone();
        let connection = |m| {
            let mut connection = service["ipsec_site_connections"][0].clone();
            connection["id"] = json!(Uuid::from_u128(n * 4 + m));
            connection
        };
        service["ipsec_site_connections"] = (0..4).map(connection).collect();
        (service["id"], service["router_id"]) = (json!(router(n)), json!(router(n)));
        service
    };
    let node = rabbit::shared().await;
    for (options, routers) in [
        (json!({}), 1250),
        (json!({"kombu_compression": "gzip"}), 25),
        (json!({"kombu_compression": "bzip2"}), 25),
    ] {
        let url = node.fresh_url();
        let mut neutron = Oslo::neutron(&url, &options).await;
        neutron.script(FETCH, json!({"result": Value::from_iter((0..routers).map(service))})).await;
        let mut agent = Agent::connected(settings(&url)).await;
        let listing = patiently(agent.neutron.services()).await.unwrap();
        let connections = listing.routers.values().flat_map(|router| router.connections.values());
        assert_eq!(connections.filter(|connection| connection.settings.is_ok()).count() as u128, routers * 4);
        neutron.cast("vpnservice_updated", json!({})).await;
        assert_eq!(agent.next().await, RpcEvent::Updated(None));
    }
}

#[tokio::test]
async fn garbage_and_repeats_are_dropped_and_a_late_reply_queue_gets_its_answer() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let mut agent = Agent::start(settings(&url));
    agent.until_down(NO_SERVER).await;

    let connection = Connection::connect(&url.replace("rabbit:", "amqp:"), Default::default()).await.unwrap();
    let channel = connection.create_channel().await.unwrap();
    let removal = json!({"method": "vpnservice_removed_from_agent", "args": {"router_id": router(1)}, "_unique_id": "a"});
    let call = json!({"method": "vpnservice_updated", "_msg_id": "late", "_reply_q": "reply_late"});
    for body in ["", "\u{0}", "[]", "{}", &removal.to_string(), &removal.to_string(), &call.to_string()] {
        let (options, properties) = (Default::default(), BasicProperties::default());
        channel
            .basic_publish("neutron".into(), topic().into(), options, body.as_bytes(), properties)
            .await
            .unwrap();
    }
    assert_eq!(
        [agent.next().await, agent.next().await],
        [RpcEvent::Removed(router(1)), RpcEvent::Updated(None)]
    );

    // Long enough for the broker to return the first answer.
    node.control(&["await_startup"]).await;
    channel.queue_declare("reply_late".into(), Default::default(), Default::default()).await.unwrap();
    let consumer =
        channel.basic_consume("reply_late".into(), "".into(), Default::default(), Default::default());
    let answer = patiently(futures::StreamExt::next(&mut consumer.await.unwrap())).await.unwrap().unwrap();
    assert!(String::from_utf8(answer.data).unwrap().contains(r#"\"_msg_id\":\"late\""#));
    let queues = node.control(&["list_queues", "-p", &settings(&url).vhost, "name", "messages"]).await;
    assert!(queues.contains(&format!("{}\t0\n", topic())), "{queues}");
}
