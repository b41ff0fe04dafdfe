"""The subcommands that work on one connection: `logs`, `reset` and `peer-config`."""

import signal
import time
import uuid

import pytest

from lab import LAB, Tunnel, established, kill, lossless, sh, soon, spis


def test_an_unknown_id_is_an_error_that_names_it(agent):
    agent.wait_ready()
    unknown = str(uuid.uuid4())
    for command in ("status", "logs", "reset", "peer-config"):
        done = agent.ask(command, unknown)
        assert done.returncode != 0 and unknown in done.stderr, command


def test_logs_shows_the_ike_messages_of_one_connection(agent, tunnel, tenant):
    bad = Tunnel(tenant, site_psk="another key")
    soon(lambda: "AUTHENTICATION_FAILED" in agent.ask("logs", bad.connection.id).stdout, "the peer's answer is there")
    good_lines, bad_lines = (agent.ask("logs", each.connection.id).stdout for each in (tunnel, bad))
    assert "established" in good_lines and "AUTHENTICATION_FAILED" not in good_lines
    assert bad.peer_address in bad_lines and bad.fields["psk"] not in bad_lines


def test_reset_renegotiates_one_connection_alone(agent, tunnel, tenant, vm):
    second = established(Tunnel(tenant), vm)
    kept, old = spis(tunnel), spis(second)
    with lossless(tunnel, vm):
        assert agent.ask("reset", second.connection.id).returncode == 0
        soon(lambda: (now := spis(second)) and not now & old, "the SA is replaced")
        established(second, vm)
    assert spis(tunnel) == kept


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"ike": {"ike_version": "v1"}}, id="ikev1"),
        pytest.param(
            {
                "peer_id": "ops@example.org",
                "local_id": "cloud.example.org",
                "esp": {"encryption_algorithm": "aes-256-gcm-16", "pfs": "group20"},
            },
            id="ikev2",
        ),
    ],
)
def test_peer_config_is_all_that_the_site_needs_but_the_key(agent, site, tenant, vm, settings):
    tunnel = Tunnel(tenant, remotes=2, proposal="aes128-md5-modp768", **settings)
    soon(lambda: tunnel.status() == "DOWN", "the site's own settings do not work")
    both, file = (agent.ask("peer-config", tunnel.connection.id, *flags).stdout for flags in ([], ["--swanctl"]))
    assert both.strip().endswith(file.strip()) and tenant.address in both.removesuffix(file)
    assert tunnel.fields["psk"] not in both

    # The site keeps the key, and the file replaces the connection.
    site.forget(tunnel.name)
    tunnel.name = f"neutron-{tunnel.connection.id}"
    tunnel.configure_site()
    (LAB / "site" / "swanctl.conf").write_text(file)
    sh("site", f"swanctl --load-conns --file {LAB}/site/swanctl.conf --uri unix://{site.socket}")
    established(tunnel, vm, extra=30)
    soon(lambda: tunnel.carries(vm, 1), "the second subnet is reached")
    assert agent.shown(tunnel)["tunnel"]["follows_policy"]


def test_reset_does_not_promise_a_negotiation_that_only_the_peer_can_begin(agent, tenant, vm):
    tunnel = Tunnel(tenant, initiator="response-only")
    soon(lambda: agent.reason(tunnel) == "waiting-for-peer", "the connection is loaded")
    tunnel.initiate_from_site()
    before = spis(established(tunnel, vm))
    said = agent.ask("reset", tunnel.connection.id)
    if "peer" not in (said.stdout + said.stderr).lower():
        soon(lambda: spis(tunnel) - before, f"it is as reset said: {said.stdout}")


def test_reset_leaves_a_connection_for_any_peer_to_that_peer(agent, tenant, vm):
    tunnel = Tunnel(tenant, peer_address="0.0.0.0")
    soon(lambda: agent.reason(tunnel) == "waiting-for-peer", "the connection is loaded")
    tunnel.initiate_from_site()
    established(tunnel, vm)
    assert "the peer must begin" in agent.ask("reset", tunnel.connection.id).stdout
    soon(lambda: not tunnel.children() and agent.reason(tunnel) == "waiting-for-peer", "the SA has ended")


@pytest.mark.parametrize("fault", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_a_reset_survives_a_daemon_that_dies_or_stalls(agent, tunnel, tenant, vm, fault):
    """apache/cloudstack PRs 4429 and 4635: a reset while the router restarted left the connection pending for good."""
    before, daemons = spis(tunnel), agent.daemon_pids(tenant.namespace)
    kill(daemons, fault)
    try:
        assert agent.ask("reset", tunnel.connection.id).returncode == 0
        if fault == signal.SIGSTOP:
            time.sleep(12)
    finally:
        kill(daemons, signal.SIGCONT)
    soon(lambda: spis(tunnel) - before, "the accepted reset makes a new SA")
    established(tunnel, vm)
