"""What the API says is what the tunnel does, and a change touches nothing else."""

import pytest

from lab import Tunnel, endpoint_group, established, lossless, soon, spis, throughout


def test_a_second_connection_comes_up_beside_the_first(tunnel, tenant):
    """LP 2127166 (neutron-vpnaas eab0f4e69): a second connection crashed the update. LP 1921514 (neutron-vpnaas
    229709887): an added connection's key was not loaded.
    """
    before = spis(tunnel)
    established(Tunnel(tenant))
    assert spis(tunnel) == before


def second_connection(tenant):
    second = Tunnel(tenant)
    soon(lambda: second.status() != "PENDING_CREATE", "the second connection is known")
    if not second.children():
        second.initiate_from_site()
    return established(second)


@pytest.mark.core
def test_a_deleted_connection_loses_its_sa(tunnel, tenant):
    second, before = second_connection(tenant), spis(tunnel)
    second.delete(site_too=False)
    soon(lambda: not second.children(), "the deleted connection's SA goes")
    assert spis(tunnel) == before


def test_a_disabled_connection_stops_carrying(tunnel, tenant, vm):
    """LP 1507672 (neutron-vpnaas fd6123d73): a disabled connection caused failures."""
    second = second_connection(tenant)
    second.connection.set(admin_state_up=False)
    soon(lambda: not second.carries(vm), "the disabled connection stops")
    soon(lambda: second.status() == "DOWN", "it is DOWN")
    assert tunnel.carries(vm)


def test_renaming_keeps_the_sa(tunnel):
    before = spis(tunnel)
    tunnel.connection.set(name="renamed", description="nothing that IPsec sees")
    throughout(lambda: spis(tunnel) == before, 5, "the SA stays")


@pytest.mark.core
def test_a_changed_key_takes_effect(tunnel, vm):
    """LP 2127166 (neutron-vpnaas 5fbd2cad7): edits never reached the daemon. strongswan issue 2324: a changed
    connection kept its old SAs.
    """
    tunnel.connection.set(psk="the new key")
    soon(lambda: not tunnel.children(), "the SA made with the old key goes")
    tunnel.configure_site("the new key")
    soon(tunnel.children, "the new key is tried again", extra=30)
    established(tunnel, vm)


@pytest.mark.core
def test_an_added_peer_subnet_takes_effect(tenant, vm):
    """LP 2127166 (neutron-vpnaas 5fbd2cad7): edits never reached the daemon. strongswan issue 2324: a changed
    connection kept its old SAs.
    """
    tunnel = Tunnel(tenant, remotes=2, create=False)
    both = tunnel.fields["peer_ep_group_id"]
    tunnel.fields["peer_ep_group_id"] = endpoint_group("cidr", tunnel.remote_cidrs[:1])
    tunnel.create()
    established(tunnel, vm).connection.set(peer_ep_group_id=both)
    soon(lambda: tunnel.carries(vm, 1), "the added subnet is reached")


def test_changes_to_one_connection_cost_another_no_packet(tunnel, tenant, vm):
    """LP 1571455 (neutron-vpnaas 814e3f0c7) and LP 1393589 (ae0285229): restarts and unrelated edits interrupted
    traffic.
    """
    with lossless(tunnel, vm):
        second = established(Tunnel(tenant), vm)
        second.edit(mtu=1300, psk="the new key")
        soon(lambda: not second.children(), "the SA made with the old key goes")
        second.edit(admin_state_up=False)
        soon(lambda: second.status() == "DOWN", "it is DOWN")
        second.delete()
        tunnel.edit(name="renamed")
        throughout(lambda: tunnel.status() == "ACTIVE", 2, "the first stays ACTIVE")
