//! One test for each race between casts, replies, reports and passes.

use std::time::Duration;

use super::world::{Lane, SECOND, World};
use crate::{
    agent::{Event, trust::DOUBT},
    model::{examples::*, *},
};

const NO_TIME: Duration = Duration::ZERO;

/// Leaves a fetch that the server has answered, with the answer still on its way.
fn with_answer_in_flight(world: &mut World) {
    world.tell(Event::Resynchronise);
    world.step_lane(Lane::Fetch);
}

#[test]
fn a_removal_tears_down_and_never_fetches() {
    let mut world = World::running(&[1, 2]);
    world.move_away(1);
    world.run(600 * SECOND);
    assert_eq!((world.up(), world.fetches, world.reports), (vec![2], 0, 0));
}

#[test]
fn an_idle_agent_calls_nobody() {
    for routers in [&[][..], &[1]] {
        let mut world = World::running(routers);
        world.run(3600 * SECOND);
        assert_eq!((world.fetches, world.reports, world.attempts.len()), (0, 0, 0));
    }
}

#[test]
fn it_fetches_wherever_a_cast_may_have_been_lost() {
    let occasions: [fn(&mut World); 5] = [
        |world| [false, true].into_iter().for_each(|is_up| world.set_broker(is_up)),
        |world| [false, true].into_iter().for_each(|is_up| world.set_southbound(is_up)),
        |world| world.tell(Event::Southbound(SouthboundEvent::Lapsed)),
        |world| world.bind_ports(router_id(1), false),
        World::restart_agent,
    ];
    for (row, occasion) in occasions.into_iter().enumerate() {
        let mut world = World::running(&[1]);
        world.scheduled.insert(router_id(2), router(2));
        occasion(&mut world);
        world.run(NO_TIME);
        assert_eq!(world.up(), [1, 2], "row {row}");
    }
}

#[test]
fn it_is_ready_once_each_router_has_had_a_pass_even_a_failed_one() {
    let mut world = World::starting(&[1, 2]);
    world.broken_routers.insert(router_id(2));
    (0..2).for_each(|_| world.step_lane(Lane::Fetch));
    assert_eq!(world.agent.why_not_ready().unwrap(), "setting up its routers");
    world.run(NO_TIME);
    assert_eq!(world.agent.why_not_ready(), None);

    world.tell(Event::Rpc(RpcEvent::Unattended("no server".into())));
    let links = world.snapshot().links;
    assert_eq!((links.rabbitmq.up, links.neutron.up), (true, false));
}

#[test]
fn a_failed_fetch_deletes_nothing_and_is_repeated() {
    let mut world = World::running(&[1]);
    world.move_here(2);
    world.deliver_cast();
    world.time_out(0);
    world.run(NO_TIME);
    assert_eq!(world.up(), [1]);
    world.run(SECOND);
    assert_eq!((world.up(), world.fetches), (vec![1, 2], 2));
}

#[test]
fn casts_during_a_fetch_cost_one_more() {
    let mut world = World::running(&[1]);
    with_answer_in_flight(&mut world);
    for _ in 0..3 {
        world.edit(2, |_| {});
        world.deliver_cast();
    }
    world.run(NO_TIME);
    assert_eq!((world.up(), world.fetches), (vec![1, 2], 2));
}

#[test]
fn a_burst_of_casts_costs_a_handful_of_fetches_and_loses_none() {
    let mut world = World::running(&[1]);
    for count in 0..1000 {
        world.edit(1, |_| {});
        world.deliver_cast();
        world.wait(SECOND / 300);
        if count % 5 == 0 {
            world.run(NO_TIME);
        }
    }
    world.edit(2, |_| {});
    world.run(2 * SECOND);
    assert_eq!(world.up(), [1, 2]);
    assert!(world.fetches <= 6, "{}", world.fetches);
}

#[test]
fn an_older_reply_does_not_revive_a_removed_router() {
    let mut world = World::running(&[1, 2]);
    with_answer_in_flight(&mut world);
    world.move_away(1);
    world.run(60 * SECOND);
    assert_eq!(world.up(), [2]);
    world.move_here(1);
    world.run(NO_TIME);
    assert_eq!(world.up(), [1, 2]);
}

