"""What the API says is what the tunnel does, and a change touches nothing else."""

import os

import pytest

from lab import Tunnel, endpoint_group, established, sh, soon, spis, throughout


def test_a_second_connection_comes_up_beside_the_first(tunnel, tenant):
    before = spis(tunnel)
    established(Tunnel(tenant))
    assert spis(tunnel) == before


def second_connection(tenant):
    second = Tunnel(tenant)
    soon(lambda: second.status() != "PENDING_CREATE", "the second connection is known")
    if not second.children():
        second.initiate_from_site()
    return established(second)


def test_a_deleted_connection_loses_its_sa(tunnel, tenant):
    second, before = second_connection(tenant), spis(tunnel)
    second.delete(site_too=False)
    soon(lambda: not second.children(), "the deleted connection's SA goes")
    assert spis(tunnel) == before


def test_a_disabled_connection_stops_carrying(tunnel, tenant, vm):
    second = second_connection(tenant)
    second.connection.set(admin_state_up=False)
    soon(lambda: not second.carries(vm), "the disabled connection stops")
    soon(lambda: second.status() == "DOWN", "it is DOWN")
    assert tunnel.carries(vm)


def test_renaming_keeps_the_sa(tunnel):
    before = spis(tunnel)
    tunnel.connection.set(name="renamed", description="nothing that IPsec sees")
    throughout(lambda: spis(tunnel) == before, 5, "the SA stays")


def test_a_changed_key_takes_effect(tunnel, vm):
    tunnel.connection.set(psk="the new key")
    soon(lambda: not tunnel.children(), "the SA made with the old key goes")
    tunnel.configure_site("the new key")
    soon(tunnel.children, "the new key is tried again", extra=30)
    established(tunnel, vm)


def test_an_added_peer_subnet_takes_effect(tenant, vm):
    tunnel = Tunnel(tenant, remotes=2, create=False)
    both = tunnel.fields["peer_ep_group_id"]
    tunnel.fields["peer_ep_group_id"] = endpoint_group("cidr", tunnel.remote_cidrs[:1])
    tunnel.create()
    established(tunnel, vm).connection.set(peer_ep_group_id=both)
    soon(lambda: tunnel.carries(vm, 1), "the added subnet is reached")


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


def test_ikev1_carries_every_subnet_pair(new_tenant):
    tenant = new_tenant("10.1.0.0/24", "10.2.0.0/24")
    vms = [tenant.add_vm(0), tenant.add_vm(1)]
    tunnel = Tunnel(tenant, subnets=(0, 1), remotes=2, ike={"ike_version": "v1"}, create=False)
    tunnel.split_site()
    tunnel.create()
    established(tunnel)
    for vm in vms:
        for remote in (0, 1):
            soon(lambda: tunnel.carries(vm, remote), f"{vm} reaches remote subnet {remote}")


@pytest.mark.parametrize("action", ["clear", "disabled", "restart-by-peer"])
def test_every_dpd_action_of_the_api_works(tenant, vm, action):
    established(Tunnel(tenant, dpd={"action": action, "interval": 30, "timeout": 120}), vm)


def test_an_email_identity(tenant, vm):
    established(Tunnel(tenant, peer_id="ops@example.org"), vm)


def test_an_identity_from_an_older_server_arrives_as_typed(tenant, vm):
    tunnel = Tunnel(tenant, site_id="@R&D")
    tunnel.smuggle(peer_id="R&D")
    established(tunnel, vm)


def test_an_identity_cannot_add_settings(tenant, agent):
    marker = f"/run/marker-{os.getpid()}"
    tunnel = Tunnel(tenant, site_id="@x")
    tunnel.smuggle(peer_id=f"x\n    leftfirewall=no\n    leftupdown=touch {marker}\n    leftid={tenant.address}")
    agent.power_cycle()
    agent.start()
    throughout(lambda: sh("gw1", f"test -e {marker}", check=False).returncode, 30, "no command of the tenant's runs")
    assert tunnel.status() in ("DOWN", "ERROR")


def test_the_transit_port_has_its_networks_mtu(tunnel, tenant):
    mtu = sh("gw1", f"ip netns exec {tenant.namespace} sh -c 'cat /sys/class/net/vr*/mtu'").stdout
    assert int(mtu) == tenant.network["mtu"]


def test_tcp_segments_fit_the_connections_mtu(tenant, vm):
    tunnel = established(Tunnel(tenant, mtu=1200), vm)
    host = tunnel.remote_hosts[0]
    listen = f"import socket; s = socket.create_server(('{host}', 5001)); s.settimeout(10); s.accept()[0].recv(1)"
    connect = (
        f"import socket; s = socket.create_connection(('{host}', 5001), 5);"
        "print(s.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG))"
    )
    sh("site", f'python3 -c "{listen}" >/dev/null 2>&1 & sleep 1')
    assert int(sh("gw1", f'ip netns exec {vm} python3 -c "{connect}"').stdout) <= 1200 - 40
