"""`status` shows each connection, and why one is down."""

import json
from pathlib import Path

import jsonschema
import pytest

from lab import (
    PROJECT,
    Resource,
    Tunnel,
    established,
    soon,
    sql,
)

SCHEMA = Path(__file__).parents[3] / "schemas" / "status.json"


def test_status_shows_a_working_and_a_failing_connection(agent, tenant, vm):
    """os_neutron 26b768e: seeing a tunnel's state took custom templates. strongSwan's notes on Fortinet: traffic
    flowed one way, as only one end had moved to NAT-T. This checks the NAT-T flag and both counters, and does not
    reproduce that fault.
    """
    log = agent.follow_log()
    good, bad = established(Tunnel(tenant, name="head office"), vm), Tunnel(tenant, site_psk="another key")
    soon(lambda: agent.reason(bad) == "authentication-failed", "the wrong key is named")
    soon(lambda: agent.shown(good)["tunnel"]["bytes_in"] > 0, "the ping is counted", extra=60)

    status = agent.status()
    jsonschema.validate(status, json.loads(SCHEMA.read_text()))
    assert status["ready"] and status["last_sync"]
    assert {name: link["up"] for name, link in status["links"].items()} == dict.fromkeys(
        ["ovs", "southbound", "rabbitmq", "neutron"], True
    )
    up, down = agent.shown(good), agent.shown(bad)
    assert [up[key] for key in ("service", "project", "name", "peer", "status", "reason")] == [
        tenant.service.id,
        PROJECT,
        "head office",
        good.peer_address,
        "ACTIVE",
        None,
    ]
    assert (up["tunnel"]["sa_count"], up["tunnel"]["follows_policy"]) == (1, True)
    assert up["tunnel"]["nat_traversal"] is (good.children()[0].get("encap") == b"yes")
    assert up["tunnel"]["bytes_out"] > 0 and "2048" in up["tunnel"]["ike_algorithms"]
    assert (down["status"], down["tunnel"]) == ("DOWN", None) and "key" in down["advice"]

    table = agent.ask("status").stdout
    assert all(text in table for text in (good.peer_address, "ACTIVE", bad.peer_address, "authentication-failed"))
    assert "\x1b" not in table
    assert bad.peer_address in agent.ask("status", tenant.router.id).stdout
    only = agent.ask("status", good.connection.id).stdout
    assert good.peer_address in only and bad.peer_address not in only

    for tunnel, state in [(good, "ACTIVE"), (bad, "authentication-failed")]:
        words = (tenant.router.id, PROJECT, tunnel.connection.id, state)
        assert sum(all(word in line for word in words) for line in log().splitlines()) == 1


@pytest.mark.parametrize(
    "reason, settings",
    [
        ("authentication-failed", {"site_psk": "another key"}),
        ("no-ike-proposal", {"proposal": "aes128-md5-modp768"}),
        ("no-esp-proposal", {"esp_proposal": "null-md5"}),
        ("disabled", {"admin_state_up": False}),
    ],
)
def test_status_says_why_a_connection_is_down(agent, tenant, reason, settings):
    """LP 1507672 (neutron-vpnaas fd6123d73): a disabled connection caused failures."""
    tunnel = Tunnel(tenant, **settings)
    soon(lambda: agent.shown(tunnel).get("reason") == reason, reason)


def test_status_names_refused_selectors_and_a_silent_peer(agent, tenant):
    picky = Tunnel(tenant, create=False)
    picky.far_end["children"][picky.name]["remote_ts"] = ["172.31.0.0/24"]
    picky.configure_site(picky.fields["psk"])
    picky.create()
    silent = Tunnel(tenant, create=False)
    silent.fields.update(peer_address="198.18.0.250", peer_id="198.18.0.250")
    silent.create()
    soon(lambda: agent.shown(picky).get("reason") == "selectors-refused", "selectors-refused")
    soon(lambda: agent.shown(silent).get("reason") == "no-response", "no-response", extra=15)


@pytest.mark.takes(25)
def test_ikev1_failures_have_their_reasons(agent, tenant):
    def v1(**settings):
        return Tunnel(tenant, ike={"ike_version": "v1"}, **settings)

    picky = v1(create=False)
    picky.far_end["children"][picky.name]["remote_ts"] = ["172.31.0.0/24"]
    picky.configure_site()
    for reason, tunnel in {
        "selectors-refused": picky.create(),
        "authentication-failed": v1(site_psk="another key"),
        "no-ike-proposal": v1(proposal="aes128-md5-modp768"),
        "no-esp-proposal": v1(esp_proposal="null-md5"),
    }.items():
        soon(lambda: agent.reason(tunnel) == reason, reason, extra=15)
        soon(lambda: tunnel.status() == "DOWN", "Neutron shows it DOWN")


def test_a_responder_says_that_it_waits(agent, tenant, vm):
    tunnel = Tunnel(tenant, initiator="response-only")
    soon(lambda: agent.reason(tunnel) == "waiting-for-peer", "waiting-for-peer")
    tunnel.initiate_from_site()
    established(tunnel, vm)
    assert agent.reason(tunnel) is None


@pytest.mark.not_in_guest("it needs two chassis")
@pytest.mark.takes(35)
@pytest.mark.ovn
def test_a_port_that_ovn_does_not_bind_here_is_named(agent, tenant, vm):
    ((port_id,),) = sql("select gw_port_id from vpn_ext_gws where router_id = %s", tenant.router.id)
    port = Resource.existing("ports", "port", port_id)
    port.set(**{"binding:host_id": "gw2"})
    try:
        tunnel = Tunnel(tenant)
        soon(lambda: agent.reason(tunnel) == "port-not-bound", "port-not-bound", extra=30)
        soon(lambda: tunnel.status() == "DOWN", "the connection leaves PENDING_CREATE")
        said = agent.ask("diagnose", tunnel.connection.id).stdout
        assert "Likeliest cause: port-not-bound" in said and "the cloud's operator" in said
    finally:
        port.set(**{"binding:host_id": "gw1"})
    established(tunnel, vm)


@pytest.mark.parametrize("driver", ["vici", "starter"])
def test_a_failure_carries_the_daemons_own_words(driver, agent, tenant):
    tunnel = Tunnel(tenant, proposal="aes256-sha512-modp1024")
    soon(lambda: agent.reason(tunnel) == "no-ike-proposal", "the reason shows")
    assert "NO_PROPOSAL_CHOSEN" in (agent.shown(tunnel).get("detail") or "")
