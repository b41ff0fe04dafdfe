"""A tunnel that is up and falls short says so."""

import pytest

from lab import Pinger, Tunnel, counted, established, sh, soon, spis, throughout
from lab.agent import METRICS
from lab.tunnel import with_peer_subnets

HALVES = ["0.0.0.0/1", "128.0.0.0/1"]


@pytest.mark.driver("vici", "starter")
@pytest.mark.parametrize("version", ["v2", "v1"])
def test_a_peer_that_takes_only_part_of_a_subnet_is_shown(agent, tenant, vm, version):
    """libreswan issue 1210: the two ends' prefixes differ, and the connection shows as up as if they agreed."""
    tunnel = Tunnel(tenant, ike={"ike_version": version}, create=False)
    half = tunnel.remote_cidrs[0].replace("/24", "/25")
    log = agent.follow_log()
    established(with_peer_subnets(tunnel, tunnel.remote_cidrs, [half]).create(), vm)
    assert agent.warnings(tunnel)["narrowed"].endswith(f"takes only 10.1.0.0/24 to {half}")
    assert half in agent.ask("status", tunnel.connection.id).stdout and log().count(half) == 1


@pytest.mark.driver("vici", "starter")
def test_a_rekey_without_pfs_is_outside_the_policy(agent, tenant, vm):
    tunnel = established(Tunnel(tenant, esp_proposal="aes128-sha256"), vm)
    assert agent.warnings(tunnel) == {}
    before = spis(tunnel)
    tunnel.rekey_from_site()
    soon(lambda: spis(tunnel) - before and "outside-policy" in agent.warnings(tunnel), "the rekey is judged")
    assert agent.shown(tunnel)["tunnel"]["follows_policy"] is False


def test_a_peer_subnet_that_overlaps_a_local_one_is_shown(agent, tenant):
    tunnel = with_peer_subnets(Tunnel(tenant, admin_state_up=False, create=False), ["10.0.0.0/8"]).create()
    soon(lambda: "10.0.0.0/8 overlaps the local subnet 10.1.0.0/24" in str(agent.warnings(tunnel)), "it is shown")


@pytest.mark.ovn
def test_a_default_route_is_warned_of(reconfigure, agent, tenant):
    reconfigure(METRICS)
    log = agent.follow_log()
    tunnel = with_peer_subnets(Tunnel(tenant, initiator="response-only", create=False), ["0.0.0.0/0"]).create()
    soon(lambda: "in the clear" in agent.warnings(tunnel).get("in-the-clear", ""), "the JSON has the warning")
    assert "in the clear" in agent.ask("status").stdout
    assert [line for line in log().splitlines() if "WARNING" in line and "in the clear" in line]
    metrics = sh("gw1", "curl -sf --noproxy '*' http://127.0.0.1:9797/metrics").stdout
    assert f'connection="{tunnel.connection.id}",kind="in-the-clear"}} 1' in metrics


@pytest.mark.kernel
@pytest.mark.parametrize("version", ["v2", "v1"])
@pytest.mark.parametrize("on_site", [["0.0.0.0/0"], HALVES], ids=["whole", "halves"])
def test_the_two_halves_of_the_default_route_leak_nothing(driver, agent, tenant, vm, version, on_site):
    tunnel = with_peer_subnets(Tunnel(tenant, ike={"ike_version": version}, create=False), HALVES, on_site)
    tunnel.split_site()
    # One host in each half.
    tunnel.remote_hosts.append("203.0.113.1")
    sh("site", "ip addr replace 203.0.113.1 dev lo")
    established(tunnel.create())
    soon(lambda: tunnel.carries(vm, 0) and tunnel.carries(vm, 1), "both halves are reached")
    if driver != "libreswan":
        # A peer that insists on the whole would refuse anything else.
        assert sorted(each.decode() for child in tunnel.children() for each in child["local-ts"]) == on_site
    with counted("ip protocol icmp meta ipsec missing") as leaked, Pinger(tunnel, vm):
        throughout(lambda: tunnel.carries(vm, 0) and tunnel.carries(vm, 1), 5, "every ping returns")
        assert leaked() == 0
    assert agent.warnings(tunnel) == {}
