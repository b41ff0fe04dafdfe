"""The agent outlasts whatever it depends on."""

import pytest

from lab import Tunnel, established, lossless, soon, spis, throughout


def link_is(agent, name, up):
    return agent.link(name).get("up") is up


@pytest.mark.takes(80)
@pytest.mark.ovn
def test_started_before_all_else_it_says_what_it_waits_for(reconfigure, agent, outage, tenant, vm):
    """LP 2162982 (neutron-vpnaas 8f7a37e21): a cast that came before the OVSDB connections broke its handler.
    vexxhost/atmosphere PR 3587: with no RPC server, the pod restarted endlessly.
    """
    agent.stop()
    tunnel = Tunnel(tenant)
    outage.begin("api", "rpc", "rabbit", "sb", "gw1-ovsdb")
    log = agent.follow_log()
    agent.config = "[DEFAULT]\nrpc_response_timeout = 3"
    agent.start()
    for link, server, named in [
        ("ovs", "gw1-ovsdb", "db.sock"),
        ("southbound", "sb", "6642"),
        ("rabbitmq", "rabbit", "5672"),
        ("neutron", "rpc", "ipsec_driver"),
    ]:
        soon(lambda: link_is(agent, link, False) and named in log(), f"it says that it waits for {named}")
        said = log().count(named)
        throughout(lambda: log().count(named) == said and agent.running(), 4, "it does not say so at each retry")
        assert agent.ask("health").returncode != 0
        assert agent.ask("health", "--liveness").returncode == 0
        outage.end(server)
        soon(lambda: link_is(agent, link, True), f"it carries on when {server} arrives", extra=45)
    outage.end()
    established(tunnel, vm, extra=45)


@pytest.mark.ovn
def test_a_local_ovs_outage_takes_no_tunnel_down(tunnel, tenant, agent, vm, outage):
    before = spis(tunnel)
    outage.begin("gw1-ovsdb")
    soon(lambda: link_is(agent, "ovs", False), "the agent notices")
    second = Tunnel(tenant)
    # No ping here: without its database, ovs-vswitchd stops running the userspace datapath.
    throughout(lambda: spis(tunnel) == before, 5, "the SA needs no database")
    outage.end()
    soon(lambda: link_is(agent, "ovs", True), "the agent reconnects", extra=30)
    established(second, vm, extra=30)
    assert spis(tunnel) == before and tunnel.status() == "ACTIVE" and tunnel.carries(vm)


@pytest.mark.takes(30)
@pytest.mark.ovn("the L3 profile's API process also answers the agent")
def test_a_change_made_while_neutron_does_not_answer_is_caught_up_with(reconfigure, tunnel, agent, vm, outage):
    """vexxhost/atmosphere PR 3587: with no RPC server, the pod restarted endlessly."""
    reconfigure("[DEFAULT]\nrpc_response_timeout = 3")
    agent.wait_ready()
    outage.begin("rpc")
    with lossless(tunnel, vm):
        tunnel.edit(admin_state_up=False)
        soon(lambda: link_is(agent, "neutron", False), "the agent notices")
    outage.end()
    soon(lambda: not tunnel.children() and tunnel.status() == "DOWN", "the change takes effect", extra=45)


@pytest.mark.takes(35)
@pytest.mark.core
def test_status_missed_in_a_broker_outage_arrives(tunnel, agent, site, vm, outage):
    """LP 2068630 and 1905965 (oslo.messaging 0d3338fd, 4937949d): queues were lost with the broker node that held
    them.
    """
    before = spis(tunnel)
    outage.begin("rabbit")
    throughout(lambda: spis(tunnel) == before and tunnel.carries(vm), 5, "the tunnel needs no broker")
    site.forget(tunnel.name)
    soon(lambda: agent.shown(tunnel)["status"] == "DOWN", "the agent has something to report")
    outage.end()
    soon(lambda: tunnel.status() == "DOWN", "the report arrives", extra=90)
    tunnel.configure_site(tunnel.fields["psk"])
