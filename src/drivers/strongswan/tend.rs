//! Which SAs to end and which to start, given those that exist. No I/O.

use std::collections::BTreeSet;

use super::{
    layout::{Layout, Member},
    sas::{self, ChildSa, IkeSa},
};
use crate::model::{ConnectionId, Order};

/// Seconds that a peer gets to finish what it began: asking for its first child, or retiring a replaced one.
const PEERS_TURN: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    Ike(u64),
    Child(u64),
}

/// Out-of-date SAs and duplicates, and those that the orders name. Unloading a connection ends none of its SAs.
pub fn to_end(layout: &Layout, sas: &[IkeSa], orders: &[(ConnectionId, Order)]) -> BTreeSet<End> {
    let ordered = |wanted: fn(Order) -> bool| -> Vec<_> {
        orders.iter().filter(|(_, order)| wanted(*order)).filter_map(|(id, _)| layout.member(*id)).collect()
    };
    let closing = ordered(|order| order == Order::Close);
    let retrying = ordered(|order| matches!(order, Order::Initiate { again: true, .. }));
    let duplicates: BTreeSet<u64> =
        layout.members().flat_map(|(_, member)| duplicates(sas, member)).collect();
    let must_go = |child: &ChildSa| {
        !layout.wants(&child.name)
            || duplicates.contains(&child.id)
            || closing.iter().any(|(_, member)| member.owns(&child.name))
    };

    let mut ends = BTreeSet::new();
    for ike in sas {
        let is_peers_turn = !ike.is_initiator && (ike.is_half_open() || ike.age < PEERS_TURN);
        let is_named = |members: &[(&str, &Member)]| members.iter().any(|(peer, _)| *peer == ike.name);
        let is_stale = !layout.peers.contains_key(&ike.name) && (ike.is_initiator || !ike.is_half_open());
        let has_cause = is_stale
            || is_named(&closing)
            || (is_named(&retrying) && !is_peers_turn)
            || ike.live_children().any(must_go);
        if has_cause && ike.live_children().all(must_go) {
            ends.insert(End::Ike(ike.id));
        } else {
            ends.extend(ike.live_children().filter(|child| must_go(child)).map(|child| End::Child(child.id)));
        }
    }
    ends
}

/// Both ends may have initiated at once. The newer SA stays; between equals, both ends choose by SPI.
fn duplicates(sas: &[IkeSa], member: &Member) -> Vec<u64> {
    let is_settled = |child: &&ChildSa| child.state == "INSTALLED" && child.age >= PEERS_TURN;
    let mut children: Vec<_> = sas::live(sas, member).map(|(_, child)| child).filter(is_settled).collect();
    children.sort_by_key(|child| (&child.local, &child.remote, child.age));
    let twins = children.chunk_by(|one, other| (&one.local, &one.remote) == (&other.local, &other.remote));
    twins
        .flat_map(|twins| {
            let newest = twins.iter().filter(|child| child.age < twins[0].age + PEERS_TURN / 2);
            let keeper = newest.max_by_key(|child| &child.spi).map(|child| child.id);
            twins.iter().map(|child| child.id).filter(move |&id| Some(id) != keeper)
        })
        .collect()
}

/// The (VICI connection, child) names to initiate, once `to_end` has been carried out.
pub fn to_initiate(
    layout: &Layout,
    sas: &[IkeSa],
    orders: &[(ConnectionId, Order)],
) -> Vec<(String, String)> {
    let mut starts = Vec::new();
    for &(id, order) in orders {
        let (Order::Initiate { again, split }, Some((peer, member))) = (order, layout.member(id)) else {
            continue;
        };
        // With several members on the IKE SA, a pending child is most likely another's, unless we asked before.
        let is_pending = sas.iter().any(|ike| ike.name == peer && ike.awaits_child);
        if is_pending && (again || layout.peers[peer].len() == 1) {
            continue;
        }
        let is_down = sas::live(sas, member).next().is_none();
        if is_down && member.has_combined_child() && !(split && member.has_pairs) {
            starts.push((peer.to_owned(), member.child.clone()));
        } else {
            starts.extend(
                sas::missing_pairs(sas, member).into_iter().map(|(child, _)| (peer.to_owned(), child)),
            );
        }
    }
    starts
}

#[cfg(test)]
mod tests {
    use super::{super::layout::tests::*, End::*, *};
    use crate::model::{IkeVersion, Psk, Settings, Subnets, examples::*};

    const FIRST: Order = Order::Initiate { again: false, split: false };
    const AGAIN: Order = Order::Initiate { again: true, split: false };

