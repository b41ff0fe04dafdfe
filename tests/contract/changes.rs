//! What happens to one connection leaves the SAs of a connection to another peer alone.

use std::collections::BTreeSet;

use super::{Gateway, Peer, agree, another_key, establish, peer::Sa, settings, subnets};
use crate::model::{Observed, Order, Settings};

const BYSTANDER: u8 = 1;
const EDITED: u8 = 2;

pub async fn a_change_touches_only_its_own_connection(gateway: &mut Gateway, peer: &mut Peer) {
    agree(gateway, peer, BYSTANDER, settings(BYSTANDER)).await;
    gateway.full_pass().await;
    establish(gateway, peer, &[BYSTANDER]).await;
    let sas = peer.sas(BYSTANDER).await;

    let added = settings(EDITED);
    let new_key = Settings { psk: another_key(), ..added.clone() };
    let new_subnets = Settings { subnets: subnets("10.2.0.0/24", "10.129.2.0/24"), ..new_key.clone() };
    for (change, settings) in [("adding", added), ("a new key", new_key), ("new subnets", new_subnets)] {
        agree(gateway, peer, EDITED, settings.clone()).await;
        gateway.full_pass().await;
        await_end(gateway, peer).await;
        establish(gateway, peer, &[EDITED]).await;
        gateway.assert_carries(&settings).await;
        assert_untouched(gateway, peer, &sas, change).await;
    }

    gateway.order(&[(EDITED, Order::Close)]).await;
    await_end(gateway, peer).await;
    assert_untouched(gateway, peer, &sas, "closing").await;

    establish(gateway, peer, &[EDITED]).await;
    gateway.remove(EDITED);
    gateway.full_pass().await;
    peer.await_sas(EDITED, 0).await;
    assert_untouched(gateway, peer, &sas, "removing").await;

    gateway.want(BYSTANDER, Settings { mtu: 1400, ..settings(BYSTANDER) });
    gateway.full_pass().await;
    assert_untouched(gateway, peer, &sas, "its own new MTU").await;

    gateway.keep(BYSTANDER);
    gateway.full_pass().await;
    assert_untouched(gateway, peer, &sas, "its own unusable settings").await;

    gateway.want(BYSTANDER, settings(BYSTANDER));
    gateway.full_pass().await;
    assert_untouched(gateway, peer, &sas, "the return of its settings").await;
}

/// Waits until neither end has an SA of the edited connection.
async fn await_end(gateway: &mut Gateway, peer: &mut Peer) {
    gateway.await_down(EDITED).await;
    peer.await_sas(EDITED, 0).await;
}

async fn assert_untouched(gateway: &mut Gateway, peer: &mut Peer, sas: &BTreeSet<Sa>, change: &str) {
    let observed = gateway.observe(BYSTANDER).await;
    assert!(matches!(observed, Observed::Up(_)), "after {change}: {observed:?}");
    gateway.assert_carries(&settings(BYSTANDER)).await;
    assert_eq!(&peer.sas(BYSTANDER).await, sas, "after {change}");
}
