"""Each kind of the L3 agent's routers, and what of them is not ours."""

import json
import signal

import pytest

from lab import SITE_ADDRESS, Tunnel, counted, established, lossless, sh, soon, spis, throughout

pytestmark = pytest.mark.legacy


def reaches_the_internet(vm):
    return sh("gw1", f"ip netns exec {vm} ping -c1 -W1 {SITE_ADDRESS}", check=False).returncode == 0


def the_l3_agents_part(tenant):
    """Leaves out `lo` and `ipsec0`, which a charon that encrypts in user space takes."""
    links = [each for each in json.loads(tenant.inside("ip -j addr").stdout) if each["ifname"] not in ("lo", "ipsec0")]
    ports = [
        (link["ifname"], link["mtu"], link["flags"], [address["local"] for address in link["addr_info"]])
        for link in links
    ]
    lo = json.loads(tenant.inside("ip -j link show lo").stdout)[0].get("ifalias")
    sysctls = [line for line in tenant.inside("sysctl net.ipv4 net.ipv6").stdout.splitlines() if "ipsec0" not in line]
    rules = [line for line in tenant.inside("iptables-save").stdout.splitlines() if line.startswith("-A")]
    return ports, lo, tenant.inside("ip route").stdout, sysctls, rules


@pytest.mark.quick
def test_only_ipsec_and_its_rules_come_and_go(agent, tenant, vm):
    soon(lambda: reaches_the_internet(vm), "the VM is behind SNAT")
    before, tables = the_l3_agents_part(tenant), tenant.inside("nft list tables").stdout
    tunnel = established(Tunnel(tenant), vm)
    assert the_l3_agents_part(tenant) == before and reaches_the_internet(vm)

    tunnel.delete()
    soon(lambda: tenant.inside("nft list tables").stdout == tables, "the rules have gone")
    assert not agent.daemon_pids(tenant.namespace) and not (agent.state / "ipsec" / tenant.router.id).exists()
    assert the_l3_agents_part(tenant) == before and reaches_the_internet(vm)


def test_deleted_rules_come_back(agent, tunnel, tenant, vm):
    rules = tenant.inside("nft -s list table inet neutron_vpn").stdout
    with lossless(tunnel, vm):
        tenant.inside("nft delete table inet neutron_vpn_count")
        soon(lambda: "neutron_vpn_count" in tenant.inside("nft list tables").stdout, "the counters are back")
    tenant.inside("nft delete table inet neutron_vpn")
    soon(lambda: tenant.inside("nft -s list table inet neutron_vpn", check=False).stdout == rules, "the rules are back")


@pytest.mark.quick
@pytest.mark.parametrize("distributed", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["ha", "dvr-ha"])
@pytest.mark.takes(60)
def test_only_the_primary_negotiates_and_reports(agent, other, l3_tenant, distributed):
    tenant = l3_tenant(ha=True, distributed=distributed)
    vm = tenant.add_vm()
    tunnel = established(Tunnel(tenant), vm, extra=30)
    primary, standby = (agent, other) if tenant.primary() == "gw1" else (other, agent)

    def stands_by(host):
        status = host.status()
        is_idle = not status["routers"] and not host.daemon_pids(tenant.namespace)
        return is_idle and status["standby_routers"] == [tenant.router.id] and tenant.namespace in host.namespaces()

    soon(lambda: stands_by(standby), "the standby has its rules, and no daemon")
    assert f"Router {tenant.router.id} stands by here" in standby.ask("status", tenant.router.id).stdout
    standby.stop()
    standby.start().wait_ready()
    throughout(lambda: tunnel.status() == "ACTIVE" and stands_by(standby), 4, "a restarted standby says nothing")

    before, log = spis(tunnel), primary.follow_log()
    with counted(f"ip daddr {tunnel.remote_cidrs[0]}") as in_the_clear:
        tenant.set_vrrp(primary.host, "down")
        soon(lambda: stands_by(primary), "the old primary lets go")
        soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "the new primary carries the traffic", extra=30)
        assert in_the_clear() == 0
    tenant.set_vrrp(primary.host, "up")
    soon(lambda: standby.shown(tunnel).get("status") == "ACTIVE", "the new primary shows the tunnel")
    throughout(lambda: tunnel.status() == "ACTIVE" and stands_by(primary), 4, "the old primary says nothing")
    assert "connection is" not in log()
    for host in (primary, standby):
        assert "move" in [event["kind"] for event in host.history(tunnel)["events"]]

    tunnel.delete()
    for host in (primary, standby):
        soon(lambda host=host: tenant.namespace not in host.namespaces(), "the rules have gone")
        assert not host.daemon_pids(tenant.namespace)