#[test]
fn a_removal_that_waited_in_the_queue_spares_a_router_that_came_back() {
    let mut world = World::running(&[1]);
    world.set_broker(false);
    world.move_away(1);
    world.move_here(1);
    world.set_broker(true);
    world.run(60 * SECOND);
    assert_eq!((world.up(), world.attempts.len()), (vec![1], 0));
}

#[test]
fn a_router_that_returns_during_its_teardown_is_built_after_it() {
    let mut world = World::running(&[1]);
    world.move_away(1);
    world.move_here(1);
    while world.deliver_cast() {}
    (0..2).for_each(|_| world.step_lane(Lane::Fetch));
    (0..2).for_each(|_| world.step_lane(Lane::Transit(router_id(1))));
    world.run(NO_TIME);
    assert_eq!((world.up(), world.attempts.len()), (vec![1], 1));
}

#[test]
fn deleting_the_last_connection_closes_it_within_a_second() {
    for southbound_is_up in [true, false] {
        let mut world = World::running(&[1]);
        world.set_southbound(southbound_is_up);
        world.edit(1, |router| router.connections.clear());
        world.run(SECOND);
        assert!(world.chassis.is_empty());
    }
}

#[test]
fn a_server_process_that_has_forgotten_us_is_told_before_it_is_believed() {
    let mut world = World::running(&[1]);
    world.knows_us = false;
    world.edit(1, |_| {});
    world.edit(2, |_| {});
    world.run(SECOND);
    assert_eq!((world.up(), world.attempts.len()), (vec![1, 2], 1));
}

#[test]
fn processes_that_restart_around_an_outage_learn_of_us_without_a_fetch() {
    let outages: [fn(&mut World); 3] = [
        |world| {
            world.tell(Event::Rpc(RpcEvent::Unattended("no server".into())));
            world.set_broker(true);
        },
        |world| [false, true].into_iter().for_each(|is_up| world.set_broker(is_up)),
        |world| [false, true].into_iter().for_each(|is_up| world.set_southbound(is_up)),
    ];
    for (row, outage) in outages.into_iter().enumerate() {
        let mut world = World::running(&[1]);
        outage(&mut world);
        world.run(20 * SECOND);
        world.knows_us = false;
        world.run(SECOND);
        assert_eq!((world.knows_us, world.fetches), (true, 1), "row {row}");
        world.run(60 * SECOND);
        let last = world.last_announcement;
        world.run(600 * SECOND);
        assert_eq!(world.last_announcement, last, "row {row}");
    }
}

#[test]
fn a_process_that_restarts_unnoticed_learns_of_us_at_the_periodic_fetch() {
    let mut world = World::running_with(&[1], |options| options.resync_interval = Some(900 * SECOND));
    world.tell(Event::Resynchronise);
    world.run(NO_TIME);
    world.knows_us = false;
    world.run(899 * SECOND);
    assert!(!world.knows_us);
    world.run(60 * SECOND);
    assert_eq!((world.knows_us, world.up()), (true, vec![1]));
}

#[test]
fn a_deleted_router_goes_with_its_ports_though_no_cast_came() {
    let mut world = World::running(&[1]);
    world.wait(SECOND);
    world.scheduled.clear();
    world.bind_ports(router_id(1), false);
    world.run(SECOND);
    assert!(world.chassis.is_empty());
}

#[test]
fn a_lost_port_ends_an_omitted_router_only_during_a_move() {
    for (since_move_began, goes) in [(10 * SECOND, true), (100 * SECOND, false)] {
        let mut world = World::running(&[1]);
        world.hear(OwnershipEvent::Asked(PeerRequest::Keep(router_id(1))));
        world.run(since_move_began);
        world.scheduled.clear();
        world.tell(Event::Resynchronise);
        world.run(2 * SECOND);
        assert!(!world.agent.routers.lifecycle(router_id(1)).is_listed());
        world.bind_ports(router_id(1), false);
        assert_eq!(world.agent.routers.hosted(router_id(1)).is_none(), goes, "{since_move_began:?}");
    }
}

