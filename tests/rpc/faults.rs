//! A broker that is absent, refuses us, dies, freezes or blocks.

use std::time::Duration;

use neutron_ovn_vpn_agent::{
    model::RpcEvent,
    rpc::{Error, Failover, Login, Settings},
};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpListener};

use crate::{
    agent::{Agent, NO_SERVER, patiently, router, settings},
    oslo::{Oslo, topic},
    rabbit::{self, PASSWORD, free_port, fresh_vhost},
};

#[tokio::test]
async fn a_killed_broker_fails_open_calls_and_its_return_mends_old_and_new_agents() {
    let mut node = rabbit::exclusive().await;
    let (url, other_url) = (node.fresh_url(), node.fresh_url());
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    let mut agent = Agent::connected(settings(&url)).await;

    neutron.script("get_vpn_services_on_host", json!({"together": 2})).await;
    let kill = async {
        neutron.wait_until_received(1).await;
        node.kill();
    };
    let outcome = tokio::join!(patiently(agent.neutron.services()), kill).0;
    assert!(matches!(outcome, Err(Error::Unavailable(_))), "{outcome:?}");
    neutron.end().await;
    agent.until_down("lost RabbitMQ").await;
    let cause = agent.until_down("Connection refused").await;
    assert!(cause.starts_with(&format!("broker 127.0.0.1:{}", node.port)), "{cause}");
    assert_eq!(agent.neutron.services().await, Err(Error::Unavailable(cause)));
    let mut early = Agent::start(settings(&other_url));
    early.until_down("Connection refused").await;

    node.start();
    early.until_down(NO_SERVER).await;
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    assert_eq!(agent.until_connected().await, []);
    agent.assert_works_with(&mut neutron).await;
}

#[tokio::test]
async fn heartbeats_keep_an_idle_link() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let _neutron = Oslo::neutron(&url, &json!({})).await;
    let mut agent = Agent::connected(Settings { heartbeat: 3, ..settings(&url) }).await;
    // The broker drops a client that is silent for three intervals.
    let event = tokio::time::timeout(Duration::from_secs(11), agent.events.recv()).await;
    assert!(event.is_err(), "{event:?}");
}

#[tokio::test]
async fn heartbeats_find_a_frozen_broker() {
    let node = rabbit::exclusive().await;
    let url = node.fresh_url();
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    let mut agent = Agent::connected(Settings { heartbeat: 3, ..settings(&url) }).await;

    let frozen = node.freeze();
    let error = patiently(agent.neutron.services()).await.unwrap_err();
    assert!(error.to_string().contains("heartbeats stopped"), "{error}");
    drop(frozen);
    agent.until_connected().await;
    agent.assert_works_with(&mut neutron).await;
}

#[tokio::test]
async fn a_blocked_broker_fails_calls_at_once_and_says_why() {
    let node = rabbit::exclusive().await;
    let url = node.fresh_url();
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    let mut agent = Agent::connected(settings(&url)).await;

    node.control(&["set_vm_memory_high_watermark", "0"]).await;
    // The alarm takes a moment to reach the connections.
    let first = patiently(async {
        loop {
            if let Err(error) = agent.neutron.services().await {
                return error;
            }
        }
    });
    let errors = [first.await, patiently(agent.neutron.report(&[])).await.unwrap_err()];
    node.control(&["set_vm_memory_high_watermark", "0.4"]).await;

    let cause = agent.until_down("low on memory").await;
    assert_eq!(errors, [Error::Unavailable(cause.clone()), Error::Unavailable(cause)]);
    assert_eq!(agent.next().await, RpcEvent::Connected);
    agent.assert_works_with(&mut neutron).await;
}

#[tokio::test]
async fn a_deleted_queue_is_made_again_and_casts_outlast_a_closed_connection() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let vhost = settings(&url).vhost;
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    let mut agent = Agent::connected(settings(&url)).await;

    node.control(&["delete_queue", "-p", &vhost, &topic()]).await;
    agent.until_down(&format!("cancelled the consumer of {}", topic())).await;
    agent.until_connected().await;
    agent.assert_works_with(&mut neutron).await;

    node.control(&["clear_permissions", "-p", &vhost, "agent"]).await;
    let connections = node.control(&["list_connections", "pid", "user", "vhost"]).await;
    let ours =
        Vec::from_iter(connections.lines().filter_map(|row| row.strip_suffix(&format!("\tagent\t{vhost}"))));
    assert_eq!(ours.len(), 1, "the first connection is still open");
    node.control(&["close_connection", ours[0], "maintenance"]).await;
    agent.until_down("maintenance").await;
    agent.until_down("NOT_ALLOWED").await;
    neutron.cast("vpnservice_removed_from_agent", json!({"router_id": router(1)})).await;
    node.control(&["set_permissions", "-p", &vhost, "agent", ".*", ".*", ".*"]).await;
    assert_eq!(agent.until_connected().await, [RpcEvent::Removed(router(1))]);
}

#[tokio::test]
async fn a_refused_login_is_named_without_the_password() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let table = [
        (settings(&url.replace("pass%2F", "hunter2")), "ACCESS_REFUSED"),
        (Settings { vhost: "missing".into(), ..settings(&url) }, "vhost missing not found"),
        (Settings { login: Login::Plain, ..settings(&url) }, NO_SERVER),
    ];
    for (settings, words) in table {
        let cause = Agent::start(settings).until_down("").await;
        assert!(cause.contains(words) && !cause.contains("hunter2") && !cause.contains(PASSWORD), "{cause}");
    }
}

#[tokio::test]
async fn brokers_that_are_dead_or_no_brokers_are_passed_over() {
    let impostor = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (dead, web) = (free_port(), impostor.local_addr().unwrap().port());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = impostor.accept().await {
            _ = stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await;
        }
    });
    let cause = Agent::start(settings(&rabbit::url(&[dead, web], ""))).until_down("").await;
    assert!(cause.contains(&format!(":{dead}: ")) && cause.contains(&format!(":{web}: ")), "{cause}");

    let node = rabbit::shared().await;
    let url = rabbit::url(&[dead, web, node.port], &fresh_vhost());
    for failover in [Failover::RoundRobin, Failover::Shuffle].repeat(3) {
        let cause = Agent::start(Settings { failover, ..settings(&url) }).until_down("").await;
        assert!(cause.contains(NO_SERVER), "{cause}");
    }
}
