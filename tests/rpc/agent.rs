//! The link under test, as the agent sees it.

use std::time::Duration;

use neutron_ovn_vpn_agent::{
    model::{RouterId, RpcEvent},
    rpc::{self, Neutron, Settings, TransportUrl},
};
use serde_json::json;
use tokio::{
    sync::mpsc::{UnboundedReceiver, unbounded_channel},
    task::JoinHandle,
};

use crate::{oslo::Oslo, rabbit::PATIENCE};

pub const HOST: &str = "gw1.example.org";
pub const NO_SERVER: &str = "nothing consumes ipsec_driver";

pub async fn patiently<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.expect("it never happened")
}

pub fn router(n: u128) -> RouterId {
    RouterId(uuid::Uuid::from_u128(n))
}

pub fn settings(url: &str) -> Settings {
    let TransportUrl { brokers, vhost, .. } = url.parse().unwrap();
    Settings {
        host: HOST.into(),
        brokers,
        vhost,
        retry_interval: Duration::from_millis(200),
        retry_interval_max: Duration::from_secs(1),
        // Longer than any wait, so that a timeout never stands in for a prompt failure.
        response_timeout: PATIENCE * 2,
        ..Settings::default()
    }
}

pub struct Agent {
    pub neutron: Neutron,
    pub events: UnboundedReceiver<RpcEvent>,
    link: JoinHandle<()>,
}

impl Agent {
    pub fn start(settings: Settings) -> Self {
        let (sender, events) = unbounded_channel();
        let (neutron, link) = rpc::start(settings, sender);
        Self { neutron, events, link: tokio::spawn(link) }
    }

    pub async fn connected(settings: Settings) -> Self {
        let mut agent = Self::start(settings);
        assert_eq!(agent.until_connected().await, []);
        agent
    }

    pub async fn next(&mut self) -> RpcEvent {
        let event = patiently(self.events.recv()).await.expect("the link ended");
        println!("{event:?}");
        event
    }

    /// Returns the requests that came first.
    pub async fn until_connected(&mut self) -> Vec<RpcEvent> {
        let mut requests = Vec::new();
        loop {
            match self.next().await {
                RpcEvent::Connected => return requests,
                RpcEvent::Disconnected(_) | RpcEvent::Unattended(_) => {}
                request => requests.push(request),
            }
        }
    }

    /// Waits for a cause that holds `words`, and returns it.
    pub async fn until_down(&mut self, words: &str) -> String {
        loop {
            match self.next().await {
                RpcEvent::Disconnected(cause) | RpcEvent::Unattended(cause) if cause.contains(words) => {
                    return cause;
                }
                RpcEvent::Disconnected(_) | RpcEvent::Unattended(_) => {}
                other => panic!("{other:?} came before {words:?}"),
            }
        }
    }

    /// Makes one call in each direction.
    pub async fn assert_works_with(&mut self, neutron: &mut Oslo) {
        assert_eq!(patiently(self.neutron.services()).await.unwrap().routers.len(), 1);
        let answer = neutron.call("vpnservice_added_to_agent", json!({"router_ids": [router(7)]})).await;
        assert_eq!((answer, self.next().await), (json!(null), RpcEvent::Added(vec![router(7)])));
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.link.abort();
    }
}
