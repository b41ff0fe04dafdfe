"""A router moves between chassis."""

import signal

from lab import established, soon, spis


def test_a_moved_router_carries_traffic_again(other, tunnel, tenant, vm, agent):
    before = spis(tunnel)
    tenant.move_to(other)
    soon(lambda: tenant.namespace not in agent.namespaces(), "gw1 lets go")
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "gw2 carries the traffic")
    established(tunnel, vm)


def test_a_chassis_that_missed_the_move_lets_go_and_stays_quiet(other, tunnel, tenant, vm, agent):
    before = spis(tunnel)
    agent.stop(signal.SIGKILL)
    tenant.move_to(other)
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "gw2 carries the traffic")
    established(tunnel, vm)
    agent.start()
    soon(lambda: tenant.namespace not in agent.namespaces(), "gw1 lets go", extra=45)
    assert tunnel.carries(vm) and tunnel.status() == "ACTIVE"
