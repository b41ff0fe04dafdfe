"""Whatever is damaged on the chassis is put back."""

import json
import signal
import time

import pytest

from lab import Tunnel, established, kill, processes, sh, soon, spis, throughout


def namespace_state(tenant):
    """Returns all that the agent sets up in the namespace."""
    script = """cat /proc/sys/net/ipv4/ip_forward; nft --stateless list table inet neutron_vpn
        ip route show proto static; ip route show default"""
    rest = sh("gw1", f"ip netns exec {tenant.namespace} sh -c '{script}'").stdout
    links = json.loads(sh("gw1", f"ip -n {tenant.namespace} -j -4 addr").stdout)
    return rest, {
        link["ifname"]: (link["mtu"], "UP" in link["flags"], [(a["local"], a["prefixlen"]) for a in link["addr_info"]])
        for link in links
        if link["ifname"].startswith(("vg", "vr"))
    }


def ended(pids):
    return not pids & {pid for pid, *_ in processes()}


DAMAGE = {
    "addresses": "ip -4 addr flush dev {vr}; ip -4 addr flush dev {vg}",
    "links": "ip link set {vr} mtu 1300 down; ip route del default",
    "sysctl": "sysctl -w net.ipv4.ip_forward=0",
    "firewall-table": "nft delete table inet neutron_vpn",
    "firewall-rules": "nft flush table inet neutron_vpn",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.ovn
def test_damage_in_the_namespace_is_undone(tunnel, tenant, vm, damage):
    """LP 2160208 (kolla-ansible 37a995615): forwarding stayed off where sysctl was masked."""
    before = namespace_state(tenant)
    script = DAMAGE[damage].format(vg=tenant.link("vg")["ifname"], vr=tenant.link("vr")["ifname"])
    sh("gw1", f"ip netns exec {tenant.namespace} sh -ec '{script}'")
    soon(lambda: namespace_state(tenant) == before, "the namespace is as it was", extra=30)
    soon(lambda: tunnel.carries(vm), "traffic is back", extra=30)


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
@pytest.mark.ovn
def test_drift_is_repaired(tunnel, tenant, vm, damage):
    sh("gw1", damage.format(ns=tenant.namespace))
    time.sleep(1)
    soon(lambda: tunnel.carries(vm), "traffic is back", extra=60)


@pytest.mark.ovn
def test_a_deleted_namespace_is_made_again(tunnel, tenant, agent, vm):
    """The daemon keeps the nameless one alive, with both ports in it."""
    old = agent.daemon_pids(tenant.namespace)
    sh("gw1", f"ip netns del {tenant.namespace}")
    soon(lambda: agent.daemon_pids(tenant.namespace), "the namespace is back, with a daemon", extra=30)
    soon(lambda: tunnel.carries(vm), "traffic is back", extra=30)
    soon(lambda: ended(old - agent.daemon_pids(tenant.namespace)), "no daemon is left outside it")


def test_a_dead_daemon_is_replaced(tunnel, tenant, agent, vm):
    before = spis(tunnel)
    kill(agent.daemon_pids(tenant.namespace))
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new SA carries traffic")


@pytest.mark.takes(45)
def test_a_hung_daemon_is_replaced(tunnel, tenant, agent, vm):
    before, hung = spis(tunnel), agent.daemon_pids(tenant.namespace)
    kill(hung, signal.SIGSTOP)
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new SA carries traffic", extra=65)
    assert ended(hung)


@pytest.mark.slow
@pytest.mark.takes(60)
def test_a_slow_daemon_is_waited_for(tunnel, tenant, agent, vm):
    """A pass meets a daemon that gets no CPU for 20 s."""
    before, pids = spis(tunnel), agent.daemon_pids(tenant.namespace)
    kill(pids, signal.SIGSTOP)
    try:
        agent.process.send_signal(signal.SIGHUP)
        throughout(lambda: tunnel.status() == "ACTIVE", 20, "the status stays")
    finally:
        kill(pids, signal.SIGCONT)
    established(Tunnel(tenant), vm)
    assert (spis(tunnel), agent.daemon_pids(tenant.namespace)) == (before, pids)


@pytest.mark.driver("vici")
def test_connections_come_and_go_although_the_state_folder_is_read_only(reconfigure, agent, tenant, vm):
    reconfigure("[vpnagent]\nrestore_from_disk = true")
    first = established(Tunnel(tenant), vm)
    sh("gw1", f"mount --bind {agent.state} {agent.state}; mount -o remount,bind,ro {agent.state}")
    try:
        second = established(Tunnel(tenant), vm)
        for tunnel in (first, second):
            tunnel.delete(site_too=False)
            soon(lambda tunnel=tunnel: not tunnel.children(), "the site loses its SA", extra=15)
    finally:
        sh("gw1", f"umount -l {agent.state}")