    /// Each peer's IKE SA has its first member's number, and each child ten times its own.
    fn all_up(layout: &Layout) -> Vec<IkeSa> {
        let number = |member: &Member| member.id.0.as_u128() as u8 as u64;
        let child = |member: &Member| ChildSa {
            id: number(member) * 10,
            name: member.child.clone(),
            state: "INSTALLED".into(),
            age: 100,
            local: member.tunnel.settings.subnets.local().into(),
            remote: member.tunnel.settings.subnets.peer().into(),
            ..ChildSa::default()
        };
        let ike = |(name, members): (&String, &Vec<Member>)| IkeSa {
            id: number(&members[0]),
            name: name.clone(),
            state: "ESTABLISHED".into(),
            is_initiator: true,
            age: 100,
            children: members.iter().map(child).collect(),
            ..IkeSa::default()
        };
        layout.peers.iter().map(ike).collect()
    }

    fn ends(layout: &Layout, sas: &[IkeSa], orders: &[(u8, Order)]) -> Vec<End> {
        let orders: Vec<_> = orders.iter().map(|&(n, order)| (connection_id(n), order)).collect();
        to_end(layout, sas, &orders).into_iter().collect()
    }

    fn starts(layout: &Layout, sas: &[IkeSa], order: Order) -> Vec<String> {
        let child = &layout.member(connection_id(1)).unwrap().1.child;
        let starts = to_initiate(layout, sas, &[(connection_id(1), order)]);
        starts.iter().map(|(_, name)| name.replace(child, "child")).collect()
    }

    #[test]
    fn changing_one_connection_leaves_the_others_sas_alone() {
        let before = arrange(&[settings(1), sibling(), settings(3)], &[]);
        let sas = all_up(&before);
        assert_eq!(ends(&before, &sas, &[]), []);

        let new_key = Settings { psk: Psk::new("new").unwrap(), ..settings(3) };
        let new_subnets = Settings { subnets: settings(9).subnets, ..settings(1) };
        assert_eq!(ends(&arrange(&[settings(1), sibling(), new_key], &[]), &sas, &[]), [Ike(3)]);
        assert_eq!(ends(&arrange(&[settings(1), new_subnets, settings(3)], &[]), &sas, &[]), [Child(20)]);
        assert_eq!(ends(&arrange(&[settings(1)], &[]), &sas, &[]), [Ike(3), Child(20)]);
        assert_eq!(ends(&before, &sas, &[(1, Order::Close), (3, Order::Close)]), [Ike(3), Child(10)]);
    }

    #[test]
    fn a_kept_connection_keeps_its_sa() {
        let sas = all_up(&arrange(&[settings(1)], &[]));
        assert_eq!(ends(&Layout { kept: [connection_id(1)].into(), ..Layout::default() }, &sas, &[]), []);
    }

    #[test]
    fn attempts_do_not_pile_up() {
        let layout = arrange(&[settings(1)], &[]);
        let mut sas = all_up(&layout);
        assert_eq!((ends(&layout, &sas, &[(1, AGAIN)]), starts(&layout, &sas, AGAIN)), (vec![], vec![]));

        sas[0] = IkeSa { state: "CONNECTING".into(), awaits_child: true, children: vec![], ..sas[0].clone() };
        assert_eq!((ends(&layout, &sas, &[(1, FIRST)]), starts(&layout, &sas, FIRST)), (vec![], vec![]));
        assert_eq!(ends(&layout, &sas, &[(1, AGAIN)]), [Ike(1)]);
        assert_eq!(starts(&layout, &[], AGAIN), ["child"]);

        sas[0].is_initiator = false;
        assert_eq!(ends(&layout, &sas, &[(1, AGAIN)]), []);
    }

    #[test]
    fn of_two_settled_twins_one_goes() {
        let layout = arrange(&[settings(1)], &[]);
        for (age, spi, loser) in
            [(3, "b", vec![]), (50, "0", vec![Ike(1)]), (101, "b", vec![Ike(1)]), (99, "0", vec![Ike(2)])]
        {
            let mut sas = [all_up(&layout), all_up(&layout)].concat();
            sas[0].children[0].spi = "a".into();
            sas[1].id = 2;
            sas[1].children[0] = ChildSa { id: 20, age, spi: spi.into(), ..sas[1].children[0].clone() };
            assert_eq!(ends(&layout, &sas, &[]), loser, "{age} {spi}");
        }
    }

    #[test]
    fn pairs_are_added_for_ikev1_and_where_the_peer_narrowed() {
        let mut settings = settings(1);
        settings.subnets = Subnets::new(nets("10.1.0.0/24 10.2.0.0/24"), nets("10.8.0.0/24")).unwrap();
        let layout = arrange(&[settings.clone()], &[]);
        assert_eq!(starts(&layout, &[], FIRST), ["child"]);
        assert_eq!(
            starts(&layout, &[], Order::Initiate { again: true, split: true }),
            ["child_0", "child_1"]
        );
        let mut sas = all_up(&layout);
        sas[0].children[0].local = nets("10.1.0.0/25");
        assert_eq!(starts(&layout, &sas, FIRST), ["child_1"]);

        settings.ike.version = IkeVersion::V1;
        assert_eq!(starts(&arrange(&[settings], &[]), &[], FIRST), ["child_0", "child_1"]);
    }
}
