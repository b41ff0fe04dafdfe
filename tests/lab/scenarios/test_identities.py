"""Identities and keys reach the peer as they were typed, and are never taken for settings."""

import os

import pytest

from lab import Tunnel, established, kill, sh, soon, spis, sql, throughout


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


def stored_as(agent, tenant, peer_id, site_id, **settings):
    """Servers before Neutron 29 take any of these texts through the API."""
    agent.stop()
    tunnel = Tunnel(tenant, site_id=site_id, peer_id="placeholder", **settings)
    sql("update ipsec_site_connections set peer_id = %s where id = %s", peer_id, tunnel.connection.id)
    agent.start().wait_ready()
    return tunnel


@pytest.mark.parametrize(
    "peer_id, site_id, version",
    [
        pytest.param("#6272616e6368", "@#6272616e6368", "v2", id="key-id"),
        pytest.param("ops@example.org", "@ops@example.org", "v2", id="e-mail-as-name"),
        pytest.param("ops@example.org", "@ops@example.org", "v1", id="e-mail-as-name-ikev1"),
        pytest.param("R&D", "@R&amp;D", "v2", id="escaped"),
    ],
)
def test_an_identity_keeps_the_type_that_it_had_under_the_python_agent(agent, tenant, vm, peer_id, site_id, version):
    """opnsense/core PR 5186 (an upgrade changed an identity's type, and a Sophos refused it); Openswan issue 58.

    The site's identity is the very text that the Python agent gives the daemon.
    """
    tunnel = established(stored_as(agent, tenant, peer_id, site_id, ike={"ike_version": version}), vm)
    before, log = spis(tunnel), agent.follow_log()
    agent.stop()
    kill(agent.daemon_pids(tenant.namespace))
    agent.start()
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new daemon connects")
    assert "authentication-failed" not in log()


def test_our_address_goes_as_a_name_to_a_peer_that_the_python_agent_taught_so(tenant, vm):
    tunnel = Tunnel(tenant, peer_id="branch.example.org", local_id=tenant.address, create=False)
    tunnel.far_end["remote"]["id"] = f"@{tenant.address}"
    tunnel.configure_site()
    established(tunnel.create(), vm)


@pytest.mark.driver("vici")
@pytest.mark.parametrize("site_id", ["ops@example.org", "@ops@example.org"])
def test_a_responder_takes_either_type_at_the_first_attempt(agent, tenant, vm, site_id):
    tunnel = Tunnel(tenant, peer_id="ops@example.org", site_id=site_id, initiator="response-only")
    soon(lambda: agent.reason(tunnel) == "waiting-for-peer", "the connection is loaded")
    tunnel.initiate_from_site()
    established(tunnel, vm)
