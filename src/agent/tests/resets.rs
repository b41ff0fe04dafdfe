//! What an operator's `reset` does, and that its answer is true.

use super::{
    tunnels::first,
    world::{SECOND, World},
};
use crate::{
    agent::{Event, ResetOutcome},
    model::{examples::*, *},
};

fn attempted(world: &World) -> Vec<ConnectionId> {
    world.attempts.iter().map(|(id, _)| *id).collect()
}

#[test]
fn a_reset_renegotiates_one_connection() {
    let mut world = World::running(&[1]);
    world.put_connection(1, connection_id(2), connection(1, settings(2)));
    world.run(SECOND);
    world.attempts.clear();
    world.tell(Event::Reset(connection_id(2)));
    world.run(SECOND);
    assert_eq!((attempted(&world), world.up()), (vec![connection_id(2)], vec![1, 2]));
}

#[test]
fn a_reset_does_what_its_answer_says() {
    fn let_peer_initiate(world: &mut World, change: fn(&mut Settings)) {
        world.edit_settings(1, change);
        world.run(SECOND);
        let tunnel = world.agent.tunnel(connection_id(1)).unwrap();
        world.chassis.get_mut(&router_id(1)).unwrap().insert(connection_id(1), tunnel);
        world.notify(router_id(1), Notice::SasChanged);
    }
    fn invalidate(world: &mut World) {
        world.edit(1, |router| first(router).settings = Err(Invalid("bad".into())));
    }
    fn invalidate_and_restart(world: &mut World) {
        invalidate(world);
        world.restart_agent();
    }

    // Each row ends with whether the connection is up afterwards, and how many attempts were made.
    type Setup = fn(&mut World);
    let table: [(Setup, ResetOutcome, bool, usize); 7] = [
        (|_| {}, ResetOutcome::Renegotiates, true, 1),
        (
            |w| let_peer_initiate(w, |s| s.initiator = Initiator::ResponseOnly),
            ResetOutcome::WaitsForPeer,
            false,
            0,
        ),
        (
            |w| let_peer_initiate(w, |s| s.peer = "0.0.0.0".parse().unwrap()),
            ResetOutcome::WaitsForPeer,
            false,
            0,
        ),
        (invalidate, ResetOutcome::UsesLastValidSettings, true, 1),
        (invalidate_and_restart, ResetOutcome::Invalid, true, 0),
        (|w| w.edit(1, |router| first(router).admin_up = false), ResetOutcome::Disabled, false, 0),
        (
            |w| w.edit_settings(1, |s| s.peer = "vpn.example.org".parse().unwrap()),
            ResetOutcome::Unresolved,
            true,
            0,
        ),
    ];
    for (setup, outcome, is_up, attempts) in table {
        let mut world = World::running(&[1]);
        setup(&mut world);
        world.run(60 * SECOND);
        assert_eq!(world.reset(1), Some(outcome));
        world.run(60 * SECOND);
        assert_eq!((world.up() == [1], world.attempts.len()), (is_up, attempts), "{outcome:?}");
    }
    assert_eq!(World::running(&[1]).reset(2), None);
}

#[test]
fn a_reset_survives_failed_passes_and_is_carried_out_once() {
    let mut world = World::running(&[1]);
    world.broken_routers.insert(router_id(1));
    assert_eq!(world.reset(1), Some(ResetOutcome::Renegotiates));
    world.run(60 * SECOND);
    assert_eq!(attempted(&world), []);
    world.broken_routers.clear();
    world.run(1200 * SECOND);
    assert_eq!((attempted(&world), world.up()), (vec![connection_id(1)], vec![1]));
}

#[test]
fn a_reset_says_when_it_has_to_wait_for_the_daemon() {
    let mut world = World::running(&[1]);
    world.broken_routers.insert(router_id(1));
    world.tell(Event::Drift(router_id(1)));
    world.run(SECOND);
    assert_eq!(world.reset(1), Some(ResetOutcome::WaitsForDaemon));
    world.broken_routers.clear();
    world.run(60 * SECOND);
    assert_eq!((attempted(&world), world.up()), (vec![connection_id(1)], vec![1]));
}
