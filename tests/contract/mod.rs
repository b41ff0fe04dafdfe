//! The contract that every driver keeps, tested against its real daemon. `tests/contract/run` runs it.
//!
//! Each test has a router and a strongSwan peer in namespaces of their own, and plays the agent's core. It is
//! a module of the library's tests because the drivers are private to the crate.

mod changes;
mod failures;
mod gateway;
mod host;
mod peer;
mod recovery;
mod sandbox;
mod traffic;

use std::time::Duration;

use self::{gateway::Gateway, peer::Peer};
use crate::{
    config::DriverKind,
    model::{DhGroup, Order, Psk, Settings, Subnets, examples},
};

/// How long a test waits for a condition. Emulation on a busy machine is slow.
const PATIENCE: Duration = Duration::from_secs(90);
const INITIATE: Order = Order::Initiate { again: false, split: false };

/// Makes a test of each clause for one driver.
macro_rules! contract {
    ($driver:ident, $kind:ident) => {
        contract!($driver, $kind:
            traffic::tunnels_carry_traffic_and_outlive_the_agent,
            changes::a_change_touches_only_its_own_connection,
            failures::a_failure_is_told_of_its_own_connection,
            recovery::a_dead_or_hung_daemon_is_replaced
        );
    };
    ($driver:ident, $kind:ident: $($module:ident::$clause:ident),+) => {
        mod $driver {$(
            #[tokio::test]
            #[ignore = "needs root and a kernel with ESP: use tests/contract/run"]
            async fn $clause() {
                let (mut gateway, mut peer) = super::start(super::DriverKind::$kind).await;
                super::$module::$clause(&mut gateway, &mut peer).await;
                gateway.assert_keys_are_private();
            }
        )+}
    };
}

contract!(vici, Vici);
contract!(starter, Starter);
contract!(libreswan, Libreswan);

/// Returns a router that has no daemon yet, and its running peer.
async fn start(kind: DriverKind) -> (Gateway, Peer) {
    let (near, far) = host::pair().await;
    (Gateway::new(kind, near), Peer::start(far).await)
}

/// Returns settings for the peer 198.18.0.`n`, with an IKE group that is quick under emulation.
fn settings(n: u8) -> Settings {
    let mut settings = examples::settings(n);
    // pluto tells the peer which identity it expects only if that is a name, and the peer needs it to find the key.
    settings.peer_id = Some(format!("peer{n}.example.org").parse().unwrap());
    settings.ike.group = DhGroup::Ecp256;
    settings
}

fn subnets(local: &str, peer: &str) -> Subnets {
    Subnets::new(examples::nets(local), examples::nets(peer)).unwrap()
}

fn another_key() -> Psk {
    Psk::new("another secret key").unwrap()
}

/// Returns settings with the identities of `settings(n)`, and another key and peer subnet.
fn rival_of(n: u8) -> Settings {
    let subnets = subnets("10.1.0.0/24", &format!("10.129.{n}.0/24"));
    Settings { psk: another_key(), subnets, ..settings(n) }
}

/// Configures connection `n` at both ends. The router's daemon hears of it in the next full pass.
async fn agree(gateway: &mut Gateway, peer: &mut Peer, n: u8, settings: Settings) {
    peer.accept(n, &settings).await;
    gateway.want(n, settings);
}

/// Initiates the connections, and waits until both ends have SAs for all their subnets.
async fn establish(gateway: &mut Gateway, peer: &mut Peer, connections: &[u8]) {
    let orders: Vec<_> = connections.iter().map(|&n| (n, INITIATE)).collect();
    gateway.order(&orders).await;
    for &n in connections {
        let established = gateway.await_up(n).await;
        peer.await_sas(n, established.sa_count).await;
    }
}
