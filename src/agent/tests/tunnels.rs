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

pub fn first(router: &mut Router) -> &mut Connection {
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
    let table: [(Setup, Reason); 6] = [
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
        (|w| w.edit_settings(1, |s| s.peer = "0.0.0.0".parse().unwrap()), Reason::WaitingForPeer),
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
fn only_a_first_attempt_is_called_connecting() {
    type Fault = fn(&mut World);
    let table: [(Fault, Reason); 3] = [
        (|w| w.failing_peers = [(connection_id(1), Reason::LocalFailure)].into(), Reason::LocalFailure),
        (|w| w.ignored_attempts = [connection_id(1)].into(), Reason::NoResponse),
        (|_| {}, Reason::DeadPeer),
    ];
    for (fault, reason) in table {
        let mut world = World::running(&[1]);
        fault(&mut world);
        let mut reasons = Vec::new();
        for _ in 0..600 {
            // The peer hangs up on any SA that is made.
            if !world.up().is_empty() {
                world.lose_sas(1, Notice::SasChanged);
            }
            world.run(SECOND);
            reasons.push(world.reason(1));
        }
        let mut later: Vec<_> = reasons.into_iter().skip(10).flatten().collect();
        later.dedup();
        assert_eq!(later, [reason]);
    }
}

#[test]
fn a_tunnel_that_comes_straight_back_does_not_flap_its_status() {
    for event in [Notice::SasChanged, Notice::Lost] {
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
    world.lose_sas(1, Notice::SasChanged);
    world.run(60 * SECOND);
    assert_eq!((world.up(), address(&world)), (vec![1], "198.18.0.8".into()));
}

#[test]
fn an_unbound_port_stops_nothing_but_explains_a_failure() {
    let mut world = World::running(&[1]);
    world.bind_ports(router_id(1), false);
    world.run(600 * SECOND);
    assert_eq!(world.up(), [1]);
    world.failing_peers.insert(connection_id(1), Reason::NoResponse);
    world.lose_sas(1, Notice::SasChanged);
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
fn the_poll_skips_an_idle_daemon_until_it_is_busy() {
    let mut world = World::running(&[1]);
    let mut is_polled_after = |event| {
        world.notify(router_id(1), event);
        world.run(Duration::ZERO);
        world.attempts.clear();
        world.chassis.get_mut(&router_id(1)).unwrap().clear();
        world.run(62 * SECOND);
        !world.attempts.is_empty()
    };
    assert!(!is_polled_after(Notice::Idle));
    for event in [Notice::Busy, Notice::SasChanged, Notice::Lost] {
        is_polled_after(Notice::Idle);
        assert!(is_polled_after(event.clone()), "{event:?}");
    }
}

#[test]
fn a_poll_interval_of_zero_turns_the_poll_off_and_leaves_the_notices() {
    let mut world = World::running_with(&[1], |options| options.poll_interval = Duration::ZERO);
    world.run(400 * SECOND);
    assert_eq!(world.passes, 0);
    world.lose_sas(1, Notice::SasChanged);
    world.run(Duration::ZERO);
    assert_eq!(world.up(), [1]);
}

#[test]
fn a_removed_router_gives_up_its_place_in_the_queue_for_negotiations() {
    let all = Vec::from_iter(1..=200);
    let mut world = World::starting(&all);
    world.failing_peers.extend(all.iter().map(|&n| (connection_id(n), Reason::NoResponse)));
    world.run(TURN / 2);
    let has_tried = |n: &u8| world.attempts.iter().any(|(id, _)| *id == connection_id(*n));
    let mut waiting: Vec<_> = all.iter().copied().filter(|n| !has_tried(n)).collect();
    let last = waiting.pop().unwrap();
    assert!(waiting.len() > WINDOW);
    for n in waiting {
        world.move_away(n);
    }
    world.run(TURN / 2);
    assert_eq!(world.attempts[WINDOW..], [(connection_id(last), world.now)]);
}

#[test]
fn a_failures_detail_has_the_daemons_words_until_the_tunnel_is_up() {
    let mut world = World::starting(&[1]);
    world.failing_peers.insert(connection_id(1), Reason::NoIkeProposal);
    world.run(Duration::ZERO);
    assert_eq!(world.shown(1).detail.unwrap(), "the log shows no-ike-proposal");

    let long = "é".repeat(999);
    for (reason, words, detail) in [
        (Reason::NoIkeProposal, "", Some("the log shows no-ike-proposal")),
        (Reason::NoResponse, "giving up", Some("the log shows no-ike-proposal")),
        (Reason::AuthenticationFailed, "", None),
        (Reason::AuthenticationFailed, &long, Some(&long[..480])),
    ] {
        world.notify(router_id(1), Notice::Failed(connection_id(1), Failure { reason, words: words.into() }));
        assert_eq!(world.shown(1).detail.as_deref(), detail, "{reason} with {words:?}");
    }
    world.failing_peers.clear();
    world.run(SECOND);
    assert_eq!((world.reason(1), world.shown(1).detail), (None, None));
}

#[test]
fn the_released_daemon_events_still_reach_the_core() {
    let mut world = World::running(&[1]);
    world.failing_peers.insert(connection_id(1), Reason::NoResponse);
    world.chassis.get_mut(&router_id(1)).unwrap().clear();
    for event in [DaemonEvent::Changed, DaemonEvent::Failed(connection_id(1), Reason::SelectorsRefused)] {
        world.tell(Event::Daemon(router_id(1), event));
        world.run(Duration::ZERO);
    }
    assert_eq!((world.reason(1), world.shown(1).detail), (Some(Reason::SelectorsRefused), None));
}

#[test]
fn a_name_that_resolves_to_any_address_opens_the_connection_to_nobody() {
    let mut world = World::running(&[]);
    world.dns = Ok(vec![[0, 0, 0, 0].into()]);
    world.edit_settings(1, |settings| settings.peer = "vpn.example.org".parse().unwrap());
    world.run(SECOND);
    assert_eq!((world.agent.tunnel(connection_id(1)), world.reason(1)), (None, Some(Reason::UnresolvedPeer)));
}
