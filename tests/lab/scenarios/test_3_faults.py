"""Tunnels outlive faults, and whatever breaks is mended without a person."""

import signal
import time

import pytest

from lab import Tunnel, established, kill, sh, soon, spis, sql, throughout


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_an_agent_restart_keeps_the_sa(tunnel, agent, vm, how):
    before = spis(tunnel)
    agent.stop(how)
    assert tunnel.carries(vm)
    agent.start()
    throughout(lambda: spis(tunnel) == before and tunnel.carries(vm), 20, "the same SA carries traffic")


def test_status_follows_the_peer(tunnel, site, vm):
    site.stop()
    try:
        soon(lambda: tunnel.status() == "DOWN", "the connection is DOWN")
    finally:
        site.start()
    soon(tunnel.children, "the agent reconnects unprompted", extra=30)
    established(tunnel, vm)


def test_a_dead_daemon_is_replaced(tunnel, tenant, agent, vm):
    before = spis(tunnel)
    kill(agent.daemon_pids(tenant.namespace))
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new SA carries traffic")


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param("ip -n {ns} route del 10.1.0.0/24", id="route"),
        pytest.param(
            "ovs-vsctl del-port $(ovs-vsctl list-ports br-int | grep $(ip netns exec {ns} ls /sys/class/net"
            " | sed -n s/^vg//p))",
            id="ovs-port",
        ),
    ],
)
def test_drift_is_repaired(tunnel, tenant, vm, damage):
    sh("gw1", damage.format(ns=tenant.namespace))
    time.sleep(1)
    soon(lambda: tunnel.carries(vm), "traffic is back", extra=60)


def test_a_lost_notification_is_made_up_for(reconfigure, agent, tunnel, tenant):
    reconfigure("[vpnagent]\nresync_interval = 10")
    agent.wait_ready()
    sql(f"update vpnservices set admin_state_up = 0 where id = '{tenant.service.id}'")
    soon(lambda: not tunnel.children(), "the change is noticed", extra=15)


def test_one_broken_router_does_not_hold_up_others(new_tenant, agent):
    broken, sound = sorted([new_tenant(), new_tenant()], key=lambda tenant: tenant.service.id)
    agent.stop()
    tunnels = [Tunnel(broken), Tunnel(sound)]
    ((port,),) = sql("select gw_port_id from vpn_ext_gws where router_id = %s", broken.router.id)
    set_port = "update vpn_ext_gws set gw_port_id = %s where router_id = %s"
    sql(set_port, None, broken.router.id)
    try:
        agent.start()
        soon(tunnels[1].children, "the sound router comes up", extra=15)
        soon(lambda: tunnels[0].status() in ("DOWN", "ERROR"), "the broken one leaves PENDING_CREATE", extra=30)
    finally:
        sql(set_port, port, broken.router.id)
    established(tunnels[0], extra=60)


def test_status_missed_in_a_broker_outage_arrives(tunnel, site, vm, outage):
    before = spis(tunnel)
    outage.begin("rabbit")
    throughout(lambda: spis(tunnel) == before and tunnel.carries(vm), 5, "the tunnel needs no broker")
    site.forget(tunnel.name)
    time.sleep(10)
    outage.end()
    soon(lambda: tunnel.status() == "DOWN", "the report arrives", extra=90)
    tunnel.configure_site(tunnel.fields["psk"])


def test_the_heartbeat_resumes_after_a_southbound_outage(tunnel, agent, vm, outage):
    outage.begin("sb")
    throughout(lambda: tunnel.carries(vm), 5, "the tunnel needs no Southbound database")
    outage.end()
    agent.wait_for_heartbeat(extra=15)


def test_an_empty_answer_from_a_server_that_forgot_the_agent_harms_nothing(tunnel, agent, vm, outage):
    """A server that has not yet seen the agent's registration answers with an empty list."""
    before = spis(tunnel)
    agent.stop()
    sh("control", "ovn-sbctl remove Chassis_Private gw1 external_ids '\"neutron:ovn-vpnagent-id\"'")
    outage.begin("rpc")
    outage.end()
    sockets = "ss -Htnp 'dport = :6642' | awk '/neutron-rpc/ {print $4}'"
    soon(lambda: sh("control", sockets).stdout, "the RPC worker connects to the Southbound database", extra=30)
    time.sleep(10)
    ports = [address.rsplit(":", 1)[1] for address in sh("control", sockets).stdout.split()]
    sh(
        "control",
        f"nft 'add table ip lag; add chain ip lag in {{ type filter hook input priority 0; }};"
        f" add rule ip lag in tcp sport 6642 tcp dport {{ {','.join(ports)} }} drop'",
    )
    try:
        agent.start()
        throughout(lambda: spis(tunnel) == before, 30, "the tunnel stays")
    finally:
        sh("control", "nft delete table ip lag")
    assert tunnel.carries(vm)
    # TCP's back-off would leave the server ignorant well into the next scenario.
    outage.begin("rpc")


def test_tunnels_return_after_a_power_cut(tunnel, agent, vm):
    before = spis(tunnel)
    agent.power_cycle()
    agent.start()
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new SA carries traffic")
