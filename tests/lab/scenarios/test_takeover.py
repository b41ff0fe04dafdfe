"""Swapping the Python agent out, and back in."""

import time

import pytest

from lab import Agent, Tunnel, established, lossless, soon, spis, throughout, until
from lab.agent import CAPABILITIES, unprivileged


@pytest.mark.driver("vici", "starter")
def test_takes_over_from_the_python_agent_and_hands_back(agent, new_tenant):
    tenant = new_tenant()
    vm = tenant.add_vm()
    agent.stop()
    tunnel = Tunnel(tenant)
    python = Agent(command=Agent.PYTHON).start()
    try:
        until(lambda: tunnel.carries(vm), 120, "the Python agent's tunnel is up")
        time.sleep(10)
        before = spis(tunnel)
        python.stop()

        agent.start()
        throughout(lambda: spis(tunnel) == before and tunnel.carries(vm), 20, "no SA is lost in the upgrade")
        second = established(Tunnel(tenant), vm)
        second.delete(site_too=False)
        soon(lambda: not second.children(), "the adopted daemon takes changes")
        assert spis(tunnel) == before
        agent.stop()

        assert agent.ask("release").returncode == 0
        python.start()
        time.sleep(30)
        until(lambda: tunnel.carries(vm) and tunnel.status() == "ACTIVE", 120, "the tunnel works after a rollback")
    finally:
        python.stop()
        agent.stop()
        agent.start()


@pytest.mark.slow
@pytest.mark.parametrize("is_root", [True, False], ids=["root", "neutron"])
@pytest.mark.driver("auto")
def test_the_python_agents_starter_is_adopted(is_root, templates, binary, reconfigure, agent, tenant, vm):
    agent.wipe()
    reconfigure(templates, binary if is_root else unprivileged(binary, [*CAPABILITIES, "kill", "sys_ptrace"]))
    agent.stop()
    tunnel = Tunnel(tenant)
    python = Agent(command=Agent.PYTHON, config=templates).start()
    try:
        until(lambda: tunnel.carries(vm), 180, "the Python agent's tunnel is up")
    finally:
        python.stop()
        agent.config = templates
    before, pids = spis(tunnel), agent.daemon_pids(tenant.namespace)
    with lossless(tunnel, vm):
        agent.start().wait_ready()
        second = Tunnel(tenant, site_psk="another key")
        soon(lambda: agent.reason(second) == "authentication-failed", "the adopted charon's log is read")
        throughout(lambda: agent.shown(tunnel)["status"] == "ACTIVE", 3, "the inherited tunnel counts")
    assert (spis(tunnel), agent.daemon_pids(tenant.namespace)) == (before, pids)
