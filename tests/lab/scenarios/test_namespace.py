"""A router's namespace and ports are made as operators know them, and go without a trace."""

import json
import uuid

import pytest

from lab import Tunnel, established, sh, soon, sql

pytestmark = pytest.mark.ovn


def test_namespace_looks_as_operators_know_it(tunnel, tenant):
    links = json.loads(sh("gw1", f"ip -n {tenant.namespace} -j -4 addr").stdout)
    addresses = {link["ifname"][:2]: f"{a['local']}/{a['prefixlen']}" for link in links for a in link["addr_info"]}
    assert (addresses["vg"], addresses["vr"]) == (f"{tenant.address}/16", "169.254.0.2/28")
    routes = {route["dst"]: route for route in json.loads(sh("gw1", f"ip -n {tenant.namespace} -j route").stdout)}
    assert routes["default"]["gateway"] == "198.18.0.1"
    assert [routes["10.1.0.0/24"][key] for key in ("gateway", "protocol", "metric")] == ["169.254.0.1", "static", 100]


def test_the_transit_port_has_its_networks_mtu(tunnel, tenant):
    mtu = sh("gw1", f"ip netns exec {tenant.namespace} sh -c 'cat /sys/class/net/vr*/mtu'").stdout
    assert int(mtu) == tenant.network["mtu"]


def test_veth_ports(reconfigure, tenant, vm):
    reconfigure("[DEFAULT]\novs_use_veth = true")
    established(Tunnel(tenant), vm)
    veths = json.loads(sh("gw1", f"ip -n {tenant.namespace} -j link show type veth").stdout)
    assert sorted(link["ifname"][:2] for link in veths if link) == ["vg", "vr"]


def test_deleting_the_last_connection_leaves_nothing(tunnel, tenant, agent):
    ports = [link["ifname"] for link in json.loads(sh("gw1", f"ip -n {tenant.namespace} -j link").stdout)]
    pids = agent.daemon_pids(tenant.namespace)
    assert pids
    tunnel.delete()
    soon(lambda: tenant.namespace not in agent.namespaces(), "the namespace goes")
    soon(
        lambda: not any(sh("control", f"grep -sv ') Z' /proc/{pid}/stat", check=False).stdout for pid in pids),
        "its daemon ends",
    )
    plugged = " ".join(agent.ports())
    assert not [port for port in ports if port[:2] in ("vg", "vr") and port[2:] in plugged]
    soon(lambda: not list(agent.state.rglob(f"*{tenant.router.id}*")), "its files go")


@pytest.mark.takes(45)
def test_a_leftover_namespace_goes_at_start(agent):
    agent.stop()
    sh("gw1", f"ip netns add qvpn-{(router := uuid.uuid4())}; ip netns add other-{router}")
    agent.start()
    soon(lambda: f"qvpn-{router}" not in agent.namespaces(), "the leftover goes", extra=45)
    sh("gw1", f"ip netns del other-{router}")


@pytest.mark.takes(25)
def test_one_broken_router_does_not_hold_up_others(new_tenant, agent):
    """LP 2127169 (neutron-vpnaas c6d825577): an exception stopped status reports."""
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
