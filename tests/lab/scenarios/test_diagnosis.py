"""`diagnose` names the cause of each broken set-up, and who can mend it.

More set-ups are in test_billing.py (damaged and replayed packets), test_history.py (flapping) and test_status.py (a
port that is bound elsewhere).
"""

import contextlib
import json

import pytest
import vici

from lab import Pinger, Tunnel, blocked, established, sh, soon
from lab.tunnel import with_peer_subnets

V1 = {"ike_version": "v1"}
EITHER = "tenant-or-peer"


def likeliest(agent, tunnel):
    return json.loads(agent.ask("diagnose", tunnel.connection.id, "--json").stdout or "{}").get("likeliest") or {}


def says(agent, tunnel, cause, who, words="", first=lambda: None):
    found = {}

    def is_right():
        first()
        found.update({"cause": None} | likeliest(agent, tunnel))
        return found["cause"] == cause and words in f"{found['finding']} {found['remedy']}"

    try:
        soon(is_right, f"the cause is {cause}: {words}", extra=30)
    except AssertionError as error:
        shown = (agent.ask(command, tunnel.connection.id).stdout for command in ("diagnose", "logs"))
        raise AssertionError("\n".join([str(error), *shown])) from None
    assert found["who"] == who


def site_tries(tunnel):
    """The site does not begin again while an attempt of its own is open."""
    tunnel.site.hang_up(tunnel.name)
    with contextlib.suppress(vici.exception.CommandException):
        tunnel.site.ask(lambda s: list(s.initiate({"child": tunnel.name, "timeout": "1000"})))


def with_site(tunnel, **settings):
    tunnel.far_end.update(settings)
    tunnel.configure_site()
    return tunnel.create()


@pytest.mark.takes(30)
def test_connections_that_do_not_come_up(agent, tenant):
    off, filtered, no_nat_port = (Tunnel(tenant, create=False) for _ in range(3))
    off.fields.update(peer_address="198.18.0.250", peer_id="198.18.0.250")
    picky = Tunnel(tenant, create=False)
    with (
        blocked(f"ip daddr {filtered.peer_address} udp dport 500"),
        blocked(f"ip daddr {no_nat_port.peer_address} udp dport 4500"),
    ):
        table = [
            (off.create(), "no-response", "peer", "neither IKE nor pings"),
            (filtered.create(), "no-response", "peer", "answers pings and not IKE"),
            (with_site(no_nat_port, encap="yes"), "nat-port-blocked", "peer", "UDP 4500"),
            (Tunnel(tenant, admin_state_up=False), "disabled", "tenant"),
            (Tunnel(tenant, ike={**V1, "auth_algorithm": "aes-xcbc"}), "invalid-configuration", "tenant", "aes-xcbc"),
            (Tunnel(tenant, initiator="response-only"), "waiting-for-peer", "peer"),
            (Tunnel(tenant, site_psk="another key"), "authentication-failed", EITHER, "AUTHENTICATION_FAILED"),
            (Tunnel(tenant, proposal="aes128-md5-modp768"), "no-ike-proposal", EITHER),
            (Tunnel(tenant, esp_proposal="null-md5"), "no-esp-proposal", EITHER),
            (with_peer_subnets(picky, picky.remote_cidrs, ["172.31.0.0/24"]).create(), "selectors-refused", EITHER),
        ]
        for row in reversed(table):
            says(agent, *row)
    assert agent.shown(off)["next_attempt"] and "Next attempt: in " in agent.ask("status", off.connection.id).stdout


@pytest.mark.takes(25)
@pytest.mark.parametrize(
    ("driver", "ike"),
    [
        pytest.param("vici", {}, id="vici-ikev2"),
        pytest.param("starter", V1, id="starter-ikev1"),
        pytest.param("vici", V1, id="vici-ikev1", marks=pytest.mark.slow),
        pytest.param("starter", {}, id="starter-ikev2", marks=pytest.mark.slow),
    ],
)
def test_a_peer_that_initiates_is_quoted(driver, ike, agent, tenant):
    def responder(**settings):
        return Tunnel(tenant, ike=ike, initiator="response-only", **settings)

    impostor, greedy, old = responder(site_id="192.168.50.1"), responder(create=False), responder(create=False)
    table = [
        (impostor, "wrong-identity", f"the peer identified as 192.168.50.1; peer_id is {impostor.peer_address}"),
        (
            with_peer_subnets(greedy, greedy.remote_cidrs, ["10.9.0.0/24"]).create(),
            "selectors-refused",
            "the peer asked for 10.9.0.0/24",
        ),
        (responder(proposal="aes128-md5-modp768"), "no-ike-proposal", "the peer offered IKE:AES_CBC_128/HMAC_MD5_96"),
        (responder(esp_proposal="null-md5"), "no-esp-proposal", "the peer offered ESP:NULL/HMAC_MD5_96"),
    ]
    with_site(old, version="2" if ike else "1")
    for tunnel, cause, quote in table:
        says(agent, tunnel, cause, EITHER, quote, first=lambda: site_tries(tunnel))
        assert quote in agent.shown(tunnel)["detail"] and quote in agent.ask("status", tunnel.connection.id).stdout
    says(agent, old, "no-ike-proposal", EITHER, "another IKE version", first=lambda: site_tries(old))


