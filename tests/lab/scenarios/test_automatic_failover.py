"""Survivors take a dead chassis's routers, and nothing else."""

import signal
import time

import pytest

from lab import Agent, Tunnel, api, established, service, soon, start_worker, throughout
from lab.failures import AUTOMATIC, EVERYTHING, Gauge, await_bfd, cut, is_on, one_way_cut, port_hosts

pytestmark = [pytest.mark.failover, pytest.mark.driver("vici")]


@pytest.fixture
def cloud(reconfigure, request):
    reconfigure(AUTOMATIC)
    return [request.getfixturevalue(name) for name in ("agent", "other", "third")]


def armed(cloud, tunnels):
    await_bfd("gw1", "gw2", "gw3")
    throughout(lambda: all(is_on(tunnel.tenant, "gw1") for tunnel in tunnels), 10, "the agents settle")


def has_left(tenant):
    host = tenant.hosting_agent().get("host")
    return host in ("gw2", "gw3") and port_hosts(tenant) == {host}


def test_the_routers_of_a_dead_chassis_move_and_stay_moved(cloud, new_tenant):
    tunnels = [established(Tunnel(new_tenant())) for _ in range(2)]
    vm = tunnels[0].tenant.add_vm(host="gw3")
    armed(cloud, tunnels)
    with Gauge(tunnels[0], vm, "gw3") as pings:
        pings.wait_for_answers()
        with cut("gw1", *EVERYTHING):
            soon(lambda: all(has_left(tunnel.tenant) for tunnel in tunnels), "the survivors have the routers", 15)
            pings.wait_for_answers()
            print(f"the gap was {pings.longest_gap():.2f} s")
    soon(lambda: not cloud[0].namespaces(), "gw1 lets go", extra=75)
    for tunnel in tunnels:
        assert has_left(established(tunnel).tenant)


def test_nothing_moves_while_the_chassis_shows_any_sign_of_life(cloud, tenant):
    tunnel = established(Tunnel(tenant))
    armed(cloud, [tunnel])

    def stays(seconds, what):
        throughout(lambda: is_on(tenant, "gw1"), seconds, what)

    with one_way_cut("gw1", "overlay"):
        stays(8, "a one-way cut")
    await_bfd("gw1", "gw2", "gw3")
    for _ in range(3):
        with cut("gw1", *EVERYTHING):
            time.sleep(1)
        stays(3, "a flapping link")
    cloud[0].stop()
    stays(8, "a restarting agent")
    cloud[0].start().wait_ready()
    with cut("gw1", "mgmt"), cut("gw2", "mgmt"), cut("gw3", "mgmt"):
        stays(10, "a control plane that is down")
    stays(15, "its return")
    for agent in cloud:
        agent.wait_ready(extra=60)


def test_a_failover_waits_for_the_api(cloud, tenant, outage):
    tunnel = established(Tunnel(tenant))
    armed(cloud, [tunnel])
    log = cloud[1].follow_log()
    outage.begin("api")
    with cut("gw1", *EVERYTHING):
        soon(lambda: "automatic failover is held up" in log(), "gw2 says why it waits")
        outage.end()
        soon(lambda: has_left(tenant), "the router moves", extra=90)
    soon(lambda: not cloud[0].namespaces(), "gw1 lets go", extra=75)


def test_a_stranded_router_gets_its_ports(cloud, tenant):
    tunnel = established(Tunnel(tenant))
    api("DELETE", f"agents/{cloud[0].record()['id']}/vpn-routers/{tenant.router.id}")
    cloud[1].process.send_signal(signal.SIGHUP)
    soon(lambda: has_left(tenant), "the ports follow the router", extra=20)
    established(tunnel)


def test_it_works_beside_neutrons_rescheduler(cloud, tenant):
    tunnel, vm = established(Tunnel(tenant)), tenant.add_vm(host="gw3")
    start_worker("failover")
    try:
        cloud[0].wait_for_heartbeat()
        armed(cloud, [tunnel])
        with cut("gw1", *EVERYTHING):
            soon(lambda: has_left(tenant) and tunnel.carries(vm, host="gw3"), "a survivor has the router", 15)
            owner = tenant.hosting_agent()["host"]
            cloud[1].wait_for_heartbeat()
            throughout(lambda: is_on(tenant, owner), 30, "the rescheduler leaves it there")
    finally:
        service("stop", "failover")
    soon(lambda: not cloud[0].namespaces(), "gw1 lets go", extra=75)


def test_it_works_beside_the_python_agent(reconfigure, agent, tenant, vm):
    reconfigure(AUTOMATIC)
    tunnel = established(Tunnel(tenant), vm)
    python = Agent("gw2", "python").start().wait_alive()
    try:
        soon(lambda: agent.ask("move", tenant.router.id, "--to", "gw2").returncode == 0, "the router moves", 60)
        soon(lambda: not agent.namespaces() and tunnel.carries(vm), "the Python agent carries the traffic", 120)
        await_bfd("gw1", "gw2")
        with cut("gw2", "overlay"):
            throughout(lambda: is_on(tenant, "gw2"), 15, "its refusal shows that it lives")
            with cut("gw2", "mgmt", "ext"):
                soon(lambda: is_on(tenant, "gw1") and tunnel.carries(vm), "gw1 takes over", 15)
                python.wipe()
    finally:
        python.wipe()
