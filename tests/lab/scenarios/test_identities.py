"""Identities and keys reach the peer as they were typed, and are never taken for settings."""

import os

import pytest

from lab import Tunnel, established, kill, sh, soon, spis, throughout


def test_an_email_identity(tenant, vm):
    established(Tunnel(tenant, peer_id="ops@example.org"), vm)


def test_an_identity_from_an_older_server_arrives_as_typed(tenant, vm):
    """LP 2143775: an identity's text became configuration."""
    tunnel = Tunnel(tenant, site_id="@R&D")
    tunnel.store_unchecked(peer_id="R&D")
    established(tunnel, vm)


@pytest.mark.takes(35)
def test_an_identity_cannot_add_settings(tenant, agent):
    """LP 2143775: a line break in an identity became configuration."""
    marker = f"/run/marker-{os.getpid()}"
    tunnel = Tunnel(tenant, site_id="@x")
    tunnel.store_unchecked(
        peer_id=f"x\n    leftfirewall=no\n    leftupdown=touch {marker}\n    leftid={tenant.address}"
    )
    agent.power_cycle()
    agent.start()
    throughout(lambda: sh("gw1", f"test -e {marker}", check=False).returncode, 30, "no command of the tenant's runs")
    assert tunnel.status() in ("DOWN", "ERROR")


def test_keys_that_look_encoded_are_taken_as_typed(tenant, vm):
    """The fix for LP 1652909 (neutron-vpnaas 2ec34202f) writes keys in Base64, as some were not ASCII."""
    for tunnel in [Tunnel(tenant, psk=psk) for psk in ("0x00112233", "0sYWJjZA==")]:
        established(tunnel, vm)


@pytest.mark.parametrize("driver", ["vici", "starter"])
def test_the_key_in_use_still_wins_after_the_daemon_is_replaced(driver, agent, tenant, vm):
    twins = [Tunnel(tenant, peer="198.18.0.1", admin_state_up=False) for _ in range(2)]
    newcomer, working = sorted(twins, key=lambda tunnel: tunnel.connection.id)
    tenant.site.forget(newcomer.name)
    working.edit(admin_state_up=True)
    established(working, vm)
    newcomer.edit(admin_state_up=True)
    soon(lambda: newcomer.status() == "ERROR", "the second key for the same identities is refused")
    before = spis(working)
    kill(agent.daemon_pids(tenant.namespace))
    soon(lambda: spis(working) - before and working.carries(vm), "the working connection comes back")
    assert (working.status(), newcomer.status()) == ("ACTIVE", "ERROR")
