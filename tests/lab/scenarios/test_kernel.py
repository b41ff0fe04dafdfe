"""What only a kernel with ESP and AH can show. The chassis and the site run in a guest.

Nothing here depends on the driver, which $DRIVER selects.
"""

import re
import signal
from pathlib import Path

import pytest

from lab import Pinger, Tunnel, counted, established, kill, lossless, sh, soon, spis, throughout, transfer
from lab.traffic import drops, held_back
from lab.tunnel import renegotiated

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


def test_a_packet_that_hundreds_have_overtaken_is_taken(tunnel, tenant, vm):
    def ping(options):
        return sh("gw1", f"ip netns exec {vm} ping -nq {options} {tunnel.remote_hosts[0]}", check=False).stdout

    def answers():
        return int(re.search(r"IcmpInEchoReps +(\d+)", sh("gw1", f"ip netns exec {vm} nstat -asz").stdout)[1])

    before = drops(tunnel)
    with held_back("ip protocol esp meta length > 1000") as held:
        ping("-c 1 -W 0.1 -s 1100")
        soon(lambda: held() == 1, "the answer waits at the site")
        start = answers()
        ping("-f -c 500")
        soon(lambda: answers() == start + 500, "later answers arrive")
    soon(lambda: answers() > start + 500 or drops(tunnel) - before, "the late answer arrives")
    assert (answers() - start, drops(tunnel) - before) == (501, {})


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_sa_is_renewed_before_its_sequence_numbers_run_out(tenant, vm, version):
    established(Tunnel(tenant, ike={"ike_version": version}), vm)
    state = sh("gw1", f"ip -s -n {tenant.namespace} xfrm state").stdout
    limits = re.findall(r"soft (\S+)\(packets\), hard (\S+)\(packets\)", state)
    assert len(limits) >= 2 and all(2**29 < int(soft) < int(hard) < 2**32 for soft, hard in limits), limits
    if version == "v2":
        # With esp4_offload, the kernel counts merged TCP segments as one packet.
        limits = re.findall(r"soft (\S+)\(bytes\), hard (\S+)\(bytes\)", state)
        assert len(limits) >= 2 and all(2**38 < int(soft) < int(hard) < 536 * 2**32 for soft, hard in limits), limits


def has_extended_sequence_numbers(tenant):
    flags = re.findall(r"replay-window \d+ (?:flag (.*))?", xfrm_state(tenant))
    assert flags
    return all("esn" in each.split() for each in flags)


@pytest.mark.parametrize("peer_takes, expected", [("-esn", True), ("-noesn", False)])
def test_extended_sequence_numbers_are_used_if_the_peer_has_them(agent, tenant, vm, peer_takes, expected):
    tunnel = established(Tunnel(tenant, esp_proposal=f"aes128-sha256-modp2048{peer_takes}"), vm)
    assert has_extended_sequence_numbers(tenant) == expected
    renegotiated(tunnel, tunnel.rekey_from_site)
    soon(lambda: tunnel.carries(vm), "the next SA carries traffic")
    assert has_extended_sequence_numbers(tenant) == expected and not agent.warnings(tunnel)
    before = spis(tunnel)
    with lossless(tunnel, vm):
        kill(agent.daemon_pids(tenant.namespace))
        soon(lambda: spis(tunnel) - before, "the next daemon has an SA")


def test_the_data_paths_options_cost_no_tunnel_where_they_cannot_work(reconfigure, tenant, vm):
    reconfigure("[vpnagent]\nextended_sequence_numbers = false\nhardware_offload = true\nper_cpu_sas = true\n")
    established(Tunnel(tenant, esp_proposal="aes128-sha256-modp2048-esn-noesn"), vm)
    assert not has_extended_sequence_numbers(tenant) and "offload" not in xfrm_state(tenant)


def test_an_algorithm_that_the_kernel_lacks_is_an_error_until_it_is_installed(agent, tunnel, tenant, vm):
    blacklist = Path("/etc/modprobe.d/lab.conf")
    blacklist.parent.mkdir(exist_ok=True)
    blacklist.write_text("blacklist ccm\n")
    try:
        sh("gw1", "modprobe --remove ccm")
        lacking = Tunnel(tenant, esp={"encryption_algorithm": "aes-128-ccm-16"}, esp_proposal="aes128ccm16-modp2048")
        soon(lambda: lacking.status() == "ERROR", "it is ERROR")
        assert agent.reason(lacking) == "invalid-configuration"
        assert "kernel cannot do aes-ccm; choose another" in agent.shown(lacking)["detail"]
        assert tunnel.carries(vm)
    finally:
        blacklist.unlink()
    agent.process.send_signal(signal.SIGHUP)
    established(lacking, vm)
    assert "rfc4309(ccm(aes))" in xfrm_state(tenant)