#[test]
fn ports_that_a_restarting_ovn_controller_unbinds_do_not_confirm_an_empty_answer() {
    let mut world = World::running(&[1]);
    world.wait(SECOND);
    world.scheduled.clear();
    world.bind_ports(router_id(1), false);
    world.tell(Event::Southbound(SouthboundEvent::Unregistered));
    world.run(SECOND);
    world.set_southbound(true);
    world.run(DOUBT - SECOND);
    assert_eq!(world.up(), [1]);
}

#[test]
fn a_server_that_restarted_while_the_call_waited_is_not_believed() {
    let mut world = World::running(&[1]);
    world.knows_us = false;
    world.edit(1, |_| {});
    world.run(NO_TIME);
    world.wait(SECOND);
    world.knows_us = false;
    world.wait(20 * SECOND);
    world.run(60 * SECOND);
    assert_eq!((world.up(), world.attempts.len()), (vec![1], 0));
}

#[test]
fn a_new_router_that_a_lagging_server_hides_is_asked_for_again() {
    let mut world = World::running(&[]);
    world.casts.push_back(RpcEvent::Updated(Some(router_id(1))));
    world.run(20 * SECOND);
    world.scheduled.insert(router_id(1), router(1));
    world.run(4 * SECOND);
    assert_eq!(world.up(), [1]);

    // Its connection is deleted, and then its service.
    for _ in 0..2 {
        world.edit(1, |router| router.connections.clear());
        world.run(SECOND);
    }
    world.fetches = 0;
    world.run(600 * SECOND);
    assert_eq!(world.fetches, 0);
}

#[test]
fn an_unexplained_empty_answer_is_believed_only_when_it_lasts() {
    let mut world = World::running(&[1]);
    world.scheduled.clear();
    world.tell(Event::Resynchronise);
    world.run(DOUBT - SECOND);
    assert_eq!((world.up(), world.reports), (vec![1], 0));
    world.run(2 * SECOND);
    assert!(world.chassis.is_empty());
}

#[test]
fn the_doubt_starts_over_with_each_registration() {
    let mut world = World::running(&[1]);
    world.scheduled.clear();
    for _ in 0..5 {
        world.tell(Event::Southbound(SouthboundEvent::Unregistered));
        world.set_southbound(true);
        world.run(DOUBT - SECOND);
    }
    world.set_southbound(false);
    world.run(600 * SECOND);
    assert_eq!(world.up(), [1]);
}

#[test]
fn under_the_wrong_host_name_nothing_is_deleted_and_it_is_not_ready() {
    let mut world = World::running(&[1]);
    world.hostname = "gw.example.org";
    world.restart_agent();
    world.edit(1, |_| {});
    world.run(600 * SECOND);
    assert_eq!(world.up(), [1]);
    assert!(world.agent.why_not_ready().unwrap().contains("gw.example.org"));
}

#[test]
fn leftovers_stay_until_an_answer_is_believed() {
    let mut world = World::running(&[1]);
    world.chassis.insert(router_id(2), Default::default());
    world.scheduled.clear();
    world.set_broker(false);
    world.restart_agent();
    world.run(600 * SECOND);
    assert_eq!(world.chassis.len(), 2);
    world.set_broker(true);
    world.run(SECOND);
    assert_eq!((world.chassis.len(), world.up()), (1, vec![1]), "the one without a daemon goes first");
    world.run(DOUBT + SECOND);
    assert!(world.chassis.is_empty());
}

#[test]
fn a_listing_with_an_unreadable_entry_deletes_nothing() {
    let mut world = World::running(&[1, 2]);
    world.tell(Event::Resynchronise);
    world.pending.remove(world.position(|lane| lane == Some(Lane::Fetch)).unwrap());
    let routers = [(router_id(2), router(2))].into();
    world.tell(Event::Fetched(Ok(Listing { routers, partial: true, ..Listing::default() })));
    world.run(600 * SECOND);
    assert_eq!(world.up(), [1, 2]);
}

