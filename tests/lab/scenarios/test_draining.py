"""`drain`, `undrain`, `move` and `rebalance`, with three chassis."""

import pytest

from lab import Tunnel, api, established, soon, throughout
from lab.failures import NO_KEYSTONE, Gauge, is_on, port_hosts, shown_router
from lab.replacement import answering

pytestmark = [pytest.mark.failover, pytest.mark.driver("vici")]


@pytest.fixture
def cloud(reconfigure, request):
    reconfigure(f"{NO_KEYSTONE}[vpnagent]\ninitiate_after_move = true\n")
    return [request.getfixturevalue(name) for name in ("agent", "other", "third")]


def run(agent, *words):
    done = agent.ask(*words)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_drained_chassis_is_empty_and_stays_so_until_it_is_undrained(cloud, new_tenant):
    agent, other, _ = cloud
    tenants = [new_tenant() for _ in range(3)]
    tunnels = [established(Tunnel(tenant)) for tenant in tenants]
    vm = tenants[0].add_vm(host="gw3")
    assert run(agent, "drain", "--dry-run").count("would move") >= 3
    assert all(is_on(tenant, "gw1") for tenant in tenants) and not agent.status()["drained"]

    with Gauge(tunnels[0], vm, "gw3") as pings:
        pings.wait_for_answers()
        said = run(agent, "drain")
        pings.wait_for_answers()
        print(said, f"the gap was {pings.longest_gap():.2f} s")
    assert "safe to reboot" in said and {tenant.hosting_agent()["host"] for tenant in tenants} == {"gw2", "gw3"}
    soon(lambda: not agent.namespaces(), "gw1 is empty")
    for tunnel in tunnels:
        established(tunnel)
    assert "safe to reboot" in run(agent, "drain")

    agent.stop()
    api("DELETE", f"agents/{tenants[1].hosting_agent()['id']}/vpn-routers/{tenants[1].router.id}")
    agent.start().wait_ready()
    throughout(lambda: tenants[1].hosting_agent().get("host") != "gw1", 5, "gw1 takes no router")
    assert not agent.record()["alive"]
    refused = other.ask("move", tenants[1].router.id, "--to", "gw1")
    assert refused.returncode == 1 and "dead or drained" in refused.stderr

    run(agent, "undrain")
    agent.wait_alive()
    run(other, "move", tenants[1].router.id, "--to", "gw1")
    assert is_on(tenants[1], "gw1")
    established(tunnels[1])


def test_rebalancing_gives_each_chassis_a_share(cloud, new_tenant):
    tunnels = [established(Tunnel(new_tenant())) for _ in range(3)]
    run(cloud[2], "rebalance")
    counts = [len(api("GET", f"agents/{each.record()['id']}/vpn-routers")["routers"]) for each in cloud]
    assert max(counts) - min(counts) <= 1 and min(counts) > 0
    for tunnel in tunnels:
        assert port_hosts(tunnel.tenant) == {tunnel.tenant.hosting_agent()["host"]}
        established(tunnel)
    assert "Routers moved: 0." in run(cloud[0], "rebalance")


def test_status_names_a_stranded_router_and_its_cure_works(cloud, tenant):
    agent, other, _ = cloud
    tunnel = established(Tunnel(tenant))
    api("DELETE", f"agents/{agent.record()['id']}/vpn-routers/{tenant.router.id}")
    other.process.send_signal(1)
    cure = f"move {tenant.router.id} --to gw2"
    soon(lambda: cure in (shown_router(other, tenant).get("problem") or ""), "status names the cure")
    run(other, *cure.split())
    assert is_on(tenant, "gw2")
    established(tunnel)


def test_a_response_only_connection_is_negotiated_once_after_a_move(cloud, tenant):
    vm = tenant.add_vm()
    tunnel = answering(tenant, vm)
    run(cloud[0], "move", tenant.router.id[:8], "--to", "gw2")
    soon(lambda: cloud[1].shown(tunnel).get("status") == "ACTIVE" and tunnel.carries(vm), "gw2 has negotiated")
    tenant.site.forget(tunnel.name)
    tunnel.configure_site()
    soon(lambda: not tunnel.children(), "the site has hung up")
    throughout(lambda: not tunnel.children(), 6, "gw2 waits for its peer")


def test_a_chassis_with_nowhere_to_go_is_not_safe_to_reboot(reconfigure, agent, tunnel):
    reconfigure(NO_KEYSTONE)
    done = agent.wait_ready().ask("drain")
    assert done.returncode == 1 and "not safe to reboot" in done.stderr
    assert is_on(tunnel.tenant, "gw1") and not agent.status()["drained"]
