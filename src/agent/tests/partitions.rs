//! Random cuts, moves and lost messages among three chassis. `SEED=n` repeats one run.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::{
    cloud::{Cloud, Cuts, Reach, TICK, vpn_agent},
    world::{for_each_seed, ports},
};
use crate::{
    failover::{Mover, Survivor},
    model::{Status, examples::*},
};

const RUNS: u64 = 100;
const CHASSIS: usize = 3;
const ROUTERS: u8 = 4;
/// The keepalives take up to 12 s to notice a cut, and then a round of probes finds the other owner.
const LONGEST_OVERLAP: Duration = Duration::from_secs(14);

#[test]
fn each_router_ends_with_one_owner_and_two_never_send_for_long() {
    for_each_seed(RUNS, simulate);
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn simulate(seed: u64) {
    let cloud = &RefCell::new(Cloud::new(CHASSIS, ROUTERS, seed));
    let survive = |at: usize| {
        let chassis = &cloud.borrow().chassis[at];
        let (ownership, sessions) = (chassis.ownership.subscribe(), chassis.sessions.subscribe());
        Survivor {
            mover: mover(cloud, at),
            host: at.to_string(),
            ownership,
            sessions,
            metrics: Default::default(),
        }
        .run()
    };
    tokio::select! {
        biased;
        () = keep_time(cloud) => unreachable!(),
        _ = join_all((0..CHASSIS).map(survive)) => unreachable!(),
        () = disturb(cloud) => {}
    }
    let cloud = cloud.borrow();
    for n in 1..=ROUTERS {
        let router = router_id(n);
        let owner = cloud.owners[&router].expect("a router has no owner");
        assert_eq!(ports(router).map(|port| cloud.port_hosts[&port]), [owner; 2], "router {n} is stranded");
        assert_eq!(cloud.senders(router), [owner].into(), "router {n}");
        let hosts = (0..CHASSIS).filter(|&at| cloud.chassis[at].world.up().contains(&n));
        assert_eq!(Vec::from_iter(hosts), [owner], "router {n}");
        assert_eq!(cloud.statuses[&connection_id(n).0], Status::Active, "router {n}");
    }
}

fn mover(cloud: &RefCell<Cloud>, at: usize) -> Mover<Reach<'_>, Reach<'_>> {
    Mover { scheduler: Reach(cloud, at), peers: Reach(cloud, at) }
}

async fn keep_time(cloud: &RefCell<Cloud>) {
    let mut overlaps = BTreeMap::<_, Duration>::new();
    loop {
        sleep(TICK).await;
        cloud.borrow_mut().tick();
        for router in (1..=ROUTERS).map(router_id) {
            let overlap = overlaps.entry(router).or_default();
            *overlap =
                if cloud.borrow().senders(router).len() > 1 { *overlap + TICK } else { Duration::ZERO };
            assert!(*overlap <= LONGEST_OVERLAP, "two chassis send for {router}");
        }
    }
}

async fn disturb(cloud: &RefCell<Cloud>) {
    let mut random = cloud.borrow_mut().random.fork();
    sleep(Duration::from_secs(20)).await;
    cloud.borrow_mut().loss = random.f64() / 10.0;
    for _ in 0..12 {
        let at = random.usize(..CHASSIS);
        match random.u8(..5) {
            0 => {
                cloud.borrow_mut().chassis[at].cuts = Cuts { management: true, overlay: true, external: true }
            }
            1 => {
                let cuts =
                    Cuts { management: random.bool(), overlay: random.bool(), external: random.bool() };
                cloud.borrow_mut().chassis[at].cuts = cuts;
            }
            2 => cloud.borrow_mut().chassis[at].cuts = Cuts::default(),
            _ => {
                let (router, target) =
                    (router_id(random.u8(1..=ROUTERS)), vpn_agent(random.usize(..CHASSIS)));
                // The operator may interrupt the command.
                let patience = Duration::from_millis(1 << random.u8(8..18));
                let _may_fail = timeout(patience, mover(cloud, at).move_to(router, &target)).await;
            }
        }
        sleep(Duration::from_millis(1 << random.u8(6..16))).await;
    }
    cloud.borrow_mut().loss = 0.0;
    cloud.borrow_mut().chassis.iter_mut().for_each(|chassis| chassis.cuts = Cuts::default());
    sleep(Duration::from_secs(200)).await;
}
