//! A daemon that dies or hangs is noticed and replaced, and its SAs carry on until the new one has its own.

use nix::sys::signal::Signal;

use super::{Gateway, INITIATE, Peer, agree, establish, rival_of, settings};
use crate::model::Observed;

/// Each working connection has a later rival with another key. One rival's id is lower, and one's is higher.
const RIVALS: [(u8, u8); 2] = [(2, 1), (3, 4)];

pub async fn a_dead_or_hung_daemon_is_replaced(gateway: &mut Gateway, peer: &mut Peer) {
    let working = RIVALS.map(|(working, _)| working);
    for n in working {
        agree(gateway, peer, n, settings(n)).await;
    }
    gateway.full_pass().await;
    establish(gateway, peer, &working).await;
    for (working, rival) in RIVALS {
        gateway.want(rival, rival_of(working));
    }
    gateway.full_pass().await;
    assert_rivals_are_refused(gateway, "at first").await;

    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let old = if signal == Signal::SIGKILL {
            gateway.crash_daemon().await
        } else {
            let old = gateway.signal_daemons(signal).await;
            gateway.await_loss().await;
            old
        };
        gateway.full_pass().await;

        let new = gateway.daemons().await;
        assert!(!new.is_empty() && new.is_disjoint(&old), "after {signal}, {old:?} became {new:?}");
        for n in working {
            assert!(gateway.is_inherited(n), "after {signal}, connection {n} keeps its SA");
            gateway.assert_carries(&settings(n)).await;
        }
        assert_rivals_are_refused(gateway, &format!("after {signal}")).await;
        reconnect(gateway, peer, &working).await;
    }
}

async fn assert_rivals_are_refused(gateway: &mut Gateway, when: &str) {
    for (working, rival) in RIVALS {
        let observed = gateway.observe(rival).await;
        assert!(
            matches!(observed, Observed::Refused(_)),
            "{when}, connection {rival} displaces the key of connection {working}: {observed:?}"
        );
    }
}

/// The peer may still hold the SAs of the old daemon, so their number says nothing here.
async fn reconnect(gateway: &mut Gateway, peer: &mut Peer, connections: &[u8]) {
    for &n in connections {
        let old = peer.sas(n).await;
        gateway.order(&[(n, INITIATE)]).await;
        gateway.await_own_sa(n).await;
        assert!(!peer.sas(n).await.is_subset(&old), "the peer has a new SA of connection {n}");
        gateway.assert_carries(&settings(n)).await;
    }
}
