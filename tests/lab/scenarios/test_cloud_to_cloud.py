"""Two routers of one cloud are each other's peer, as in neutron-tempest-plugin's VPNaaS scenario."""

import pytest

from lab import Resource, endpoint_group, policy, public_network, sh, soon


def connect(own, other):
    algorithms = {"auth_algorithm": "sha256", "pfs": "group14"}
    return Resource(
        "vpn/ipsec-site-connections",
        "ipsec_site_connection",
        vpnservice_id=own.service.id,
        psk="the key of both routers",
        peer_address=other.address,
        peer_id=other.address,
        ikepolicy_id=policy("ike", ike_version="v2", **algorithms),
        ipsecpolicy_id=policy("ipsec", **algorithms),
        local_ep_group_id=endpoint_group("subnet", [own.subnets[0].id]),
        peer_ep_group_id=endpoint_group("cidr", [other.subnets[0]["cidr"]]),
    )


def reaches(vm, address):
    return sh("gw1", f"ip netns exec {vm} ping -c1 -W1 {address}", check=False).returncode == 0


@pytest.mark.takes(40)
def test_vms_behind_two_routers_reach_each_other_also_with_a_floating_ip(agent, new_tenant):
    left, right = new_tenant("10.1.0.0/24"), new_tenant("10.2.0.0/24")
    near, far = left.add_vm(), right.add_vm()
    assert not reaches(near, right.vm_address(far))

    def both_ways():
        return reaches(near, right.vm_address(far)) and reaches(far, left.vm_address(near))

    made = [connect(left, right), connect(right, left)]
    try:
        soon(lambda: [each.status() for each in made] == ["ACTIVE"] * 2 and both_ways(), "the tunnel carries")
        (port,) = (port for _, name, port in left.vms if name == near)
        floating = Resource("floatingips", "floatingip", floating_network_id=public_network(), port_id=port.id)
        made.append(floating)
        from_outside = f"ping -c1 -W1 {floating['floating_ip_address']}"
        soon(lambda: sh("site", from_outside, check=False).returncode == 0, "the floating IP works")
        assert both_ways()
    finally:
        for each in made:
            each.delete()