@pytest.mark.takes(30)
def test_a_distributed_router_has_its_tunnel_where_its_snat_is(agent, other, l3_tenant):
    tenant = l3_tenant(distributed=True)
    near, far = tenant.add_vm(), tenant.add_vm(host="gw2")
    tunnel = established(Tunnel(tenant), near)
    soon(lambda: tunnel.carries(far, host="gw2"), "a VM on another host reaches the site")
    assert agent.namespaces() == {tenant.namespace} and not other.namespaces()
    assert agent.shown(tunnel)["traffic"]["packets_out"] > 0

    pids = agent.daemon_pids(tenant.namespace)
    tenant.move_to(other)
    soon(lambda: other.daemon_pids(tenant.namespace) and tunnel.carries(near), "gw2 carries the traffic", extra=60)
    soon(lambda: not agent.namespaces() and not pids & agent.daemons_anywhere(), "gw1 has nothing left")
    established(tunnel, near)
    events = agent.history(tunnel)["events"]
    assert "move" in [each["kind"] for each in events] and "ERROR" not in [each["status"] for each in events]


@pytest.mark.parametrize("is_watching", [True, False], ids=["watching", "stopped"])
@pytest.mark.takes(30)
def test_a_namespace_that_is_made_anew_gets_a_new_daemon(agent, tunnel, tenant, vm, is_watching):
    """The L3 agent deletes a disabled router's namespace, and leaves the daemon running in it."""
    pids = agent.daemon_pids(tenant.namespace)
    if not is_watching:
        agent.stop(signal.SIGKILL)
    tenant.router.set(admin_state_up=False)
    soon(lambda: tenant.inside("true", check=False).returncode, "the namespace has gone", extra=30)
    if is_watching:
        soon(lambda: not pids & agent.daemons_anywhere(), "the daemon has gone")
        soon(lambda: tunnel.status() != "ACTIVE", "Neutron hears of it")
    tenant.router.set(admin_state_up=True)
    tenant.settle_on(agent)
    if not is_watching:
        agent.start()
    soon(lambda: tunnel.carries(vm), "the tunnel is back", extra=30)
    established(tunnel, vm)
    assert not pids & agent.daemons_anywhere()


def test_a_plain_router_without_its_port_is_down(agent, tunnel, tenant, vm):
    port, route = tenant.link("vg")["ifname"], tenant.inside("ip route show default").stdout.strip()
    tenant.inside(f"ip link set {port} down")
    try:
        soon(lambda: "external port is down" in (agent.status()["routers"][0]["problem"] or ""), "`status` says why")
        agent.ask("reset", tunnel.connection.id)
        soon(lambda: agent.reason(tunnel) == "port-not-bound" and tunnel.status() == "DOWN", "it is DOWN", extra=15)
    finally:
        tenant.inside(f"ip link set {port} up")
        tenant.inside(f"ip route replace {route}")
    established(tunnel, vm)


@pytest.mark.quick
def test_what_is_for_ovn_says_so(agent):
    status = agent.wait_ready().status()
    assert status["profile"] == "l3" and "southbound" not in agent.ask("status").stdout
    for words in (["drain"], ["undrain"], ["rebalance"], ["move", "1234", "--to", "gw2"]):
        done = agent.ask(*words)
        assert done.returncode == 1 and "the L3 agent has the routers" in done.stderr
