"""One bad pair of subnets, or one bad connection, harms nothing else."""

import contextlib
import threading

import pytest
import vici

from lab import Tunnel, blocked, established, keeps_its_sas, soon, spis, until, withheld

V1 = {"ike_version": "v1"}
DPD = {"action": "hold", "interval": 5, "timeout": 20}
QUICK_DPD = {"action": "restart", "interval": 2, "timeout": 10}


def no_refusals(tunnel):
    """Has the site keep its IKEv1 error notices to itself. Its liveness checks are longer, and pass."""
    # An informational exchange (5) of 92 bytes, with and without the marker of port 4500.
    sender = f"ip saddr {tunnel.peer_address}"
    stack = contextlib.ExitStack()
    stack.enter_context(withheld(f"{sender} udp sport 4500 @th,64,32 0 @th,240,8 5 udp length 104"))
    stack.enter_context(withheld(f"{sender} udp sport 500 @th,208,8 5 udp length 100"))
    return stack


@pytest.mark.takes(25)
def test_a_second_subnet_refused_for_its_pfs_group_says_so(agent, tenant, vm):
    """strongswan issue 2269: a FortiGate takes the first subnet, and answers the next with NO_PROPOSAL_CHOSEN."""
    tunnel = Tunnel(tenant, remotes=2, esp_proposal="aes128-sha256-modp3072", create=False)
    tunnel.split_site()
    established(tunnel.create(), vm)
    soon(lambda: "NO_PROPOSAL_CHOSEN" in agent.warnings(tunnel).get("missing-pair", ""), "the refusal is shown")
    keeps_its_sas(tunnel, 15, "the first subnet keeps its SA")
    assert agent.shown(tunnel)["tunnel"]["missing_pairs"] == [["10.1.0.0/24", tunnel.remote_cidrs[1]]]
    assert f"{tunnel.remote_cidrs[1]} has no SA: no-esp-proposal" in agent.ask("status", tunnel.connection.id).stdout


@pytest.mark.parametrize(
    "manner, unknown",
    [
        pytest.param("refuses", 0, id="refuses-first", marks=pytest.mark.slow),
        pytest.param("refuses", 1, id="refuses-last", marks=pytest.mark.slow),
        pytest.param("ignores", 0, id="ignores-first"),
        pytest.param("ignores", 1, id="ignores-last", marks=pytest.mark.slow),
    ],
)
@pytest.mark.takes(50)
def test_an_ikev1_peer_that_lacks_one_subnet_still_carries_the_other(agent, tenant, vm, manner, unknown):
    """xelerance/Openswan issue 191: a Cisco leaves quick mode unanswered. libreswan issue 930: one subnet too many."""
    tunnel = Tunnel(tenant, ike=V1, remotes=2, dpd=DPD, create=False)
    known = 1 - unknown
    tunnel.far_end["children"][tunnel.name]["local_ts"] = [tunnel.remote_cidrs[known]]
    tunnel.configure_site()
    with no_refusals(tunnel) if manner == "ignores" else contextlib.nullcontext():
        tunnel.create()
        soon(lambda: tunnel.carries(vm, known), "the subnet that both ends know is reached")
        keeps_its_sas(tunnel, 35, "it keeps its SA")
        assert tunnel.carries(vm, known)
        warning = agent.warnings(tunnel)["missing-pair"]
    assert f"{tunnel.remote_cidrs[unknown]} has no SA: selectors-refused" in warning
    assert ("does not answer" in warning) == (manner == "ignores")


@pytest.mark.slow
@pytest.mark.takes(50)
def test_an_ikev1_connection_that_the_peer_ignores_costs_its_sibling_nothing(agent, tenant, vm):
    good = established(Tunnel(tenant, ike=V1, dpd=DPD), vm)
    bad = good.sibling(ike=V1, dpd=DPD)
    del good.far_end["children"][bad.name]
    good.configure_site()
    with no_refusals(good):
        bad.create()
        keeps_its_sas(good, 40, "the working connection keeps its SA")
        assert good.carries(vm)
        assert (agent.reason(good), agent.reason(bad)) == (None, "selectors-refused")


@pytest.mark.slow
@pytest.mark.takes(45)
def test_a_dead_peer_is_found_while_another_peer_keeps_failing(agent, site, tenant, vm):
    good = established(Tunnel(tenant, dpd=QUICK_DPD), vm)
    bad = Tunnel(tenant, initiator="response-only", site_psk="wrong")
    soon(lambda: agent.reason(bad) == "waiting-for-peer", "the second connection is loaded")

    def attempt():
        with contextlib.suppress(vici.exception.CommandException):
            site.ask(lambda s: list(s.initiate({"child": bad.name, "timeout": "2000"})))

    def keep_trying():
        while not stop.wait(3):
            attempt()

    for _ in range(300):
        attempt()
    stop, retries = threading.Event(), threading.Thread(target=keep_trying)
    retries.start()
    try:
        with blocked(f"ip daddr {good.peer_address}"):
            until(lambda: good.status() == "DOWN", 40, "DOWN, with a DPD timeout of 10 s", pause=1)
    finally:
        stop.set()
        retries.join()


@pytest.mark.slow
@pytest.mark.driver("vici")
@pytest.mark.takes(200)
def test_one_connection_too_many_is_refused_alone(agent, tunnel, vm):
    before = spis(tunnel)
    large = [tunnel.sibling(remotes=250).create() for _ in range(8)]
    soon(lambda: large[-1].status() == "ERROR", "the last connection is refused", extra=30)
    assert "512 KiB" in agent.shown(large[-1])["detail"]
    assert [agent.shown(each)["status"] for each in (tunnel, large[0])] == ["ACTIVE"] * 2
    assert before <= spis(tunnel) and tunnel.carries(vm)
