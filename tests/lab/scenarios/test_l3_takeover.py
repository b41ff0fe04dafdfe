"""Swapping the L3 agent's vpnaas extension out, and back in."""

import pytest

from lab import Tunnel, established, lossless, soon, spis, throughout
from lab.legacy import EXTENSION, wait_for_l3_agent

pytestmark = [pytest.mark.legacy, pytest.mark.driver("vici", "starter")]


def has_extensions_rule(tenant):
    return "--pol ipsec" in tenant.inside("iptables-nft-save").stdout


def wait_for_extension(tunnel, vm):
    wait_for_l3_agent(tunnel.children, "the extension has negotiated")
    wait_for_l3_agent(lambda: tunnel.carries(vm), "the extension's tunnel is up")


@pytest.mark.quick
def test_it_does_not_start_while_the_files_load_the_extension(reconfigure, agent):
    agent.stop()
    agent.config, log = "[AGENT]\nextensions = fip_qos, vpnaas", agent.follow_log()
    assert agent.start().process.wait(30) == 1
    assert "[agent] extensions" in log() and "two owners" in log()
    reconfigure()


@pytest.mark.parametrize("esp", ["any", pytest.param("kernel", marks=pytest.mark.kernel)])
@pytest.mark.takes(40)
def test_takes_over_from_the_extension(agent, tenant, vm, l3_agent, esp):
    agent.stop()
    tunnel = Tunnel(tenant)
    l3_agent.restart(EXTENSION, iptables="nft")
    wait_for_extension(tunnel, vm)
    assert has_extensions_rule(tenant)
    before, pids = spis(tunnel), agent.daemon_pids(tenant.namespace)

    with lossless(tunnel, vm):
        agent.start()
        soon(lambda: "two owners" in agent.status().get("problem", ""), "it waits while the extension is loaded")
        throughout(lambda: not agent.namespaces() and not agent.status()["routers"], 3, "it touches nothing")
        l3_agent.stop()
        agent.wait_ready(extra=60)
        l3_agent.start()
        soon(lambda: not has_extensions_rule(tenant), "the extension's rule goes")
        established(tunnel, vm)
        second = established(Tunnel(tenant), vm)
        second.delete(site_too=False)
        soon(lambda: not second.children(), "the adopted daemon takes changes")
    assert spis(tunnel) == before and agent.daemon_pids(tenant.namespace) <= pids


@pytest.mark.takes(30)
def test_hands_back_to_the_extension(agent, tunnel, tenant, vm, l3_agent):
    agent.stop()
    assert "released: 1" in agent.ask("release").stdout
    assert not agent.daemon_pids(tenant.namespace) and not agent.namespaces()
    l3_agent.restart(EXTENSION)
    wait_for_extension(tunnel, vm)
    l3_agent.stop()
    agent.start().wait_ready(extra=60)
    l3_agent.start()
