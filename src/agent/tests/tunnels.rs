//! How one connection is negotiated, judged and reported.

use std::time::Duration;

use super::world::{Lane, SECOND, World};
use crate::{
    agent::{
        Event,
        admission::{TURN, WINDOW},
    },
    model::{examples::*, *},
};

fn first(router: &mut Router) -> &mut Connection {
    router.connections.values_mut().next().unwrap()
}

#[test]
fn invalid_settings_keep_what_runs_and_still_honour_admin_down() {
    let mut world = World::running(&[1]);
    world.edit(1, |router| first(router).settings = Err(Invalid("bad".into())));
    world.run(600 * SECOND);
    assert_eq!((world.up(), world.status(1)), (vec![1], Some(Status::Error)));
    world.restart_agent();
    world.run(600 * SECOND);
    assert_eq!((world.up(), world.status(1)), (vec![1], Some(Status::Error)));
    world.edit(1, |router| first(router).admin_up = false);
    world.run(Duration::ZERO);
    assert_eq!((world.up(), world.status(1)), (vec![], Some(Status::Down)));
}

#[test]
fn a_new_name_renegotiates_nothing_and_reports_nothing() {
    let mut world = World::running(&[1]);
    world.edit(1, |router| first(router).labels.name = "renamed".into());
    world.run(60 * SECOND);
    assert_eq!((world.attempts.len(), world.reports), (0, 0));
}

#[test]
fn no_connection_stays_pending() {
    type Setup = fn(&mut World);
    let table: [(Setup, Reason); 5] = [
        (|w| w.edit(1, |router| first(router).admin_up = false), Reason::Disabled),
        (
            |w| w.edit(1, |router| router.services.values_mut().for_each(|s| s.admin_up = false)),
            Reason::Disabled,
        ),
        (
            |w| w.edit(1, |router| first(router).settings = Err(Invalid("bad".into()))),
            Reason::InvalidConfiguration,
        ),
        (|w| w.edit_settings(1, |s| s.initiator = Initiator::ResponseOnly), Reason::WaitingForPeer),
        (|w| w.edit_settings(1, |s| s.peer = "vpn.example.org".parse().unwrap()), Reason::UnresolvedPeer),
    ];
    for (setup, reason) in table {
        let mut world = World::running(&[]);
        setup(&mut world);
        world.run(Duration::ZERO);
        assert_eq!((world.status(1), world.reason(1)), (Some(reason.status()), Some(reason)));
        assert!(world.statuses.contains_key(&service_id(1).0) && world.attempts.is_empty(), "{reason}");
    }
}

#[test]
fn attempts_back_off_to_thirty_seconds_and_never_stop() {
    let mut world = World::starting(&[1]);
    world.failing_peers.insert(connection_id(1), Reason::AuthenticationFailed);
    world.run(3600 * SECOND);
    let gaps: Vec<_> = world.attempts.windows(2).map(|pair| (pair[1].1 - pair[0].1).as_secs()).collect();
    assert_eq!(gaps[..7], [1, 2, 4, 8, 16, 30, 30]);
    assert_eq!((gaps.len(), world.reports), (123, 1));
    assert_eq!(world.statuses[&service_id(1).0], Status::Active);
}

#[test]
fn a_tunnel_that_comes_straight_back_does_not_flap_its_status() {
    for event in [DaemonEvent::Changed, DaemonEvent::Lost] {
        let mut world = World::running(&[1]);
        world.lose_sas(1, event);
        world.run(60 * SECOND);
        assert_eq!((world.up(), world.reports), (vec![1], 0));
    }
}

#[test]
fn a_peers_name_is_looked_up_again_only_while_the_tunnel_is_down() {
    let address = |world: &World| world.agent.tunnel(connection_id(1)).unwrap().peer.to_string();
    let mut world = World::running(&[]);
    world.dns = Ok(vec![[198, 18, 0, 7].into()]);
    world.edit_settings(1, |settings| settings.peer = "vpn.example.org".parse().unwrap());
    world.run(SECOND);
    world.dns = Ok(vec![[198, 18, 0, 8].into()]);
    world.run(600 * SECOND);
    assert_eq!((world.up(), address(&world)), (vec![1], "198.18.0.7".into()));
    world.lose_sas(1, DaemonEvent::Changed);
    world.run(60 * SECOND);
    assert_eq!((world.up(), address(&world)), (vec![1], "198.18.0.8".into()));
}

