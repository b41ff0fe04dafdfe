"""Deleting or disabling ends the SAs, whatever has become of the state folder."""

import contextlib
import json
import shutil

import pytest
import vici

from lab import Tunnel, established, lossless, sh, soon, spis, throughout


@contextlib.contextmanager
def read_only(agent, _):
    sh("gw1", f"mount --bind {agent.state} {agent.state}; mount -o remount,bind,ro {agent.state}")
    try:
        yield
    finally:
        sh("gw1", f"umount -l {agent.state}")


@contextlib.contextmanager
def of_a_newer_format(agent, tenant):
    (path,) = (agent.state / "ipsec" / tenant.router.id).glob("*.json")
    record = path.read_text()
    path.write_text(json.dumps({"version": 99}))
    try:
        yield
    finally:
        with contextlib.suppress(FileNotFoundError):
            path.write_text(record)


@pytest.mark.parametrize("fault", [read_only, of_a_newer_format])
@pytest.mark.takes(15)
def test_a_disabled_connection_ends_and_the_others_stay_active(reconfigure, agent, tenant, vm, fault):
    reconfigure("[vpnagent]\nrestore_from_disk = true")
    kept, disabled = (established(Tunnel(tenant), vm) for _ in range(2))
    before = spis(kept)
    with fault(agent, tenant):
        disabled.edit(admin_state_up=False)
        soon(lambda: not disabled.children() and disabled.status() == "DOWN", "the disabled connection ends")
        with contextlib.suppress(vici.exception.CommandException):
            disabled.initiate_from_site()
        throughout(lambda: kept.status() == "ACTIVE" and not disabled.carries(vm), 8, "each status is true")
        assert spis(kept) == before
    disabled.edit(admin_state_up=True)
    soon(lambda: disabled.carries(vm), "it comes back once the folder is mended", extra=30)
    with fault(agent, tenant):
        for tunnel in (kept, disabled):
            tunnel.delete(site_too=False)
        soon(lambda: not kept.children() and not disabled.children(), "the site loses the deleted SAs")


@pytest.mark.takes(10)
def test_a_deleted_connection_ends_although_the_disk_is_full(reconfigure, agent, tenant, vm):
    agent.wipe()
    sh("gw1", f"mkdir -p {agent.state}; mount -t tmpfs -o size=4m state {agent.state}")
    try:
        reconfigure("[vpnagent]\nrestore_from_disk = true")
        kept, deleted = (established(Tunnel(tenant), vm) for _ in range(2))
        assert "No space" in sh("gw1", f"cat /dev/zero >{agent.state}/filler", check=False).stderr
        with lossless(kept, vm):
            deleted.delete(site_too=False)
            soon(lambda: not deleted.children(), "the site loses the SA")
        assert agent.shown(kept)["status"] == "ACTIVE"
    finally:
        agent.power_cycle()
        sh("gw1", f"umount -l {agent.state}")


@pytest.mark.takes(25)
def test_the_control_socket_and_the_lock_return_after_the_folder_is_deleted(agent, tunnel):
    shutil.rmtree(agent.state)
    tunnel.edit(admin_state_up=False)
    soon(lambda: not tunnel.children(), "the disabled connection ends")
    soon(lambda: agent.ask("health", "--liveness").returncode == 0, "the agent answers", extra=15)
    assert "another instance is running" in agent.ask("release").stderr
