//! How changes to a router's ports are found, although no cast tells of them.

use std::time::Duration;

use super::world::{Lane, SECOND, World};
use crate::model::{examples::*, *};

const RESYNC: Duration = Duration::from_secs(300);

fn resynchronising(routers: &[u8]) -> World {
    World::running_with(routers, |options| {
        options.resync_interval = Some(RESYNC);
        options.poll_interval = Duration::ZERO;
    })
}

#[test]
fn a_changed_mtu_or_gateway_is_applied_within_the_resync_interval() {
    let mut world = resynchronising(&[1, 2]);
    for changed in [
        Transit { external_mtu: 1400, ..transit(2) },
        Transit { default_gateways: vec![[198, 18, 0, 254].into()], ..transit(2) },
    ] {
        world.changed_transits.insert(router_id(2), changed.clone());
        world.run(RESYNC);
        assert_eq!(world.applied_transits[&router_id(2)], changed);
        assert_eq!((world.up(), world.attempts.len()), (vec![1, 2], 0));
    }
}

#[test]
fn unchanged_ports_cost_no_pass() {
    let mut world = resynchronising(&[1]);
    world.run(RESYNC);
    assert_eq!((world.fetches, world.passes), (1, 0));
}

#[test]
fn periodic_calls_go_one_at_a_time_and_keep_no_new_router_waiting() {
    let mut world = resynchronising(&Vec::from_iter(1..=20));
    world.wait(RESYNC);
    let is_transit = |lane| matches!(lane, Some(Lane::Transit(_)));
    let unanswered = world.pending.remove(world.position(is_transit).unwrap());
    assert_eq!(world.position(is_transit), None);

    world.move_here(21);
    world.run(Duration::ZERO);
    assert!(world.up().contains(&21));

    let changed = Transit { external_mtu: 1400, ..transit(20) };
    world.changed_transits.insert(router_id(20), changed.clone());
    world.pending.push(unanswered);
    world.run(Duration::ZERO);
    assert_eq!(world.applied_transits[&router_id(20)], changed);
}

#[test]
fn a_periodic_call_that_fails_changes_no_status_and_is_repeated() {
    let mut world = resynchronising(&[1]);
    let changed = Transit { external_mtu: 1400, ..transit(1) };
    world.changed_transits.insert(router_id(1), changed.clone());
    world.wait(RESYNC);
    world.time_out(world.position(|lane| lane == Some(Lane::Transit(router_id(1)))).unwrap());
    world.run(SECOND);
    assert_eq!(world.applied_transits[&router_id(1)], changed);
    assert_eq!((world.up(), world.reports), (vec![1], 0));
}

#[test]
fn a_port_that_is_bound_after_a_good_pass_costs_no_other() {
    let mut world = resynchronising(&[1]);
    world.bind_ports(router_id(1), false);
    world.run(SECOND);
    world.passes = 0;
    world.bind_ports(router_id(1), true);
    world.run(SECOND);
    assert_eq!((world.up(), world.passes), (vec![1], 0));
}
