"""What only a kernel with ESP and AH can show. The chassis and the site run in a guest.

Nothing here depends on the driver, which $DRIVER selects.
"""

import pytest

from lab import Pinger, Tunnel, counted, established, kill, sh, soon, spis, throughout, transfer

pytestmark = pytest.mark.kernel


def xfrm_state(tenant):
    return sh("gw1", f"ip -n {tenant.namespace} xfrm state").stdout


@pytest.mark.parametrize(
    "protocol, algorithm, settings",
    [
        pytest.param("esp", "enc cbc(aes)", {}, id="esp"),
        pytest.param("esp", "enc cbc(aes)", {"ike": {"ike_version": "v1"}}, id="esp-ikev1"),
        pytest.param(
            "esp",
            "aead rfc4106(gcm(aes))",
            {"esp": {"encryption_algorithm": "aes-256-gcm-16"}, "esp_proposal": "aes256gcm16-modp2048"},
            id="gcm",
        ),
        pytest.param(
            "ah",
            "auth-trunc hmac(sha256)",
            {"esp": {"transform_protocol": "ah"}, "esp_proposal": "sha256-modp2048"},
            id="ah",
        ),
    ],
)
def test_the_kernel_carries_the_traffic(tenant, vm, protocol, algorithm, settings):
    """LP 1487003 (neutron-vpnaas f8e5d1d7f), LP 2089252 (0bac8169c) and LP 1781354 (321392b9a), for DRIVER=libreswan:
    Libreswan's status was misread.
    """
    with counted(f"ip protocol {protocol}") as packets:
        established(Tunnel(tenant, **settings), vm)
        assert packets() > 0
    state = xfrm_state(tenant)
    assert f"proto {protocol}" in state and algorithm in state and "encap" not in state


def test_traffic_fires_a_trap_unless_the_action_is_clear(agent, site, tenant, vm):
    """With the agent stopped, only the kernel can ask for an SA."""
    held, cleared = (
        Tunnel(tenant, dpd={"action": action, "interval": 30, "timeout": 120}) for action in ("hold", "clear")
    )
    for tunnel in (held, cleared):
        established(tunnel, vm)
    agent.stop()
    for tunnel in (held, cleared):
        site.hang_up(tunnel.name)
    soon(lambda: "proto esp" not in xfrm_state(tenant), "both ends have dropped the SAs")
    throughout(lambda: not held.children(), 5, "nothing initiates without traffic")

    soon(lambda: held.carries(vm), "a ping brings the tunnel up")
    with counted(f"ip daddr {cleared.remote_cidrs[0]}") as leaked:
        throughout(lambda: not cleared.carries(vm) and not cleared.children(), 10, "there is no trap")
        assert leaked() == 0


def test_the_sas_of_a_dead_daemon_go_once_new_ones_carry(agent, tunnel, tenant, vm):
    before = spis(tunnel)
    kill(agent.daemon_pids(tenant.namespace))
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new SA carries traffic")
    soon(
        lambda: tunnel.carries(vm) and not any(spi.decode() in xfrm_state(tenant) for spi in before), "the old SA goes"
    )


def test_a_disabled_connection_leaves_no_sa_and_no_clear_text(tunnel, tenant, vm):
    tunnel.edit(admin_state_up=False)
    soon(lambda: "proto esp" not in xfrm_state(tenant) and not tunnel.children(), "the SAs go")
    with counted(f"ip daddr {tunnel.remote_cidrs[0]}") as leaked, Pinger(tunnel, vm):
        throughout(lambda: leaked() == 0 and not tunnel.children(), 5, "nothing leaves")


def test_large_packets_pass_through_kernel_esp(tunnel, vm):
    with counted("ip frag-off and 0x3fff != 0") as fragments:
        for from_site in (False, True):
            assert all(1250 < segment < 1400 for segment in transfer(tunnel, vm, from_site))
        assert fragments() == 0
    soon(lambda: tunnel.carries(vm, options="-M dont -s 4000"), "a fragmented ping returns")
