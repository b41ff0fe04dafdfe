"""When the two ends disagree about an SA, traffic returns by itself."""

import signal
import time

import pytest

from lab import Pinger, Tunnel, blocked, counted, established, soon, spis, throughout, until, withheld

V1 = {"ike_version": "v1"}
QUICK_DPD = {"action": "restart", "interval": 2, "timeout": 10}
IKE_AUTH = "udp dport 4500 @th,64,32 0 @th,240,8 35"


@pytest.mark.driver("vici")
@pytest.mark.takes(45)
def test_both_ends_reauthenticating_ikev1_together_leaves_no_black_hole(agent, site, tenant, vm):
    """This is what the two ends' timers do when they fire within 10 s of each other, the cloud's first."""
    tunnel = established(Tunnel(tenant, ike=V1, dpd=QUICK_DPD), vm)
    (far,) = site.sas(tunnel.name)
    with agent.charon(tenant) as charon:
        (listed,) = list(charon.list_sas())
        charon.rekey({"ike": next(iter(listed))})
    time.sleep(3)
    site.ask(lambda s: s.rekey({"ike-id": far["uniqueid"]}))
    time.sleep(15)
    until(lambda: tunnel.carries(vm), 30, "it carries again", pause=1)


@pytest.mark.takes(50)
def test_ikev1_pairs_work_once_a_lossy_path_has_mended(agent, tenant, vm):
    """The last message of every second quick mode is lost."""
    tunnel = Tunnel(tenant, remotes=6, ike=V1, dpd=QUICK_DPD, create=False)
    tunnel.split_site()
    with (
        blocked("udp dport 4500 udp length < 120 @th,64,32 0 @th,240,8 32 numgen inc mod 2 0"),
        blocked("udp dport 500 udp length < 116 @th,208,8 32 numgen inc mod 2 0"),
    ):
        tunnel.create()
        soon(lambda: (agent.shown(tunnel).get("tunnel") or {}).get("sa_count") == 6, "the agent has six SAs")
    soon(lambda: all(tunnel.carries(vm, n) for n in range(6)), "every pair carries", extra=30)


@pytest.mark.slow
@pytest.mark.parametrize("ike", [{}, V1], ids=["ikev2", "ikev1"])
@pytest.mark.takes(60)
def test_one_way_traffic_is_renewed_without_a_break_and_named(agent, tenant, vm, ike):
    tunnel = established(Tunnel(tenant, ike=ike), vm)
    before, since = spis(tunnel), agent.shown(tunnel)["since"]
    with withheld("ip protocol esp"), withheld("udp sport 4500 @th,64,32 != 0"), Pinger(tunnel, vm):
        soon(lambda: spis(tunnel) - before, "the SA is renewed", extra=25)
        soon(lambda: "one-way" in agent.warnings(tunnel), "the silence is named", extra=15)
        with counted("ip length > 100") as arrived:
            throughout(lambda: agent.shown(tunnel)["since"] == since, 5, "the connection stays ACTIVE")
            assert arrived() > 20
    soon(lambda: tunnel.carries(vm) and not agent.warnings(tunnel), "an answer ends the warning")


@pytest.mark.slow
@pytest.mark.driver("vici", "starter")
@pytest.mark.parametrize("ike", [{}, V1], ids=["ikev2", "ikev1"])
@pytest.mark.takes(45)
def test_a_peer_that_has_restarted_is_found_long_before_the_dpd_timeout(site, tenant, vm, ike):
    tunnel = established(Tunnel(tenant, ike=ike, dpd={"action": "hold", "interval": 300, "timeout": 900}), vm)
    site.stop(signal.SIGKILL)
    site.start()
    soon(lambda: tunnel.carries(vm), "traffic returns", extra=45)


@pytest.mark.slow
@pytest.mark.driver("vici", "starter")
@pytest.mark.takes(60)
def test_a_peer_that_forgets_the_next_ike_sa_half_made_gets_another(site, tenant, vm):
    """OpenIKED does this while it starts."""
    tunnel = established(Tunnel(tenant, dpd={"action": "hold", "interval": 300, "timeout": 900}), vm)
    with blocked(IKE_AUTH), Pinger(tunnel, vm):
        site.stop(signal.SIGKILL)
        site.start()
        soon(site.sas, "the site has answered IKE_SA_INIT", extra=60)
        site.stop(signal.SIGKILL)
        site.start()
    soon(lambda: tunnel.carries(vm), "traffic returns", extra=45)
