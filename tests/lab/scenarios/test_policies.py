"""Every field of the IKE and IPsec policies counts."""

import pytest

from lab import Tunnel, api, established, lossless, soon, spis, throughout


@pytest.mark.driver("vici", "starter")
def test_a_peer_that_prefers_extended_sequence_numbers_gets_an_sa(tenant, vm):
    """charon's own ESP lacks them, and would agree to them if they were offered."""
    established(Tunnel(tenant, esp_proposal="aes128-sha256-modp2048-esn-noesn"), vm)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"ike": {"ike_version": "v1"}}, id="ikev1"),
        pytest.param(
            {
                "ike": {"encryption_algorithm": "aes-256-gcm-16", "auth_algorithm": "sha384", "pfs": "group20"},
                "esp": {"encryption_algorithm": "aes-256-gcm-16", "pfs": "group20"},
                "proposal": "aes256gcm16-prfsha384-ecp384",
                "esp_proposal": "aes256gcm16-ecp384",
            },
            id="gcm",
        ),
        pytest.param({"peer_id": "branch.example.org", "local_id": "cloud.example.org"}, id="fqdn-ids"),
        pytest.param({"psk": 'a "quoted" #key, $with\\ {ünïcode}'}, id="awkward-key"),
    ],
)
def test_common_settings(tenant, vm, settings):
    """LP 1652909 (neutron-vpnaas 2ec34202f), for awkward-key: a key that was not ASCII could not be written."""
    established(Tunnel(tenant, **settings), vm)


@pytest.mark.parametrize("initiator", ["bi-directional", "response-only"])
def test_aggressive_mode(tenant, vm, initiator):
    """The site takes no main mode."""
    tunnel = Tunnel(tenant, ike={"ike_version": "v1", "phase1_negotiation_mode": "aggressive"}, initiator=initiator)
    if initiator == "response-only":
        soon(lambda: tunnel.status() == "DOWN", "the connection waits")
        tunnel.initiate_from_site()
    established(tunnel, vm)


def test_transport_mode_between_subnets_falls_back_to_tunnel_mode(agent, tenant, vm):
    tunnel = established(Tunnel(tenant, esp={"encapsulation_mode": "transport"}), vm)
    assert tunnel.children()[0]["mode"] == b"TUNNEL"
    assert agent.shown(tunnel)["tunnel"]["follows_policy"] is False


@pytest.mark.ovn("the L3 profile's server refuses ah-esp")
def test_ah_with_esp_is_an_error_for_that_connection_alone(agent, tunnel, tenant, vm):
    with lossless(tunnel, vm):
        both = Tunnel(tenant, esp={"transform_protocol": "ah-esp"})
        soon(lambda: both.status() == "ERROR", "the connection is ERROR")
    assert agent.reason(both) == "invalid-configuration"
    assert "ah-esp" in agent.shown(both)["detail"].lower()
    assert (tunnel.status(), tenant.service.status(), both.children()) == ("ACTIVE", "ACTIVE", [])


@pytest.mark.driver("vici", "starter")
def test_a_peer_outside_the_policy_is_accepted_unless_proposals_are_strict(reconfigure, agent, tenant, vm):
    """Libreswan always offers the policy alone."""
    settings = {"proposal": "aes256-sha512-modp2048", "esp_proposal": "aes256-sha512"}
    lenient = established(Tunnel(tenant, **settings), vm)
    assert agent.shown(lenient)["tunnel"]["follows_policy"] is False
    reconfigure("[vpnagent]\nstrict_proposals = true")
    strict = Tunnel(tenant, **settings)
    soon(lambda: agent.reason(strict) == "no-ike-proposal", "the policy alone is offered")


@pytest.mark.takes(80)
def test_sas_are_replaced_within_their_lifetime_and_the_status_stays(agent, tenant, vm):
    """The site would keep them for an hour or more."""
    minute = {"lifetime": {"units": "seconds", "value": 60}}
    tunnels = [
        Tunnel(tenant, esp=minute),
        Tunnel(tenant, ike=minute),
        Tunnel(tenant, ike={"ike_version": "v1", **minute}, esp=minute),
    ]

    def ike_spis(tunnel):
        return {child["ike"]["initiator-spi"] for child in tunnel.children()}

    for tunnel in tunnels:
        established(tunnel, vm)
    watched = [(spis, tunnels[0]), (ike_spis, tunnels[1]), (spis, tunnels[2]), (ike_spis, tunnels[2])]
    before = [read(tunnel) for read, tunnel in watched]
    since = [agent.shown(tunnel)["since"] for tunnel in tunnels]

    def all_active():
        return {
            each["status"]
            for each in api("GET", "vpn/ipsec-site-connections")["ipsec_site_connections"]
            if each["vpnservice_id"] == tenant.service.id
        } == {"ACTIVE"}

    def replaced():
        throughout(all_active, 0.1, "Neutron shows no flap")
        return all(read(tunnel) - old for (read, tunnel), old in zip(watched, before, strict=True))

    soon(replaced, "every SA is replaced", extra=60)
    throughout(all_active, 12, "the end of the old SAs is no flap")
    assert [agent.shown(tunnel)["since"] for tunnel in tunnels] == since
    for tunnel in tunnels:
        soon(lambda: tunnel.carries(vm), "the new SA carries traffic")
