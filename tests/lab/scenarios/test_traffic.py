"""What crosses the external network: nothing in clear text, and nothing too large."""

import pytest

from lab import Pinger, Tunnel, counted, established, kill, sh, soon, throughout, transfer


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
        undo = "nft delete table inet neutron_vpn; ip xfrm policy flush"
        sh("gw1", f"ip netns exec {tenant.namespace} sh -ec '{undo}'")
        soon(leaked, "without the agent's rules, clear text does leave")


def test_tcp_segments_fit_the_connections_mtu(tenant, vm):
    """LP 1478949 (neutron-vpnaas db7ac1f4d): `mtu` had no effect."""
    tunnel = established(Tunnel(tenant, mtu=1200), vm)
    host = tunnel.remote_hosts[0]
    listen = f"import socket; s = socket.create_server(('{host}', 5001)); s.settimeout(10); s.accept()[0].recv(1)"
    connect = (
        f"import socket; s = socket.create_connection(('{host}', 5001), 5);"
        "print(s.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG))"
    )
    sh("site", f'python3 -c "{listen}" >/dev/null 2>&1 & sleep 1')
    assert int(sh("gw1", f'ip netns exec {vm} python3 -c "{connect}"').stdout) <= 1200 - 40


@pytest.mark.parametrize("mtu", [1500, 1200])
def test_tcp_fits_the_tunnel_whichever_side_connects(tenant, vm, mtu):
    """msxfaq.de's "Azure VPN und MTU", and strongSwan's and Azure's guides: small packets passed and large ones
    vanished.
    """
    tunnel = established(Tunnel(tenant, mtu=mtu), vm)
    with counted("ip frag-off and 0x3fff != 0") as fragments:
        for from_site in (False, True):
            for segment in transfer(tunnel, vm, from_site):
                assert mtu - 250 < segment <= mtu - 40
        assert fragments() == 0


def test_large_packets_pass_both_ways(tunnel, tenant, vm):
    """msxfaq.de's "Azure VPN und MTU", and strongSwan's and Azure's guides: small packets passed and large ones
    vanished.
    """
    for size in (1300, tenant.network["mtu"] - 28, 4000):
        soon(lambda: tunnel.carries(vm, options=f"-M dont -s {size}"), f"{size} bytes reach the site and return")
