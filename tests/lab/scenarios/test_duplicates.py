"""The agent never fights a peer over how many SAs there are."""

import pytest

from lab import Tunnel, established, keeps_its_sas, soon, spis, throughout


@pytest.mark.parametrize(
    "difference",
    [
        pytest.param({"dpd": {"action": "hold", "interval": 20, "timeout": 120}}, id="dpd-interval"),
        pytest.param({"ike": {"lifetime": {"units": "seconds", "value": 7200}}}, id="ike-lifetime"),
        pytest.param({"esp": {"lifetime": {"units": "seconds", "value": 600}}}, id="ipsec-lifetime"),
    ],
)
def test_two_connections_to_a_peer_that_keeps_one_ike_sa(agent, site, tenant, vm, difference):
    """opnsense/core issue 3300 (the peer keeps one IKE SA an identity); MissionCriticalCloud/cosmic PR 542."""
    first = Tunnel(tenant, create=False)
    first.far_end["unique"] = "replace"
    second = first.sibling(**difference)
    established(first.create(), vm)
    before = spis(first)
    second.create()
    soon(lambda: second.carries(vm) and first.carries(vm), "both carry")
    assert before < spis(first) and len(site.sas(first.name)) == 1

    agent.stop()
    agent.start().wait_ready()
    old = spis(first)
    assert agent.ask("reset", second.connection.id).returncode == 0
    soon(lambda: spis(first) - old and second.carries(vm), "the second is negotiated anew")
    assert before < spis(first) and len(site.sas(first.name)) == 1


@pytest.fixture
def call_in(site, tunnel):
    """Has the site make an IKE SA of its own, as when both ends begin at once. Another DPD delay does that."""
    far_end = {**tunnel.far_end, "dpd_delay": "600", "children": {"twin": tunnel.far_end["children"][tunnel.name]}}
    site.load("twin", far_end, {"data": tunnel.site_psk.encode(), "owners": [tunnel.site_id, tunnel.address]})

    def call():
        far_end["dpd_delay"] = str(int(far_end["dpd_delay"]) + 1)
        site.load("twin", *site.connections["twin"])
        site.ask(lambda s: list(s.initiate({"child": "twin", "timeout": "-1"})))
        soon(lambda: len(site.children()) == 2, "the site makes another SA")
        return {child["spi-in"] for child in site.children()}

    return call


@pytest.mark.slow
@pytest.mark.driver("vici", "starter")
@pytest.mark.takes(90)
def test_of_two_sas_one_survives_unless_the_peer_makes_the_other_again(agent, site, tunnel, vm, call_in):
    """Found beside GoogleCloudPlatform/community PR 1155: charon ended one SA, and the agent the other."""
    pair = call_in()
    soon(lambda: agent.status() and len(site.children()) == 1, "one SA is ended", extra=30)
    (kept,) = site.children()
    assert kept["spi-in"] in pair and tunnel.carries(vm)

    pair = call_in()
    throughout(lambda: agent.status() and tunnel.carries(vm), 35, "traffic passes")
    soon(lambda: {child["spi-in"] for child in site.children()} == pair, "the peer has its way")


@pytest.mark.driver("vici", "starter")
@pytest.mark.takes(20)
def test_a_peer_may_have_an_ike_sa_for_each_connection(agent, site, tenant, vm):
    first = established(Tunnel(tenant), vm)
    second = Tunnel(tenant, peer=first.peer_address, psk=first.fields["psk"], initiator="response-only", create=False)
    second.far_end["dpd_delay"] = "600"
    second.configure_site()
    second.create()
    soon(lambda: agent.reason(second) == "waiting-for-peer", "the second connection is loaded")
    second.initiate_from_site()
    established(second, vm)
    keeps_its_sas(first, 12, "the first IKE SA is not replaced")
    assert len(site.sas(first.name) + site.sas(second.name)) == 2
