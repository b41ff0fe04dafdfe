"""Peers are reached by either family or by name, and a silent one is given up."""

import pytest

from lab import Tunnel, blocked, established, name_host, soon, throughout


@pytest.mark.takes(25)
def test_peers_of_both_families_on_a_dual_stack_network(new_tenant):
    tenant = new_tenant(dual_stack=True)
    vm = tenant.add_vm()
    six = established(Tunnel(tenant, peer="2001:db8::1"), vm)
    established(Tunnel(tenant, peer="198.19.0.1"), vm)
    assert six.children()[0]["ike"]["remote-host"].decode() == tenant.address6


@pytest.mark.not_in_guest("Neutron does not see the guest's /etc/hosts")
def test_a_peer_given_by_name(tenant, vm):
    """Neutron 29 resolves the name itself, once, and stores the address."""
    name_host("branch.example.org", "198.18.0.7")
    tunnel = established(Tunnel(tenant, peer="198.18.0.7", peer_address="branch.example.org"), vm)
    assert tunnel.connection["peer_address"] == "198.18.0.7"


@pytest.mark.parametrize("action", ["clear", "disabled", "restart-by-peer"])
def test_every_dpd_action_of_the_api_works(tenant, vm, action):
    established(Tunnel(tenant, dpd={"action": action, "interval": 30, "timeout": 120}), vm)


@pytest.mark.takes(35)
def test_a_silent_peer_is_dead_after_the_dpd_timeout(agent, tenant, vm):
    """Left to its own retransmissions, IKEv2 would take 165 s.

    opnsense/core issues 3707 and 5421, and strongswan issue 823: a tunnel stayed down after its peer came back.
    """
    watched = [
        Tunnel(tenant, ike={"ike_version": version}, dpd={"action": action, "interval": 2, "timeout": 8})
        for version, action in [("v1", "hold"), ("v2", "restart")]
    ]
    unwatched = Tunnel(tenant, dpd={"action": "disabled", "interval": 2, "timeout": 8})
    for tunnel in [*watched, unwatched]:
        established(tunnel, vm)
    log = agent.follow_log()
    with blocked("meta l4proto udp"):
        for tunnel in watched:
            soon(lambda: tunnel.status() == "DOWN", "the peer is given up", extra=15)
            assert [line for line in log().splitlines() if tunnel.connection.id in line and "dead-peer" in line]
        throughout(lambda: unwatched.status() == "ACTIVE", 2, "without DPD the SA stays")
    for tunnel in watched:
        soon(lambda: tunnel.status() == "ACTIVE" and tunnel.carries(vm), "it returns with the peer", extra=30)


@pytest.mark.takes(25)
def test_silent_peers_delay_no_other_connection(agent, tenant, vm):
    """There are more of them than a daemon has threads to spare.

    LP 1660899 (neutron-vpnaas f1da14e47): one blocked `ipsec up` stalled every VPN.
    """
    with blocked("ip daddr 198.18.0.200/29"):
        silent = [Tunnel(tenant, peer=f"198.18.0.{200 + n}") for n in range(6)]
        established(Tunnel(tenant), vm)
        for tunnel in silent:
            soon(lambda: (agent.reason(tunnel), tunnel.status()) == ("no-response", "DOWN"), "no-response", extra=15)
