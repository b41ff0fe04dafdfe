"""A router moves between chassis."""

import signal

import pytest

from lab import established, service, soon, spis, start_worker


@pytest.mark.core
def test_a_moved_router_carries_traffic_again(other, tunnel, tenant, vm, agent):
    before = spis(tunnel)
    tenant.move_to(other)
    soon(lambda: tenant.namespace not in agent.namespaces(), "gw1 lets go")
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "gw2 carries the traffic")
    established(tunnel, vm)


@pytest.mark.takes(25)
def test_a_chassis_that_missed_the_move_lets_go_and_stays_quiet(other, tunnel, tenant, vm, agent):
    before = spis(tunnel)
    agent.stop(signal.SIGKILL)
    tenant.move_to(other)
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "gw2 carries the traffic")
    established(tunnel, vm)
    agent.start()
    soon(lambda: tenant.namespace not in agent.namespaces(), "gw1 lets go", extra=45)
    assert tunnel.carries(vm) and tunnel.status() == "ACTIVE"


@pytest.mark.slow
@pytest.mark.takes(90)
@pytest.mark.ovn
def test_automatic_failover(other, tunnel, tenant, vm, agent):
    before = spis(tunnel)
    start_worker("failover")
    try:
        # The worker learns of an agent from its next heartbeat, and counts one that lags behind nb_cfg as dead.
        agent.wait_for_heartbeat()
        agent.stop(signal.SIGKILL)
        other.wait_for_heartbeat()
        soon(lambda: tenant.hosting_agent().get("host") == "gw2", "Neutron moves the router", extra=120)
        soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "gw2 carries the traffic", extra=30)
    finally:
        service("stop", "failover")
    agent.start()
    soon(lambda: tenant.namespace not in agent.namespaces(), "gw1 lets go when it returns", extra=45)
    assert tunnel.carries(vm) and tunnel.status() == "ACTIVE"
