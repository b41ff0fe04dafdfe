"""Swapping the Python agent out, and back in."""

import time

from lab import Agent, Tunnel, established, soon, spis, throughout, until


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
