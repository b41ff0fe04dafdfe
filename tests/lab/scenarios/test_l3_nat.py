"""Tunnelled traffic and the L3 agent's NAT. Only kernel ESP shows a missing exemption, or a packet in the clear."""

import pytest

from lab import SITE_ADDRESS, Pinger, Tunnel, counted, established, kill, lossless, sh, soon, throughout, transfer
from lab.legacy import hide_the_sites_hosts

pytestmark = [pytest.mark.legacy, pytest.mark.kernel]


@pytest.fixture(autouse=True)
def public_hosts(site):
    hide_the_sites_hosts(False)
    yield
    hide_the_sites_hosts()


def is_seen_as(vm, address):
    """Whether the VM's ping reaches the Internet, from that address."""
    with counted(f"ip saddr {address} ip daddr {SITE_ADDRESS} icmp type echo-request") as pings:
        done = sh("gw1", f"ip netns exec {vm} ping -c1 -W1 {SITE_ADDRESS}", check=False)
        return done.returncode == 0 and pings() > 0


@pytest.mark.parametrize("iptables", ["nft", "legacy"])
def test_tunnelled_traffic_escapes_nat_whatever_the_l3_agent_does(agent, l3_agent, l3_tenant, iptables):
    if iptables != l3_agent.iptables():
        l3_agent.restart(iptables=iptables)
    tenant = l3_tenant()
    assert "-j SNAT" in tenant.inside(f"iptables-{iptables}-save").stdout
    vm = tenant.add_vm()
    tunnel = Tunnel(tenant, create=False)
    own_ike = f"ip saddr {tenant.address} udp dport {{ 500, 4500 }}"

    with Pinger(tunnel, vm) as earlier_flow, counted(f"{own_ike} udp sport != {{ 500, 4500 }}") as rewritten:
        # The flow is answered through SNAT until it has a tunnel.
        earlier_flow.wait_for_answers()
        established(tunnel.create(), vm)
        with counted(f"ip daddr {tunnel.remote_cidrs[0]} meta ipsec missing") as in_the_clear:
            earlier_flow.wait_for_answers()
            with lossless(tunnel, vm):
                assert is_seen_as(vm, tenant.address)
                floating = tenant.add_floating_ip(vm)["floating_ip_address"]
                soon(lambda: is_seen_as(vm, floating), "the floating IP works", extra=60)
                l3_agent.restart(iptables=iptables)
                soon(lambda: is_seen_as(vm, floating), "it works after the L3 agent's restart", extra=60)
                for from_site in (False, True):
                    transfer(tunnel, vm, from_site)
            earlier_flow.wait_for_answers()
            assert in_the_clear() == 0
        assert rewritten() == 0 and not agent.shown(tunnel)["tunnel"]["nat_traversal"]


@pytest.mark.parametrize("distributed", [False, True], ids=["plain", "distributed"])
def test_only_the_connections_own_subnets_are_kept_from_the_clear(agent, site, l3_tenant, distributed):
    tenant = l3_tenant("10.1.0.0/24", "10.2.0.0/24", distributed=distributed)
    vm, bystander = tenant.add_vm(), tenant.add_vm(subnet=1)
    tunnel = established(Tunnel(tenant, dpd={"action": "clear", "interval": 30, "timeout": 120}), vm)
    soon(lambda: tunnel.carries(bystander), "another subnet reaches the same hosts through SNAT")
    sent = agent.shown(tunnel)["traffic"]["packets_out"]
    assert tunnel.carries(bystander) and agent.shown(tunnel)["traffic"]["packets_out"] == sent

    with counted(f"ip daddr {tunnel.remote_cidrs[0]} meta ipsec missing") as in_the_clear, Pinger(tunnel, vm) as pinger:
        pinger.wait_for_answers()
        site.forget(tunnel.name)
        soon(lambda: tunnel.status() == "DOWN", "the tunnel is down")
        tunnel.edit(admin_state_up=False)
        soon(lambda: agent.reason(tunnel) == "disabled", "the connection is disabled")
        agent.stop()
        kill(agent.daemon_pids())
        throughout(lambda: in_the_clear() == 0, 3, "nothing leaves in the clear")
    assert tunnel.carries(bystander) and is_seen_as(vm, tenant.address)
    agent.start().wait_ready()
    assert agent.status()["routers"][0]["dropped_packets"]["firewall-clear-out"] > 0
