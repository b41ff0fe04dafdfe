"""Every pair of a local and a peer subnet is carried."""

import pytest

from lab import Tunnel, api, established, sh, soon, throughout


def test_two_subnets_on_each_side(new_tenant):
    tenant = new_tenant("10.1.0.0/24", "10.2.0.0/24")
    vms = [tenant.add_vm(0), tenant.add_vm(1)]
    tunnel = established(Tunnel(tenant, subnets=(0, 1), remotes=2))
    for vm in vms:
        for remote in (0, 1):
            soon(lambda: tunnel.carries(vm, remote), f"{vm} reaches remote subnet {remote}")


def test_ikev1_carries_every_subnet_pair(new_tenant):
    """strongSwan's FAQ, and Fortinet's and AWS's guides: only one of several subnet pairs worked."""
    tenant = new_tenant("10.1.0.0/24", "10.2.0.0/24")
    vms = [tenant.add_vm(0), tenant.add_vm(1)]
    tunnel = Tunnel(tenant, subnets=(0, 1), remotes=2, ike={"ike_version": "v1"}, create=False)
    tunnel.split_site()
    tunnel.create()
    established(tunnel)
    for vm in vms:
        for remote in (0, 1):
            soon(lambda: tunnel.carries(vm, remote), f"{vm} reaches remote subnet {remote}")


def test_an_ikev2_peer_that_narrows_gets_an_sa_for_each_pair(new_tenant):
    """strongSwan's FAQ, and Fortinet's and AWS's guides: only one of several subnet pairs worked."""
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


@pytest.mark.takes(20)
@pytest.mark.ovn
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
