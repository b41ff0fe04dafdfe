//! A connection that cannot work is refused or diagnosed, and the others go on.

use std::collections::BTreeSet;

use tokio::{net::UdpSocket, time::timeout};

use super::{
    Gateway, INITIATE, PATIENCE, Peer, agree, another_key, establish,
    peer::{ESP_PROPOSAL, IKE_PROPOSAL},
    rival_of, settings, subnets,
};
use crate::model::{Observed, Order, Protocol, Reason, Settings};

const HEALTHY: u8 = 1;
const WRONG_KEY: u8 = 2;
const WRONG_IKE: u8 = 3;
const WRONG_ESP: u8 = 4;
const WRONG_SUBNETS: u8 = 5;
const SILENT: u8 = 6;
const AH_ESP: u8 = 7;
const SECOND_KEY: u8 = 8;

/// Each has its reason, and the peer's notification, which every daemon names in its log.
const MISMATCHES: [(u8, Reason, &str); 4] = [
    (WRONG_KEY, Reason::AuthenticationFailed, "AUTHENTICATION_FAILED"),
    (WRONG_IKE, Reason::NoIkeProposal, "NO_PROPOSAL_CHOSEN"),
    (WRONG_ESP, Reason::NoEspProposal, "NO_PROPOSAL_CHOSEN"),
    (WRONG_SUBNETS, Reason::SelectorsRefused, "TS_UNACCEPTABLE"),
];

pub async fn a_failure_is_told_of_its_own_connection(gateway: &mut Gateway, peer: &mut Peer) {
    agree(gateway, peer, HEALTHY, settings(HEALTHY)).await;
    gateway.want(SILENT, settings(SILENT));
    gateway.full_pass().await;
    establish(gateway, peer, &[HEALTHY]).await;
    let sas = peer.sas(HEALTHY).await;

    attempts_do_not_pile_up(gateway).await;
    what_cannot_run_is_refused(gateway).await;
    each_mismatch_has_its_reason(gateway, peer).await;

    assert_eq!(diagnoses(gateway, HEALTHY), BTreeSet::new());
    assert_eq!(diagnoses(gateway, SILENT), BTreeSet::new());
    gateway.assert_carries(&settings(HEALTHY)).await;
    assert_eq!(peer.sas(HEALTHY).await, sas);
    each_failure_has_the_daemons_words(gateway);
}

async fn attempts_do_not_pile_up(gateway: &mut Gateway) {
    let silent = gateway.host.divert(SILENT).await;
    let socket = silent.namespace.run(|| Ok(std::net::UdpSocket::bind("0.0.0.0:500")?)).await.unwrap();
    socket.set_nonblocking(true).unwrap();
    let socket = UdpSocket::from_std(socket).unwrap();
    gateway.order(&[(SILENT, INITIATE)]).await;
    let mut packets = vec![next_attempt(&socket).await];
    for _ in 0..3 {
        gateway.order(&[(SILENT, Order::Initiate { again: true, split: false })]).await;
        // Each order begins an attempt, in place of waiting for the old one's next retransmission.
        let earlier = packets.clone();
        while earlier.contains(packets.last().unwrap()) {
            packets.push(next_attempt(&socket).await);
        }
    }

    // A daemon may end the old attempt just after it begins the new one.
    let newest = *packets.last().unwrap();
    while next_attempt(&socket).await != newest {}
    for _ in 0..2 {
        assert_eq!(next_attempt(&socket).await, newest, "only the last attempt is retransmitted");
    }
    gateway.await_failure(SILENT, |failure| failure.reason == Reason::NoResponse).await;
    gateway.order(&[(SILENT, Order::Close)]).await;
}

/// Returns the initiator's SPI of the next IKE packet, which names the attempt.
async fn next_attempt(socket: &UdpSocket) -> u64 {
    let mut spi = [0; 8];
    timeout(PATIENCE, socket.recv(&mut spi)).await.expect("the daemon should keep asking").unwrap();
    u64::from_be_bytes(spi)
}

async fn what_cannot_run_is_refused(gateway: &mut Gateway) {
    let mut ah_esp = settings(AH_ESP);
    ah_esp.ipsec.protocol = Protocol::AhEsp;
    gateway.want(AH_ESP, ah_esp);
    gateway.want(SECOND_KEY, rival_of(HEALTHY));
    gateway.full_pass().await;
    gateway.order(&[(AH_ESP, INITIATE), (SECOND_KEY, INITIATE)]).await;

    for (n, cause) in [(AH_ESP, "ah-esp"), (SECOND_KEY, "another key")] {
        let observed = gateway.observe(n).await;
        assert!(matches!(&observed, Observed::Refused(why) if why.0.contains(cause)), "{observed:?}");
    }
    assert!(matches!(gateway.observe(HEALTHY).await, Observed::Up(_)));
}

async fn each_mismatch_has_its_reason(gateway: &mut Gateway, peer: &mut Peer) {
    let other_proposal = "aes256-sha512-ecp256";
    let other_subnets = subnets("10.1.0.0/24", "10.200.0.0/24");
    peer.accept(WRONG_KEY, &Settings { psk: another_key(), ..settings(WRONG_KEY) }).await;
    peer.accept_only(WRONG_IKE, &settings(WRONG_IKE), other_proposal, ESP_PROPOSAL).await;
    peer.accept_only(WRONG_ESP, &settings(WRONG_ESP), IKE_PROPOSAL, other_proposal).await;
    peer.accept(WRONG_SUBNETS, &Settings { subnets: other_subnets, ..settings(WRONG_SUBNETS) }).await;
    for (n, ..) in MISMATCHES {
        gateway.want(n, settings(n));
    }
    gateway.full_pass().await;
    gateway.order(&MISMATCHES.map(|(n, ..)| (n, INITIATE))).await;

    for (n, ..) in MISMATCHES {
        gateway.await_failure(n, |failure| failure.reason != Reason::NoResponse).await;
    }
    for (n, reason, _) in MISMATCHES {
        assert_eq!(gateway.observe(n).await, Observed::Down, "connection {n}");
        assert_eq!(diagnoses(gateway, n), [reason].into(), "connection {n}");
    }
}

fn each_failure_has_the_daemons_words(gateway: &Gateway) {
    for (n, reason, notification) in MISMATCHES {
        let failure = gateway.failures(n).into_iter().find(|failure| failure.reason == reason).unwrap();
        assert!(failure.words.contains(notification), "connection {n}: {failure:?}");
    }
}

/// Returns the reasons given for a connection. `NoResponse` is left out, since any emulated peer can be late.
fn diagnoses(gateway: &Gateway, n: u8) -> BTreeSet<Reason> {
    let reasons = gateway.failures(n).into_iter().map(|failure| failure.reason);
    reasons.filter(|&reason| reason != Reason::NoResponse).collect()
}
