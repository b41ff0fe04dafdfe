"""A connection comes up, and its status in Neutron is true."""

import pytest

from lab import Tunnel, established, lossless, soon, spis, throughout


@pytest.mark.core
def test_a_vm_reaches_the_site_through_the_tunnel(tunnel, tenant):
    assert int(tunnel.children()[0]["packets-in"]) > 0
    assert tenant.service.status() == "ACTIVE"


@pytest.mark.core
def test_service_admin_state(tunnel, tenant, vm):
    tenant.service.set(admin_state_up=False)
    soon(lambda: not tunnel.children(), "the SA goes")
    soon(lambda: tunnel.status() == "DOWN", "the connection is DOWN")
    soon(lambda: tenant.service.status() == "DOWN", "the service is DOWN")
    tenant.service.set(admin_state_up=True)
    established(tunnel, vm)


@pytest.mark.core
def test_a_wrong_key_is_down_not_pending(tenant):
    tunnel = Tunnel(tenant, site_psk="another key")
    soon(lambda: tunnel.status() == "DOWN", "the connection leaves PENDING_CREATE")
    throughout(lambda: not tunnel.children(), 2, "no SA")


def test_response_only_waits_for_the_peer(tenant, vm):
    tunnel = Tunnel(tenant, initiator="response-only")
    soon(lambda: tunnel.status() != "PENDING_CREATE", "the connection is known")
    throughout(lambda: not tunnel.children(), 3, "the agent does not initiate")
    tunnel.initiate_from_site()
    established(tunnel, vm)


def test_two_services_share_a_router(tunnel, tenant, vm):
    second = Tunnel(tenant, service=tenant.add_service())
    established(second, vm)
    soon(lambda: [service.status() for service in tenant.services] == ["ACTIVE"] * 2, "both services are ACTIVE")
    throughout(lambda: tunnel.carries(vm) and tunnel.status() == "ACTIVE", 3, "the first one still works")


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


@pytest.mark.core
def test_status_follows_the_peer(tunnel, site, vm):
    """LP 1487003 (neutron-vpnaas f8e5d1d7f), LP 2089252 (0bac8169c) and LP 1781354 (321392b9a): Libreswan's status was
    misread. opnsense/core issues 3707 and 5421, and strongswan issue 823: a tunnel stayed down after its peer came
    back.
    """
    site.stop()
    try:
        soon(lambda: tunnel.status() == "DOWN", "the connection is DOWN")
    finally:
        site.start()
    soon(tunnel.children, "the agent reconnects unprompted", extra=30)
    established(tunnel, vm)


def test_both_ends_initiating_piles_up_no_sas(site, tunnel, vm):
    """strongswan PRs 541 and 1856, and libreswan issue 2184: child SAs piled up."""
    for _ in range(3):
        before = spis(tunnel)
        site.hang_up(tunnel.name)
        tunnel.initiate_from_site()
        soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "the tunnel is back", extra=30)
    soon(lambda: len(tunnel.children()) == 1, "one SA is left", extra=30)
    throughout(lambda: len(tunnel.children()) == 1, 5, "no more are made")
