"""Peers are reached by either family or by name, and a silent one is given up."""

import signal

import pytest

from lab import Tunnel, blocked, established, name_host, sh, soon, throughout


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


@pytest.mark.driver("vici", "starter")
@pytest.mark.parametrize("initiator", ["response-only", "bi-directional"])
def test_a_peer_with_no_fixed_address(agent, site, tenant, vm, initiator):
    """apache/cloudstack issue 13512 and pfsense PR 4350: the peer's address is 0.0.0.0, and its identity a name."""
    tunnel = Tunnel(tenant, peer_address="0.0.0.0", peer_id="branch.example.org", initiator=initiator)
    soon(lambda: tunnel.status() == "DOWN", "the connection waits")
    throughout(lambda: agent.reason(tunnel) == "waiting-for-peer", 4, "it says so")
    tunnel.initiate_from_site()
    established(tunnel, vm)

    sh("site", "ip addr replace 198.18.0.77/16 dev ext")
    site.stop(signal.SIGKILL)
    tunnel.far_end["local_addrs"] = ["198.18.0.77"]
    site.start()
    tunnel.initiate_from_site()
    soon(lambda: tunnel.children() and tunnel.carries(vm), "the peer is back from another address")


@pytest.mark.driver("vici", "starter")
def test_a_workaround_applies_to_its_own_peer_or_connection_alone(reconfigure, agent, tenant, vm):
    outside_policy = {"proposal": "aes256-sha512-modp2048", "esp_proposal": "aes256-sha512"}
    lenient, by_peer, by_id = (Tunnel(tenant, admin_state_up=False, **outside_policy) for _ in range(3))
    lines = (f"workarounds = {target} strict_proposals=true" for target in (by_peer.peer_address, by_id.connection.id))
    reconfigure("[vpnagent]\n" + "\n".join(lines))
    for tunnel in (lenient, by_peer, by_id):
        tunnel.edit(admin_state_up=True)
    established(lenient, vm)
    for tunnel in (by_peer, by_id):
        soon(lambda: agent.reason(tunnel) == "no-ike-proposal", "the policy alone is offered")
