"""Two connections for the same subnets, as AWS and Azure hand out. The site has an address for each."""

import pytest

from lab import Pinger, Tunnel, blocked, established, keeps_its_sas, lossless, sh, soon, throughout
from lab.tunnel import redundant_pair


def counted_at_site(tunnel, direction):
    return sum(int(child[f"packets-{direction}"]) for child in tunnel.children())


def sends(agent, sender, standby, vm):
    """Whether the agent shows these roles, and a ping takes that way."""
    roles = [agent.shown(tunnel).get("standby_for") for tunnel in (sender, standby)]
    before = counted_at_site(sender, "in"), counted_at_site(standby, "in")
    return (
        roles == [None, sender.connection.id]
        and sender.carries(vm)
        and counted_at_site(sender, "in") > before[0]
        and counted_at_site(standby, "in") == before[1]
    )


@pytest.mark.driver("vici", "starter")
@pytest.mark.takes(50)
@pytest.mark.parametrize("version", ["v2", pytest.param("v1", marks=pytest.mark.slow)])
def test_the_preferred_connection_sends_while_its_peer_answers(agent, tenant, vm, version):
    first, second = redundant_pair(tenant, ike={"ike_version": version})
    established(first.create(), vm)
    established(second.create())
    soon(lambda: sends(agent, first, second, vm), "the first name is preferred, although its SA was older")
    assert "Standby" in agent.ask("status", second.connection.id).stdout
    keeps_its_sas(first, 3, "the preferred SA is renewed only once")

    with Pinger(first, vm), blocked(f"ip daddr {first.peer_address}"):
        soon(lambda: agent.shown(first)["standby_for"], "the other takes over before the DPD timeout", extra=40)
        soon(lambda: second.carries(vm), "the other carries")
    soon(lambda: sends(agent, first, second, vm), "the preferred one is back", extra=60)

    first.edit(name="tunnel 3")
    soon(lambda: sends(agent, second, first, vm), "a new name changes the preference")
    second.delete()
    soon(lambda: first.carries(vm) and not agent.shown(first)["standby_for"], "the remaining one sends")


@pytest.mark.kernel
@pytest.mark.parametrize("driver", ["vici", "starter"])
def test_replies_are_accepted_on_the_standby_and_from_no_other_peer(driver, agent, tenant, vm):
    first, second = redundant_pair(tenant)
    second.far_end["children"][second.name]["priority"] = "1"
    second.configure_site()
    established(first.create(), vm)
    established(second.create())
    soon(lambda: sends(agent, first, second, vm), "the first sends")
    replies = counted_at_site(second, "out")
    with lossless(first, vm):
        keeps_its_sas(first, 25, "an SA that gets its answers through the other is no black hole")
    assert counted_at_site(second, "out") > replies and agent.warnings(first) == {}

    # The site sends the same subnets through the SA of a third connection, which is not for them.
    third = established(Tunnel(tenant), vm)
    (child,) = third.children()
    selector = f"src {first.remote_hosts[0]}/32 dst {tenant.vm_address(vm)}/32 dir out"
    template = f"src {third.peer_address} dst {tenant.address} proto esp mode tunnel reqid {child['reqid'].decode()}"
    sh("site", f"ip xfrm policy add {selector} priority 0 tmpl {template}")
    try:
        throughout(lambda: not first.carries(vm), 3, "the reply is dropped")
        assert counted_at_site(third, "out") > int(child["packets-out"])
    finally:
        sh("site", f"ip xfrm policy delete {selector}")


@pytest.mark.kernel
@pytest.mark.driver("libreswan")
def test_under_libreswan_the_two_take_turns(agent, tenant, vm):
    first, second = redundant_pair(tenant, dpd={"action": "hold", "interval": 2, "timeout": 10})
    established(first.create(), vm)
    with lossless(first, vm):
        second.create()
        soon(lambda: agent.shown(second).get("standby_for") == first.connection.id, "the second waits")
        keeps_its_sas(first, 5, "the two do not fight")
    assert not second.children()

    with blocked(f"ip daddr {first.peer_address}"):
        established(second, vm)
        assert agent.shown(first)["standby_for"] == second.connection.id
    keeps_its_sas(second, 5, "the second keeps its turn")