#[test]
fn restored_routers_start_but_never_report_and_yield_to_the_server() {
    let mut world = World::starting(&[2]);
    world.set_broker(false);
    world.tell(Event::Restored(router_id(1), router(1), Box::new(transit(1))));
    world.run(60 * SECOND);
    assert_eq!((world.up(), world.reports), (vec![1], 0));
    world.set_broker(true);
    world.run(NO_TIME);
    world.tell(Event::Restored(router_id(3), router(3), Box::new(transit(3))));
    world.run(NO_TIME);
    assert_eq!((world.up(), world.status(1)), (vec![2], None));
}

#[test]
fn status_that_changed_and_changed_back_in_an_outage_is_not_sent() {
    let mut world = World::running(&[1]);
    world.set_broker(false);
    world.failing_peers.insert(connection_id(1), Reason::NoResponse);
    world.lose_sas(1, Notice::SasChanged);
    world.run(60 * SECOND);
    world.failing_peers.clear();
    world.run(60 * SECOND);
    world.set_broker(true);
    world.run(NO_TIME);
    assert_eq!((world.up(), world.reports), (vec![1], 0));
}

#[test]
fn after_a_reconnect_it_fetches_before_it_reports() {
    let mut world = World::running(&[1, 2]);
    world.set_broker(false);
    world.failing_peers.insert(connection_id(1), Reason::NoResponse);
    world.lose_sas(1, Notice::SasChanged);
    world.run(60 * SECOND);
    world.scheduled.remove(&router_id(1));
    world.set_broker(true);
    world.run(60 * SECOND);
    assert_eq!(world.status(1), Some(Status::Active), "the new chassis's status was overwritten");
}

#[test]
fn a_report_that_timed_out_may_have_been_applied() {
    let mut world = World::running(&[1]);
    world.failing_peers.insert(connection_id(1), Reason::AuthenticationFailed);
    world.lose_sas(1, Notice::SasChanged);
    while world.status(1) != Some(Status::Down) {
        world.step(0);
    }
    world.time_out(world.position(|lane| lane == Some(Lane::Report)).unwrap());
    world.chassis.get_mut(&router_id(1)).unwrap().insert(connection_id(1), tunnel(settings(1)));
    world.notify(router_id(1), Notice::SasChanged);
    world.run(SECOND);
    assert_eq!(world.status(1), Some(Status::Active));
}

#[test]
fn a_status_that_another_chassis_overwrote_is_put_right() {
    let mut world = World::running(&[1]);
    world.statuses.insert(connection_id(1).0, Status::Down);
    world.tell(Event::Resynchronise);
    world.run(NO_TIME);
    assert_eq!(world.status(1), Some(Status::Active));
}

#[test]
fn broken_routers_delay_no_other_and_new_input_overtakes_their_timers() {
    let mut world = World::starting(&Vec::from_iter(1..=100));
    world.broken_routers = (1..100).map(router_id).collect();
    world.run(NO_TIME);
    assert_eq!(world.up(), [100]);
    world.run(100 * SECOND);
    assert_eq!((world.status(1), world.reason(1)), (Some(Status::Error), Some(Reason::LocalFailure)));
    world.broken_routers.clear();
    world.edit_settings(1, |settings| settings.mtu = 1400);
    world.run(NO_TIME);
    assert_eq!(world.up(), [1, 100]);
}

#[test]
fn each_link_that_is_down_is_named_whatever_its_cause_says() {
    let mut world = World::running(&[1]);
    world.tell(Event::Rpc(RpcEvent::Unattended("no server".into())));
    assert_eq!(world.agent.why_not_ready().unwrap(), "waiting for Neutron: no server");
    world.tell(Event::Rpc(RpcEvent::Disconnected("waiting for a lock".into())));
    assert_eq!(world.agent.why_not_ready().unwrap(), "waiting for RabbitMQ: waiting for a lock");
}
