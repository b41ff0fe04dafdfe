"""What crosses the external network: nothing in clear text, and nothing too large."""

import pytest

from lab import Pinger, Tunnel, counted, established, kill, lossless, sh, soon, throughout, transfer


def test_no_clear_text_leaves_whatever_state_the_tunnel_is_in(agent, tenant, vm):
    tunnel = Tunnel(tenant, site_psk="another key")
    soon(lambda: tunnel.status() == "DOWN", "the connection is DOWN")
    with counted(f"ip daddr {tunnel.remote_cidrs[0]}") as leaked, Pinger(tunnel, vm):

        def stays_silent(state):
            throughout(lambda: leaked() == 0, 1.5, f"no clear text while {state}")

        stays_silent("the tunnel is down")
        tunnel.configure_site(tunnel.fields["psk"])
        established(tunnel, vm, extra=30)
        for switch in (tunnel.connection, tenant.service):
            switch.set(admin_state_up=False)
            soon(lambda: not tunnel.children(), "the SA goes")
            stays_silent(f"the {switch.key} is disabled")
            switch.set(admin_state_up=True)
            established(tunnel, vm)
        agent.stop()
        kill(agent.daemon_pids(tenant.namespace))
        stays_silent("the daemon and the agent are dead")

        # The counter would have seen a leak.
        sh("gw1", f"ip netns exec {tenant.namespace} sh -ec 'nft flush ruleset; ip xfrm policy flush'")
        soon(leaked, "without the agent's rules, clear text does leave")


@pytest.mark.parametrize("mtu", [1500, 1200])
def test_tcp_fits_the_tunnel_whichever_side_connects(tenant, vm, mtu):
    tunnel = established(Tunnel(tenant, mtu=mtu), vm)
    with counted("ip frag-off and 0x3fff != 0") as fragments:
        for from_site in (False, True):
            for segment in transfer(tunnel, vm, from_site):
                assert mtu - 250 < segment <= mtu - 40
        assert fragments() == 0


def test_large_packets_pass_both_ways(tunnel, tenant, vm):
    for size in (1300, tenant.network["mtu"] - 28, 4000):
        soon(lambda: tunnel.carries(vm, options=f"-M dont -s {size}"), f"{size} bytes reach the site and return")


def test_changes_to_one_connection_cost_another_no_packet(tunnel, tenant, vm):
    with lossless(tunnel, vm):
        second = established(Tunnel(tenant), vm)
        second.edit(mtu=1300, psk="the new key")
        soon(lambda: not second.children(), "the SA made with the old key goes")
        second.edit(admin_state_up=False)
        soon(lambda: second.status() == "DOWN", "it is DOWN")
        second.delete()
        tunnel.edit(name="renamed")
        throughout(lambda: tunnel.status() == "ACTIVE", 2, "the first stays ACTIVE")
