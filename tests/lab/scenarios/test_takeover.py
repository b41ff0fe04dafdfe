"""Swapping the Python agent out, and back in."""

import base64
import re

import pytest

from lab import Agent, Tunnel, established, lossless, sh, soon, spis, sql, throughout, until
from lab.agent import CAPABILITIES, unprivileged

pytestmark = pytest.mark.ovn


def wait_for_python(tunnel, vm):
    """Waits for the SA that the Python agent asks for, before any ping can spring a trap and bring a second one.

    Its report is no sign. It reads the daemon once for a report and again for its note of what it has reported, and
    never reports a tunnel that came up between the two.
    """
    until(tunnel.children, 180, "the Python agent has negotiated", 0.5)
    until(lambda: tunnel.carries(vm), 180, "the Python agent's tunnel is up", 0.5)


@pytest.mark.driver("vici", "starter")
@pytest.mark.takes(60)
@pytest.mark.core
def test_takes_over_from_the_python_agent_and_hands_back(agent, new_tenant):
    tenant = new_tenant()
    vm = tenant.add_vm()
    agent.stop()
    tunnel = Tunnel(tenant)
    python = Agent(command=Agent.PYTHON).start()
    try:
        wait_for_python(tunnel, vm)
        python.stop()
        before = spis(tunnel)

        agent.start()
        throughout(lambda: spis(tunnel) == before and tunnel.carries(vm), 20, "no SA is lost in the upgrade")
        soon(lambda: tunnel.status() == "ACTIVE", "Neutron has the inherited tunnel's status")
        second = established(Tunnel(tenant), vm)
        second.delete(site_too=False)
        soon(lambda: not second.children(), "the adopted daemon takes changes")
        assert spis(tunnel) == before
        agent.stop()

        assert agent.ask("release").returncode == 0
        assert not agent.daemon_pids(tenant.namespace)
        python = Agent(command=Agent.PYTHON).start()
        wait_for_python(tunnel, vm)
    finally:
        python.stop()
        agent.stop()
        agent.start()


@pytest.mark.slow
@pytest.mark.parametrize("is_root", [True, False], ids=["root", "neutron"])
@pytest.mark.driver("auto")
@pytest.mark.takes(50)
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


def traps(agent, tenant):
    """The numbers of the traps' CHILD_SAs, as `ipsec status` shows them."""
    run = agent.state / "ipsec" / tenant.router.id / "var/run"
    stroke = f"unshare --mount sh -ec 'mount --bind {run} /var/run; /usr/lib/ipsec/stroke status'"
    return set(re.findall(r"\{(\d+)\}: +ROUTED", sh("gw1", stroke).stdout))


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["vici", "starter"])
@pytest.mark.takes(70)
def test_a_takeover_ends_an_sa_whose_key_has_changed_or_warns_that_it_may_have(driver, agent, tenant, vm):
    """The site keeps the old keys. One is replaced while the Python agent runs, and one after it has stopped."""
    agent.stop()
    edited, unedited, copied = Tunnel(tenant), Tunnel(tenant, psk="the key that stays"), Tunnel(tenant)
    secrets = agent.state / "ipsec" / tenant.router.id / "etc/ipsec.secrets"
    python = Agent(command=Agent.PYTHON).start()
    try:
        for tunnel in (edited, unedited, copied):
            wait_for_python(tunnel, vm)
        revoked, kept = spis(edited), spis(unedited)

        # Neutron refuses to edit a connection that the Python agent has left PENDING_CREATE.
        for tunnel in (edited, copied):
            sql("update ipsec_site_connections set status = 'ACTIVE' where id = %s", tunnel.connection.id)
        old_traps = traps(agent, tenant)
        edited.edit(psk="the new key")
        until(lambda: base64.b64encode(b"the new key") in secrets.read_bytes(), 120, "ipsec.secrets has the new key")
        # The starter sets its traps anew at `ipsec reload`, which follows `ipsec rereadsecrets`.
        until(lambda: len(traps(agent, tenant) - old_traps) == 3, 120, "charon has the new key", 0.5)
    finally:
        python.stop()
    assert (spis(edited), spis(unedited)) == (revoked, kept) and edited.carries(vm)
    # ipsec.secrets has this key, but for another peer.
    copied.edit(psk="the key that stays")
    log = agent.follow_log()

    with lossless(unedited, vm):
        agent.start().wait_ready()
        soon(lambda: agent.reason(copied) == "authentication-failed", "the key that the file lacks is tried", extra=15)
        warnings = [line for line in log().splitlines() if "older than ipsec.secrets" in line]
        assert any(edited.connection.id in line for line in warnings)
        assert agent.ask("reset", edited.connection.id).returncode == 0
        soon(lambda: agent.reason(edited) == "authentication-failed", "the key that the file has is tried", extra=15)
    assert spis(unedited) == kept and not edited.carries(vm) and not copied.carries(vm)