@pytest.mark.slow
@pytest.mark.driver("libreswan")
@pytest.mark.parametrize("ike", [{}, V1], ids=["ikev2", "ikev1"])
def test_libreswan_quotes_the_peer(ike, agent, tenant):
    impostor = Tunnel(tenant, ike=ike, initiator="response-only", site_id="192.168.50.1")
    weak = Tunnel(tenant, ike=ike, initiator="response-only", proposal="aes256-sha512-modp3072")
    says(agent, impostor, "wrong-identity", EITHER, "identified as 192.168.50.1", first=lambda: site_tries(impostor))
    says(agent, weak, "no-ike-proposal", EITHER, "MODP3072", first=lambda: site_tries(weak))


@pytest.mark.parametrize("driver", ["vici", pytest.param("libreswan", marks=pytest.mark.slow)])
@pytest.mark.driver("vici", "libreswan")
def test_a_peer_at_another_address_is_shown(driver, agent, tenant):
    tunnel = Tunnel(tenant, initiator="response-only", peer="198.18.0.77", peer_address="198.18.0.78")
    says(agent, tunnel, "wrong-address", "tenant", "set peer_address to 198.18.0.77", first=lambda: site_tries(tunnel))
    assert "Attempts from 198.18.0.77" in agent.ask("status").stdout
    assert agent.status()["routers"][0]["unmatched_peers"][0]["address"] == "198.18.0.77"


@pytest.mark.takes(25)
def test_tunnels_that_are_up(agent, tenant, vm):
    well, idle, unrouted, unanswered, small = (established(Tunnel(tenant)) for _ in range(5))
    soon(lambda: well.carries(vm) and small.carries(vm), "two of them carry traffic")
    soon(lambda: not likeliest(agent, well), "a tunnel that works has no cause")
    table = agent.ask("diagnose", well.connection.id).stdout
    assert all(words in table for words in ("answers ARP", "last packet in: ", "1500 bytes reach", "cause: none"))
    shown = agent.shown(well)
    assert (shown["peer_address"], shown["peer_subnets"], shown["local_subnets"]) == (
        well.peer_address,
        well.remote_cidrs,
        ["10.1.0.0/24"],
    )
    assert shown["next_rekey"] > shown["since"] and "Next rekey: in 5" in agent.ask("status", well.connection.id).stdout
    says(agent, idle, "idle", EITHER)

    unrouted.remote_hosts[0] += "00"
    with Pinger(unrouted, vm):
        says(agent, unrouted, "one-way", "peer", "last packet in: never")
    to_nobody = f"ping -c1 -W0.2 -I {unanswered.remote_hosts[0]} 10.1.0.250"
    says(agent, unanswered, "unanswered", "tenant", first=lambda: sh("site", to_nobody, check=False))
    with blocked(f"ip daddr {small.peer_address} ip length gt 1400"):
        says(agent, small, "mtu", "tenant", "Set the connection's mtu to 1400")


@pytest.mark.takes(15)
def test_subnets_that_do_not_fit(agent, tenant):
    partial, narrow, overlapping = (Tunnel(tenant, create=False, remotes=count) for count in (2, 1, 1))
    with_peer_subnets(partial, partial.remote_cidrs, partial.remote_cidrs[:1]).create()
    with_peer_subnets(narrow, narrow.remote_cidrs, [narrow.remote_cidrs[0].replace("/24", "/25")]).create()
    with_peer_subnets(overlapping, [*overlapping.remote_cidrs, "10.1.0.128/25"], overlapping.remote_cidrs).create()
    says(agent, partial, "missing-pair", EITHER, partial.remote_cidrs[1])
    says(agent, narrow, "narrowed", EITHER, "/25")
    says(agent, overlapping, "overlap", "tenant", "10.1.0.128/25")


def test_a_gateway_that_does_not_answer(agent, tenant, vm):
    tunnel = established(Tunnel(tenant, peer="203.0.113.9"), vm)
    assert "the gateway 198.18.0.1 answers ARP" in agent.ask("diagnose", tunnel.connection.id).stdout
    sh("site", "nft 'add table arp mute; add chain arp mute in { type filter hook input priority 0; policy drop; }'")
    try:
        says(agent, tunnel, "gateway-silent", "operator", "198.18.0.1 does not answer ARP")
    finally:
        sh("site", "nft delete table arp mute; ip addr del 203.0.113.9/16 dev ext")