#[test]
fn a_reset_renegotiates_one_connection() {
    let mut world = World::running(&[1]);
    world.edit(1, |router| drop(router.connections.insert(connection_id(2), connection(1, settings(2)))));
    world.run(SECOND);
    world.attempts.clear();
    world.tell(Event::Reset(connection_id(2)));
    world.run(SECOND);
    assert_eq!(Vec::from_iter(world.attempts.iter().map(|(id, _)| *id)), [connection_id(2)]);
    assert_eq!(world.up(), [1, 2]);
}

#[test]
fn an_unbound_port_stops_nothing_but_explains_a_failure() {
    let mut world = World::running(&[1]);
    world.bind_ports(router_id(1), false);
    world.run(600 * SECOND);
    assert_eq!(world.up(), [1]);
    world.failing_peers.insert(connection_id(1), Reason::NoResponse);
    world.lose_sas(1, DaemonEvent::Changed);
    world.run(600 * SECOND);
    assert_eq!(world.reason(1), Some(Reason::PortNotBound));
    world.failing_peers.clear();
    world.bind_ports(router_id(1), true);
    world.run(Duration::ZERO);
    assert_eq!(world.status(1), Some(Status::Active));
}

#[test]
fn negotiations_take_turns_and_dead_peers_keep_no_new_connection_waiting() {
    let dead = Vec::from_iter(1..=200);
    let mut world = World::starting(&dead);
    world.failing_peers.extend(dead.iter().map(|&n| (connection_id(n), Reason::NoResponse)));
    world.run(TURN / 2);
    assert_eq!(world.attempts.len(), WINDOW);
    world.run(3 * TURN);
    assert_eq!(world.attempts.len(), dead.len());

    world.run(3 * SECOND);
    assert_eq!(world.attempts.len(), dead.len() + WINDOW / 2);
    world.edit(201, |_| {});
    world.run(Duration::ZERO);
    assert_eq!(world.up(), [201]);

    world.failing_peers.clear();
    world.run(30 * SECOND);
    assert_eq!(world.up().len(), 201);
}

#[test]
fn peers_that_answer_make_room_at_once() {
    let all = Vec::from_iter(1..=200);
    let mut world = World::starting(&all);
    world.run(Duration::ZERO);
    assert_eq!(world.up(), all);
}

#[test]
fn a_report_gives_way_to_calls_for_ports_but_not_for_long() {
    let mut world = World::starting(&Vec::from_iter(1..=20));
    let all_but_transit = |world: &mut World| {
        while let Some(index) = world.position(|lane| !matches!(lane, Some(Lane::Transit(_)))) {
            world.step(index);
        }
    };
    all_but_transit(&mut world);
    (0..2).for_each(|_| world.step_lane(Lane::Transit(router_id(1))));
    all_but_transit(&mut world);
    assert_eq!((world.up(), world.status(1)), (vec![1], None));
    world.wait(5 * SECOND);
    all_but_transit(&mut world);
    assert_eq!(world.status(1), Some(Status::Active));
}

#[test]
fn the_poll_skips_a_settled_daemon_until_it_stirs() {
    let mut world = World::running(&[1]);
    let mut is_polled_after = |event| {
        world.tell(Event::Daemon(router_id(1), event));
        world.run(Duration::ZERO);
        world.attempts.clear();
        world.chassis.get_mut(&router_id(1)).unwrap().clear();
        world.run(62 * SECOND);
        !world.attempts.is_empty()
    };
    assert!(!is_polled_after(DaemonEvent::Settled));
    for event in [DaemonEvent::Stirred, DaemonEvent::Changed, DaemonEvent::Lost] {
        is_polled_after(DaemonEvent::Settled);
        assert!(is_polled_after(event.clone()), "{event:?}");
    }
}
