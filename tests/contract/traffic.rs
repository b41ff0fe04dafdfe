//! A daemon's ordinary life: it starts, carries traffic, is adopted, and hears from its peer.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{Gateway, PATIENCE, Peer, agree, establish, gateway::PING_BYTES, settings, subnets};
use crate::model::{DpdAction, IkeVersion, Initiator, Observed, Settings};

const IKEV2: u8 = 1;
const IKEV1: u8 = 2;
const RESPONDER: u8 = 3;
/// This connection's DPD action is `clear`, so it has no trap.
const CLEARED: u8 = 4;
const ALL: [u8; 4] = [IKEV2, IKEV1, RESPONDER, CLEARED];

pub async fn tunnels_carry_traffic_and_outlive_the_agent(gateway: &mut Gateway, peer: &mut Peer) {
    for n in ALL {
        agree(gateway, peer, n, settings_of(n)).await;
    }
    a_daemon_starts_only_when_it_may(gateway).await;
    every_pair_carries_and_is_counted(gateway, peer).await;
    the_daemon_is_adopted_with_its_sas(gateway, peer).await;
    a_responder_accepts_the_peer(gateway, peer).await;
    a_hang_up_is_noticed(gateway, peer).await;
    only_traffic_in_a_trap_begins_a_negotiation(gateway, peer).await;
    connections_without_a_trap_return(gateway, peer).await;
}

fn settings_of(n: u8) -> Settings {
    let mut settings = settings(n);
    match n {
        RESPONDER => settings.initiator = Initiator::ResponseOnly,
        CLEARED => settings.dpd.action = DpdAction::Clear,
        _ => {
            settings.subnets = subnets("10.1.0.0/24 10.2.0.0/24", &format!("10.128.{n}.0/24 10.129.{n}.0/24"))
        }
    }
    if n == IKEV1 {
        settings.ike.version = IkeVersion::V1;
    }
    settings
}

async fn a_daemon_starts_only_when_it_may(gateway: &mut Gateway) {
    assert!(!gateway.adopt().await, "there is no daemon to observe");
    assert!(gateway.daemons().await.is_empty());

    gateway.full_pass().await;
    assert!(!gateway.daemons().await.is_empty());
    let observations = gateway.order(&[]).await;
    assert!(observations.values().all(|seen| *seen == Observed::Down), "nothing is up without an order");
}

async fn every_pair_carries_and_is_counted(gateway: &mut Gateway, peer: &mut Peer) {
    establish(gateway, peer, &[IKEV2, IKEV1, CLEARED]).await;
    for n in [IKEV2, IKEV1] {
        let unused = gateway.await_up(n).await;
        assert_eq!((unused.bytes_in, unused.bytes_out), (0, 0), "connection {n}");

        gateway.assert_carries(&settings_of(n)).await;
        let used = gateway.await_up(n).await;
        assert_eq!((used.bytes_in, used.bytes_out), (4 * PING_BYTES, 4 * PING_BYTES), "connection {n}");
        assert!(used.follows_policy && !used.nat_traversal, "connection {n}: {used:?}");
        for algorithms in [&used.ike_algorithms, &used.ipsec_algorithms] {
            assert!(algorithms.contains("AES_CBC") && algorithms.contains("SHA2_256"), "{algorithms}");
        }
    }
}

async fn the_daemon_is_adopted_with_its_sas(gateway: &mut Gateway, peer: &mut Peer) {
    let daemons = gateway.daemons().await;
    let sas = [peer.sas(IKEV2).await, peer.sas(IKEV1).await];

    gateway.full_pass().await;
    gateway.restart_agent();
    assert!(gateway.adopt().await, "a running daemon is looked after even if none may start");
    gateway.restart_agent();
    gateway.full_pass().await;
    // The core may order what has come up since it last looked.
    establish(gateway, peer, &[IKEV2, IKEV1]).await;

    for n in [IKEV2, IKEV1] {
        gateway.assert_carries(&settings_of(n)).await;
    }
    assert_eq!(gateway.daemons().await, daemons);
    assert_eq!([peer.sas(IKEV2).await, peer.sas(IKEV1).await], sas);
}

async fn a_responder_accepts_the_peer(gateway: &mut Gateway, peer: &mut Peer) {
    assert_eq!(gateway.observe(RESPONDER).await, Observed::Down);
    peer.initiate(RESPONDER).await;
    gateway.await_change(Instant::now() + PATIENCE, "the peer has connected").await;
    gateway.await_up(RESPONDER).await;
    peer.await_sas(RESPONDER, 1).await;
    gateway.assert_carries(&settings_of(RESPONDER)).await;
}

async fn a_hang_up_is_noticed(gateway: &mut Gateway, peer: &mut Peer) {
    for n in ALL {
        assert!(matches!(gateway.observe(n).await, Observed::Up(_)), "connection {n} is still up");
        peer.hang_up(n).await;
        gateway.await_change(Instant::now() + PATIENCE, "the peer has hung up").await;
        gateway.await_down(n).await;
    }
}

/// A negotiation that the daemon began earlier would end before the one that the test waits for.
async fn only_traffic_in_a_trap_begins_a_negotiation(gateway: &mut Gateway, peer: &mut Peer) {
    for n in [CLEARED, RESPONDER, IKEV2] {
        gateway.send_packet(&settings(n)).await;
    }
    gateway.await_any_sa(IKEV2).await;
    gateway.assert_carries(&settings(IKEV2)).await;
    for n in [IKEV1, CLEARED, RESPONDER] {
        assert_eq!(gateway.observe(n).await, Observed::Down, "connection {n}");
        assert_eq!(peer.sas(n).await, BTreeSet::new(), "connection {n}");
    }
}

async fn connections_without_a_trap_return(gateway: &mut Gateway, peer: &mut Peer) {
    establish(gateway, peer, &[CLEARED]).await;
    gateway.assert_carries(&settings_of(CLEARED)).await;
    a_responder_accepts_the_peer(gateway, peer).await;
}
