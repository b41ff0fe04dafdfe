"""The agent needs few privileges, and keeps keys from other users."""

import base64
import stat
from pathlib import Path

import pytest

from lab import (
    Agent,
    Tunnel,
    established,
    kill,
    lossless,
    sh,
    soon,
    spis,
)
from lab.agent import CAPABILITIES, UID, unprivileged


def test_it_works_without_root(binary, reconfigure, agent, tenant, vm):
    agent.wipe()
    reconfigure(command=unprivileged(binary))
    tunnel = established(Tunnel(tenant), vm)
    daemons = agent.daemon_pids(tenant.namespace)
    for pid in {agent.process.pid, *daemons}:
        assert f"Uid:\t{UID}\t{UID}" in Path(f"/proc/{pid}/status").read_text()

    with lossless(tunnel, vm):
        agent.stop()
        agent.start().wait_ready()
    before = spis(tunnel)
    kill(daemons)
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "it replaces a dead daemon")
    tunnel.delete()
    soon(lambda: not agent.namespaces() and not agent.ports(), "it cleans up")


def test_a_missing_capability_is_named(binary, agent):
    agent.stop()
    for missing in CAPABILITIES:
        done = Agent(command=unprivileged(binary, set(CAPABILITIES) - {missing})).ask()
        assert done.returncode == 1
        assert missing in (done.stdout + done.stderr).lower()


def test_a_read_only_proc_sys_does_not_stop_forwarding(reconfigure, tenant, vm):
    """LP 2160208 (kolla-ansible 37a995615): forwarding stayed off where sysctl was masked."""
    sh("gw1", "mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys")
    try:
        reconfigure()
        established(Tunnel(tenant), vm)
    finally:
        sh("gw1", "umount --lazy /proc/sys")


@pytest.mark.ovn("it needs restore_from_disk")
def test_no_other_user_can_read_a_key_or_reach_a_socket(reconfigure, agent, tunnel):
    reconfigure("[vpnagent]\nrestore_from_disk = true")

    def files_with(text):
        return [path for path in agent.state.rglob("*") if path.is_file() and text in path.read_bytes()]

    key = tunnel.fields["psk"].encode()
    soon(lambda: files_with(key), "the router is saved")
    # The starter and Libreswan have the key in Base64, in ipsec.secrets.
    key_files = files_with(key) + files_with(base64.b64encode(key))
    assert {stat.S_IMODE(path.stat().st_mode) for path in key_files} == {0o600}
    sockets = [path for path in agent.state.rglob("*") if path.is_socket()]
    assert sockets
    for path in sockets:
        probe = f"setpriv --reuid 65534 --regid 65534 --clear-groups test -w {path}"
        assert sh("gw1", probe, check=False).returncode == 1, path


def test_no_key_is_shown_or_logged(reconfigure, agent, tunnel):
    reconfigure("[DEFAULT]\ndebug = true")
    soon(lambda: agent.shown(tunnel).get("status") == "ACTIVE", "status shows the connection")
    for text in (agent.ask("status").stdout, agent.ask("status", "--json").stdout, agent.log.read_text()):
        assert tunnel.fields["psk"] not in text and "neutron:lab@" not in text
