"""Tunnels outlive the agent, and return after the chassis has lost them."""

import signal
import uuid

import pytest

from lab import Tunnel, established, lossless, sh, soon, spis, throughout


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
@pytest.mark.takes(25)
def test_an_agent_restart_keeps_the_sa(tunnel, agent, vm, how):
    """LP 1571455 (neutron-vpnaas 814e3f0c7) and LP 1393589 (ae0285229): restarts and unrelated edits interrupted
    traffic.
    """
    before = spis(tunnel)
    agent.stop(how)
    assert tunnel.carries(vm)
    agent.start()
    throughout(lambda: spis(tunnel) == before and tunnel.carries(vm), 20, "the same SA carries traffic")


def test_tunnels_return_after_a_power_cut(tunnel, agent, vm):
    """LP 1506794 (neutron-vpnaas a71f30b23): a stale pid file kept the daemon from starting."""
    before = spis(tunnel)
    agent.power_cycle()
    agent.start()
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new SA carries traffic")


@pytest.mark.takes(25)
@pytest.mark.ovn
def test_tunnels_can_be_restored_from_disk_while_neutron_is_down(reconfigure, tunnel, agent, vm, outage):
    reconfigure("[vpnagent]\nrestore_from_disk = true")
    soon(lambda: agent.ask("health").returncode == 0, "the agent has synchronised")
    before = spis(tunnel)
    outage.begin("rpc")
    agent.power_cycle()
    agent.start()
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new SA carries traffic")


@pytest.mark.ovn
def test_stray_files_of_a_crash_are_cleared(agent, tenant, vm):
    """A crash can leave a namespace's file without its mount, and a pid file that names a stranger.

    LP 1506794 (neutron-vpnaas a71f30b23): a stale pid file kept the daemon from starting. LP 2037102 (neutron
    566fea3fed): a namespace's file without its mount blocked new namespaces.
    """
    agent.stop()
    stray, run = f"qvpn-{uuid.uuid4()}", agent.state / "ipsec" / tenant.router.id / "var" / "run"
    sh("gw1", f"touch /run/netns/{tenant.namespace} /run/netns/{stray}")
    (run / "pluto").mkdir(parents=True, exist_ok=True)
    for pid_file in ("charon.pid", "starter.charon.pid", "pluto/pluto.pid"):
        (run / pid_file).write_text(f"{tenant.site.process.pid}\n")
    for socket in ("charon.vici", "charon.ctl", "pluto/pluto.ctl"):
        (run / socket).touch()
    tunnel = Tunnel(tenant)
    agent.start()
    established(tunnel, vm)
    soon(lambda: stray not in agent.namespaces(), "the file of no router goes")


def test_a_second_instance_is_kept_out(tunnel, agent, vm):
    with lossless(tunnel, vm):
        second = agent.ask()
    assert second.returncode == 1
    assert "lock" in (second.stdout + second.stderr).lower()
    assert agent.shown(tunnel)["status"] == "ACTIVE"
