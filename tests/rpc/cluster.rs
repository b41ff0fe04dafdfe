//! Three nodes, of which the one in use is killed.

use serde_json::json;

use crate::{
    agent::Agent,
    layouts::with_options,
    oslo::{Oslo, topic},
    rabbit::{self, Host, Node, fresh_vhost},
};

/// LP 2068630 and 1905965 (oslo.messaging 0d3338fd, 4937949d): queues were lost with the broker node that
/// held them.
#[tokio::test]
#[ignore = "starts a cluster; run with --ignored"]
async fn the_agent_moves_on_when_its_node_dies() {
    let host = Host::new();
    let mut nodes = ["a", "b", "c"].map(|name| Node::new(&host, name));
    for (n, node) in nodes.iter_mut().enumerate() {
        node.start();
        if n > 0 {
            node.control(&["stop_app"]).await;
            node.control(&["join_cluster", "a@localhost"]).await;
            node.control(&["start_app"]).await;
        }
    }
    let ports = nodes.each_ref().map(|node| node.port);

    // Classic queues die with the node, which is also where quorum queues have their leader.
    for options in [
        json!({}),
        json!({"amqp_durable_queues": true}),
        json!({"rabbit_quorum_queue": true, "rabbit_transient_quorum_queue": true}),
    ] {
        let vhost = fresh_vhost();
        let mut agent = Agent::start(with_options(&rabbit::url(&ports, &vhost), &options));
        agent.until_down("nothing consumes").await;
        let connections = nodes[0].control(&["list_connections", "port", "vhost"]).await;
        let used = ports.iter().position(|port| connections.contains(&format!("{port}\t{vhost}\n"))).unwrap();
        let mut neutron = Oslo::neutron(&rabbit::url(&[ports[(used + 1) % 3]], &vhost), &options).await;
        agent.until_connected().await;
        agent.assert_works_with(&mut neutron).await;

        nodes[used].kill();
        agent.until_down(&format!("lost RabbitMQ at 127.0.0.1:{}", ports[used])).await;
        // The broker will neither move nor delete a durable classic queue while its node is away.
        let must_wait = options["amqp_durable_queues"] == true;
        if must_wait {
            agent.until_down(&format!("cannot declare queue {}: NOT_FOUND", topic())).await;
            nodes[used].start();
        }
        agent.until_connected().await;
        agent.assert_works_with(&mut neutron).await;
        if !must_wait {
            nodes[used].start();
        }
    }
}
