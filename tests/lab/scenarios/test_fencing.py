"""Only one chassis sends for a router, whatever the old owner has lost. The VM is on a third chassis."""

import os
import shutil

import pytest

from lab import LAB, Tunnel, established, sh, soon, spis, sql, throughout
from lab.agent import METRICS
from lab.failures import EVERYTHING, Gauge, cut, shown_router

pytestmark = [pytest.mark.failover, pytest.mark.driver("vici")]
QUICK_DPD = {"action": "restart", "interval": 2, "timeout": 10}


@pytest.fixture
def far_vm(tenant):
    return tenant.add_vm(host="gw3")


@pytest.mark.parametrize("cables", [("mgmt",), ("mgmt", "overlay"), ("mgmt", "ext"), EVERYTHING], ids="+".join)
def test_a_cut_off_chassis_leaves_a_moved_router_alone(cables, other, agent, tenant, far_vm):
    tunnel = established(Tunnel(tenant, dpd=QUICK_DPD))
    before = spis(tunnel)
    pings = Gauge(tunnel, far_vm, "gw3")
    with cut("gw1", *cables):
        tenant.move_to(other)
        soon(lambda: spis(tunnel) - before and tunnel.carries(far_vm, host="gw3"), "gw2 carries the traffic")
        moved = spis(tunnel) - before
        cause = "cut-off" if "ext" in cables else "other-owner"
        soon(lambda: shown_router(agent, tenant)["fenced"] == cause, "gw1 fences the router", extra=15)
        throughout(lambda: moved <= spis(tunnel), 15, "the site keeps gw2's SA past gw1's DPD timeout")
        pings.__enter__().wait_for_answers()
    try:
        soon(lambda: tenant.namespace not in agent.namespaces(), "gw1 lets go", extra=75)
        assert pings.lost() == 0 and moved <= spis(tunnel)
    finally:
        pings.__exit__()
    throughout(lambda: tunnel.status() == "ACTIVE", 5, "gw1 has left no stale status")


def test_without_the_overlay_a_chassis_hears_of_the_move(other, agent, tenant, far_vm):
    tunnel = established(Tunnel(tenant, dpd=QUICK_DPD))
    with cut("gw1", "overlay"):
        tenant.move_to(other)
        soon(lambda: tenant.namespace not in agent.namespaces(), "gw1 lets go")
        soon(lambda: tunnel.carries(far_vm, host="gw3"), "gw2 carries the traffic")


def test_without_the_control_plane_tunnels_carry_on_and_negotiate(agent, site, tenant, far_vm):
    tunnel = established(Tunnel(tenant, dpd=QUICK_DPD))
    log = agent.follow_log()
    with cut("gw1", "mgmt"):
        links = lambda: agent.status()["links"]  # noqa: E731
        soon(lambda: not links()["southbound"]["up"] and not links()["rabbitmq"]["up"], "both are seen down", extra=15)
        throughout(lambda: tunnel.carries(far_vm, host="gw3"), 8, "the tunnel carries on")
        before = spis(tunnel)
        site.forget(tunnel.name)
        tunnel.configure_site()
        soon(lambda: spis(tunnel) - before and tunnel.carries(far_vm, host="gw3"), "it is negotiated anew", extra=30)
    agent.wait_ready(extra=60)
    assert "fenced" not in log()


def test_a_fence_outlasts_the_agent_and_ends_when_the_router_turns_out_to_be_ours(reconfigure, agent, tenant, far_vm):
    reconfigure(METRICS)
    tunnel = established(Tunnel(tenant, dpd=QUICK_DPD))
    tables = f"ip netns exec {tenant.namespace} nft list tables"
    with cut("gw1", *EVERYTHING):
        soon(lambda: shown_router(agent, tenant)["fenced"] == "cut-off", "gw1 fences the router", extra=15)
        metrics = sh("gw1", "curl -sf --noproxy '*' http://127.0.0.1:9797/metrics").stdout
        assert f'neutron_vpn_router_fenced{{router="{tenant.router.id}",cause="cut-off"}} 1' in metrics
        assert 'neutron_vpn_ownership_changes_total{kind="fence"} 1' in metrics
        agent.stop()
        agent.start()
        throughout(lambda: "fence" in sh("gw1", tables).stdout, 6, "the next agent keeps the fence")
    soon(lambda: tunnel.carries(far_vm, host="gw3"), "the tunnel is back", extra=45)
    assert "fence" not in sh("gw1", tables).stdout
    agent.wait_ready(extra=60)


def test_a_fence_that_cannot_be_lifted_is_shown_and_tried_again(binary, reconfigure, agent, tenant, far_vm):
    programs = LAB / "unreliable-nft"
    programs.mkdir(exist_ok=True)
    broken, nft = programs / "broken", programs / "nft"
    nft.write_text(f'#!/bin/sh\n[ ! -e {broken} ] && exec {shutil.which("nft")} "$@"\n')
    nft.chmod(0o755)
    broken.unlink(missing_ok=True)
    reconfigure(command=f"env PATH={programs}:{os.environ['PATH']} {binary}")
    tunnel = established(Tunnel(tenant, dpd=QUICK_DPD))
    log = agent.follow_log()
    with cut("gw1", *EVERYTHING):
        soon(lambda: shown_router(agent, tenant)["fenced"] == "cut-off", "gw1 fences the router", extra=15)
        broken.touch()
    try:
        soon(lambda: "cannot lift the router's fence" in log(), "the agent tells of the failure", extra=60)
        assert shown_router(agent, tenant)["fenced"] == "cut-off"
    finally:
        broken.unlink()
    soon(lambda: tunnel.carries(far_vm, host="gw3"), "the tunnel is back", extra=45)
    assert not shown_router(agent, tenant).get("fenced")


def test_the_new_owner_corrects_a_late_report(other, tunnel, tenant, vm):
    tenant.move_to(other)
    soon(lambda: other.shown(tunnel).get("status") == "ACTIVE", "gw2 has the tunnel")
    established(tunnel, vm)
    sql("update ipsec_site_connections set status = 'DOWN' where id = %s", tunnel.connection.id)
    soon(lambda: tunnel.status() == "ACTIVE", "gw2 reports again", extra=20)
