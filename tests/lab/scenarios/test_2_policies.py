"""Every field of a connection and of its policies counts."""

import pytest

from lab import Tunnel, api, blocked, established, lossless, name_host, sh, soon, spis, throughout


def test_connections_to_one_peer_share_an_ike_sa(agent, site, tenant, vm):
    first = Tunnel(tenant, create=False)
    second = Tunnel(tenant, peer=first.peer_address, psk=first.fields["psk"], create=False)
    newcomer = Tunnel(tenant, peer=first.peer_address, psk="another key", create=False)
    site.forget(second.name)
    site.forget(newcomer.name)
    first.far_end["children"].update(second.far_end["children"])
    first.configure_site()

    with lossless(established(first.create(), vm), vm):
        alone = spis(first)
        second.create()
        soon(lambda: second.status() == "ACTIVE" and second.carries(vm), "the second connection works")
        assert len(site.sas(first.name)) == 1
        assert sorted(child["name"].decode() for child in first.children()) == sorted([first.name, second.name])

        both = spis(first)
        newcomer.create()
        soon(lambda: newcomer.status() == "ERROR", "another key for the same identities is refused")
        assert agent.reason(newcomer) == "invalid-configuration"
        assert (spis(first), first.status(), second.status()) == (both, "ACTIVE", "ACTIVE")

        second.delete()
        soon(lambda: spis(first) == alone, "only the deleted connection's SA goes")


def test_an_ikev2_peer_that_narrows_gets_an_sa_for_each_pair(new_tenant):
    tenant = new_tenant("10.1.0.0/24", "10.2.0.0/24")
    vms = [tenant.add_vm(0), tenant.add_vm(1)]
    tunnel = Tunnel(tenant, subnets=(0, 1), remotes=2, create=False)
    tunnel.split_site()
    established(tunnel.create())
    for vm in vms:
        for remote in (0, 1):
            soon(lambda: tunnel.carries(vm, remote), f"{vm} reaches remote subnet {remote}")
    throughout(lambda: len(tunnel.children()) == 4, 3, "no pair has two SAs")


def test_the_older_subnet_style(tenant, vm):
    tunnel = Tunnel(tenant, service=tenant.add_service(subnet_id=tenant.subnets[0].id), remotes=2)
    established(tunnel, vm)
    assert tunnel.connection["local_ep_group_id"] is None
    soon(lambda: tunnel.carries(vm, 1), "the second peer subnet is reached")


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


def test_ah_with_esp_is_an_error_for_that_connection_alone(agent, tunnel, tenant, vm):
    with lossless(tunnel, vm):
        both = Tunnel(tenant, esp={"transform_protocol": "ah-esp"})
        soon(lambda: both.status() == "ERROR", "the connection is ERROR")
    assert agent.reason(both) == "invalid-configuration"
    assert "ah-esp" in agent.shown(both)["detail"].lower()
    assert (tunnel.status(), tenant.service.status(), both.children()) == ("ACTIVE", "ACTIVE", [])


def test_a_peer_outside_the_policy_is_accepted_unless_proposals_are_strict(reconfigure, agent, tenant, vm):
    settings = {"proposal": "aes256-sha512-modp2048", "esp_proposal": "aes256-sha512"}
    lenient = established(Tunnel(tenant, **settings), vm)
    assert agent.shown(lenient)["tunnel"]["follows_policy"] is False
    reconfigure("[vpnagent]\nstrict_proposals = true")
    strict = Tunnel(tenant, **settings)
    soon(lambda: agent.reason(strict) == "no-ike-proposal", "the policy alone is offered")


def test_keys_that_look_encoded_are_taken_as_typed(tenant, vm):
    for tunnel in [Tunnel(tenant, psk=psk) for psk in ("0x00112233", "0sYWJjZA==")]:
        established(tunnel, vm)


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


def test_a_silent_peer_is_dead_after_the_dpd_timeout(agent, tenant, vm):
    """Left to its own retransmissions, IKEv2 would take 165 s."""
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


def test_both_ends_initiating_piles_up_no_sas(site, tunnel, vm):
    for _ in range(3):
        before = spis(tunnel)
        site.hang_up(tunnel.name)
        tunnel.initiate_from_site()
        soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "the tunnel is back", extra=30)
    soon(lambda: len(tunnel.children()) == 1, "one SA is left", extra=30)
    throughout(lambda: len(tunnel.children()) == 1, 5, "no more are made")


def test_peers_of_both_families_on_a_dual_stack_network(new_tenant):
    tenant = new_tenant(dual_stack=True)
    vm = tenant.add_vm()
    six = established(Tunnel(tenant, peer="2001:db8::1"), vm)
    established(Tunnel(tenant, peer="198.19.0.1"), vm)
    assert six.children()[0]["ike"]["remote-host"].decode() == tenant.address6


def test_ipv6_tenant_subnets_work_once_ovn_has_the_route(new_tenant):
    """Neutron gives the route an IPv4 next hop, so an operator has to replace it."""
    tenant = new_tenant("fd00:1::/64")
    vm = tenant.add_vm()
    tunnel = established(Tunnel(tenant))
    (next_hop,) = (
        each["local"] for each in tenant.link("vr")["addr_info"] if each["scope"] == "link" and ":" in each["local"]
    )
    (port,) = api("GET", f"ports?device_id={tenant.router.id}&fixed_ips=ip_address=169.254.0.1")["ports"]
    route = f"neutron-{tenant.router.id} {tunnel.remote_cidrs[0]}"
    sh("control", f"ovn-nbctl --if-exists lr-route-del {route}")
    sh("control", f"ovn-nbctl lr-route-add {route} {next_hop} lrp-{port['id']}")
    soon(lambda: tunnel.carries(vm), "the VM reaches the site")


def test_a_peer_given_by_name(tenant, vm):
    """Neutron 29 resolves the name itself, once, and stores the address."""
    name_host("branch.example.org", "198.18.0.7")
    tunnel = established(Tunnel(tenant, peer="198.18.0.7", peer_address="branch.example.org"), vm)
    assert tunnel.connection["peer_address"] == "198.18.0.7"


def test_silent_peers_delay_no_other_connection(agent, tenant, vm):
    """There are more of them than a daemon has threads to spare."""
    with blocked("ip daddr 198.18.0.200/29"):
        silent = [Tunnel(tenant, peer=f"198.18.0.{200 + n}") for n in range(6)]
        established(Tunnel(tenant), vm)
        for tunnel in silent:
            soon(lambda: (agent.reason(tunnel), tunnel.status()) == ("no-response", "DOWN"), "no-response", extra=15)
