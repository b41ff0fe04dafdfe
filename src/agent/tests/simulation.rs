//! Random orders of edits, casts, replies, time-outs and crashes. `SEED=n` repeats one run.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::world::{SECOND, World, for_each_seed};
use crate::{
    agent::Event,
    model::{examples::*, *},
};

const RUNS: u64 = 3000;
const STEPS: usize = 150;
/// Its first connection is never edited, so nothing may ever end that SA.
const BYSTANDER: u8 = 1;

#[test]
fn whatever_the_order_the_chassis_and_the_statuses_end_true() {
    for_each_seed(RUNS, simulate);
}

fn simulate(seed: u64) {
    let mut random = Rng::with_seed(seed);
    // Without the bystander, true empty answers are common.
    let has_bystander = random.bool();
    let mut world = World::running(if has_bystander { &[BYSTANDER] } else { &[] });
    for _ in 0..STEPS {
        match random.u8(..10) {
            0 => edit(&mut world, &mut random, has_bystander),
            1 => disturb(&mut world, &mut random),
            2 => world.wait(Duration::from_millis(1 << random.u8(..16))),
            3 if world.broker_is_up => _ = world.deliver_cast(),
            _ if world.pending.is_empty() => {}
            _ => world.step(random.usize(..world.pending.len())),
        }
        assert!(!has_bystander || world.up().contains(&BYSTANDER), "the bystander lost its SA");
    }
    assert!(!serde_json::to_string(&world.snapshot()).unwrap().contains("secret"));
    assert!(!format!("{:?} {:?}", world.agent, world.pending).contains("secret"));

    world.broken_routers.clear();
    if !world.broker_is_up {
        world.set_broker(true);
    }
    if !world.southbound_is_up {
        world.set_southbound(true);
    }
    world.run(100 * SECOND);
    assert_true_to_the_server(&world);
    let calls = (world.fetches, world.reports);
    world.run(100 * SECOND);
    assert_eq!((world.fetches, world.reports), calls, "it does not come to rest");
}

fn edit(world: &mut World, random: &mut Rng, has_bystander: bool) {
    let n = random.u8(if has_bystander { BYSTANDER } else { 2 }..=3);
    let id = connection_id(if n == BYSTANDER || random.bool() { n + 10 } else { n });
    let new = connection(
        n,
        Settings { psk: Psk::new(&format!("secret {}", random.u8(..3))).unwrap(), ..settings(n) },
    );
    match random.u8(..if n == BYSTANDER { 3 } else { 6 }) {
        0 => world.put_connection(n, id, new),
        1 => world.put_connection(n, id, Connection { admin_up: false, ..new }),
        2 => world.edit(n, |router| router.connections.retain(|other, _| *other != id)),
        3 => world.edit(n, |router| router.connections.clear()),
        4 => world.move_away(n),
        _ => world.move_here(n),
    }
}

fn disturb(world: &mut World, random: &mut Rng) {
    let n = random.u8(2..=3);
    match random.u8(..11) {
        0 => world.restart_agent(),
        1 => {
            // A broker that goes down may lose what it held.
            world.casts.retain(|_| !world.broker_is_up || random.bool());
            world.set_broker(!world.broker_is_up);
        }
        // The one case that the agent cannot tell from a true `[]` is left out: see the architecture page.
        2 if world.knows_us => world.set_southbound(!world.southbound_is_up),
        3 if world.southbound_is_up && could_restart_unnoticed(world) => world.knows_us = false,
        4 => world.lose_sas(n, Notice::Lost),
        5 => world.lose_sas(n, Notice::SasChanged),
        6 if !world.broken_routers.remove(&router_id(n)) => _ = world.broken_routers.insert(router_id(n)),
        7 => world.tell(Event::Drift(router_id(n))),
        8 if random.bool() => world.notify(router_id(n), Notice::Idle),
        9 => world.tell(Event::Reset(connection_id(n))),
        _ if world.pending.is_empty() => {}
        _ => world.time_out(random.usize(..world.pending.len())),
    }
}

/// A server process needs longer to restart than an announcement vouches for it.
fn could_restart_unnoticed(world: &World) -> bool {
    world.pending.is_empty() && world.last_announcement.is_none_or(|at| world.now > at + 60 * SECOND)
}

fn assert_true_to_the_server(world: &World) {
    let expected = |router: &Router| {
        let enabled = router.connections.iter().filter(|(_, connection)| router.enables(connection));
        enabled.map(|(&id, c)| (id, tunnel(Settings::clone(c.settings.as_ref().unwrap())))).collect()
    };
    let expected: BTreeMap<_, _> =
        world.scheduled.iter().map(|(&id, router)| (id, expected(router))).collect();
    assert_eq!(world.chassis, expected);
    for router in world.scheduled.values() {
        for (id, connection) in &router.connections {
            let status = if router.enables(connection) { Status::Active } else { Status::Down };
            assert_eq!(world.statuses.get(&id.0), Some(&status), "{id}");
        }
    }
}
