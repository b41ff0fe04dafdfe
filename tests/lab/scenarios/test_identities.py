"""Identities and keys reach the peer as they were typed, and are never taken for settings."""

import os

from lab import Tunnel, established, sh, throughout


def test_an_email_identity(tenant, vm):
    established(Tunnel(tenant, peer_id="ops@example.org"), vm)


def test_an_identity_from_an_older_server_arrives_as_typed(tenant, vm):
    tunnel = Tunnel(tenant, site_id="@R&D")
    tunnel.smuggle(peer_id="R&D")
    established(tunnel, vm)


def test_an_identity_cannot_add_settings(tenant, agent):
    marker = f"/run/marker-{os.getpid()}"
    tunnel = Tunnel(tenant, site_id="@x")
    tunnel.smuggle(peer_id=f"x\n    leftfirewall=no\n    leftupdown=touch {marker}\n    leftid={tenant.address}")
    agent.power_cycle()
    agent.start()
    throughout(lambda: sh("gw1", f"test -e {marker}", check=False).returncode, 30, "no command of the tenant's runs")
    assert tunnel.status() in ("DOWN", "ERROR")


def test_keys_that_look_encoded_are_taken_as_typed(tenant, vm):
    for tunnel in [Tunnel(tenant, psk=psk) for psk in ("0x00112233", "0sYWJjZA==")]:
        established(tunnel, vm)
