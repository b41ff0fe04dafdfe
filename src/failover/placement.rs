//! Which chassis gets which router. No I/O.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::model::RouterId;

/// The routers of each host that may be given more.
pub type Loads = BTreeMap<String, Vec<RouterId>>;

/// Gives each router to the host that has the fewest by then. Returns `None` if there is no host.
pub fn spread(routers: &[RouterId], mut loads: Loads) -> Option<Vec<(RouterId, String)>> {
    routers.iter().map(|&router| give_to_emptiest(router, &mut loads)).collect()
}

fn give_to_emptiest(router: RouterId, loads: &mut Loads) -> Option<(RouterId, String)> {
    let (host, held) = loads.iter_mut().min_by_key(|(_, held)| held.len())?;
    held.push(router);
    Some((router, host.clone()))
}

/// Returns the fewest moves after which no host has two routers more than another.
pub fn rebalance(mut loads: Loads) -> Vec<(RouterId, String)> {
    let mut next_move = || {
        let least = loads.values().map(Vec::len).min()?;
        let router =
            loads.values_mut().max_by_key(|held| held.len()).filter(|held| held.len() > least + 1)?.pop()?;
        give_to_emptiest(router, &mut loads)
    };
    std::iter::from_fn(&mut next_move).collect()
}

/// Returns how many survivors come before `host` for this router. All work out the same order, without talking.
pub fn rank(router: RouterId, host: &str, survivors: &[&str]) -> usize {
    let weight = |host: &str| Sha256::digest(format!("{router} {host}"));
    survivors.iter().filter(|other| weight(other) > weight(host)).count()
}

/// Returns how many survivors take their share of `routers` before `host` does, counting at most two.
pub fn takers_before(host: &str, routers: &[RouterId], survivors: &[&str]) -> usize {
    let has_share = |other: &str| routers.iter().any(|&router| rank(router, other, survivors) == 0);
    survivors.iter().filter(|&&other| other < host && has_share(other)).take(2).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::router_id;

    fn loads(counts: &[u8]) -> Loads {
        let mut routers = (0..).map(router_id);
        let load =
            |(n, &count): (usize, &u8)| (format!("gw{n}"), routers.by_ref().take(count.into()).collect());
        counts.iter().enumerate().map(load).collect()
    }

    fn hosts(moves: Vec<(RouterId, String)>) -> String {
        Vec::from_iter(moves.into_iter().map(|(_, host)| host)).join(" ")
    }

    #[test]
    fn routers_go_where_there_are_fewest() {
        let routers = [100, 101, 102, 103].map(router_id);
        assert_eq!(hosts(spread(&routers, loads(&[2, 0])).unwrap()), "gw1 gw1 gw0 gw1");
        assert_eq!((spread(&routers, loads(&[])), spread(&[], loads(&[]))), (None, Some(Vec::new())));
    }

    #[test]
    fn rebalancing_moves_no_more_than_it_must() {
        let table: [(&[u8], _); 5] =
            [(&[], ""), (&[5], ""), (&[2, 1, 2], ""), (&[3, 0], "gw1"), (&[0, 7, 1], "gw0 gw0 gw2 gw0")];
        for (counts, expected) in table {
            assert_eq!(hosts(rebalance(loads(counts))), expected, "{counts:?}");
        }
    }

    #[test]
    fn each_router_has_one_first_survivor_and_each_survivor_a_share() {
        let survivors = ["gw1", "gw2", "gw3"];
        let ranks =
            Vec::from_iter((0..60).map(|n| survivors.map(|host| rank(router_id(n), host, &survivors))));
        assert!(ranks.iter().all(|ranks| (0..3).all(|place| ranks.contains(&place))));
        assert!((0..3).all(|host| ranks.iter().filter(|ranks| ranks[host] == 0).count() >= 10));
    }

    #[test]
    fn a_survivor_waits_only_for_those_that_have_a_share() {
        let (survivors, routers) = (["gw1", "gw2", "gw3", "gw4"], Vec::from_iter((0..60).map(router_id)));
        assert_eq!(survivors.map(|host| takers_before(host, &routers, &survivors)), [0, 1, 2, 2]);
        for router in routers {
            let first = survivors.iter().find(|host| rank(router, host, &survivors) == 0).unwrap();
            assert_eq!(takers_before(first, &[router], &survivors), 0);
        }
    }
}
