"""The counters hold every packet that has passed, whatever became of the SAs, the daemon and the agent."""

import time

import pytest

from lab import Pinger, Tunnel, established, kill, sh, soon, spis
from lab.agent import IN_DEBIAN13, METRICS
from lab.traffic import altered
from lab.tunnel import redundant_pair, renegotiated, with_peer_subnets

EACH_DRIVER = ["vici", *(pytest.param(name, marks=pytest.mark.kernel) for name in ("vici", "starter", "libreswan"))]
SIZE = 1000


def counts(agent, tunnel):
    """Packets in and out, and then bytes."""
    names = [
        (f"connection_{unit}_total", f'direction="{way}"') for unit in ("packets", "bytes") for way in ("in", "out")
    ]
    return [sum(agent.metric(name, tunnel.connection.id, way)) for name, way in names]


def grown(agent, tunnel, before):
    return [now - then for now, then in zip(counts(agent, tunnel), before, strict=True)]


def send(vm, host, count):
    """The first ping goes alone: conntrack drops one of two packets that begin an ICMP flow at the same moment.

    ping waits only two round trips for its last answer, so the VM's kernel is asked whether all have come.
    """

    def answers():
        return int(sh("gw1", f"ip netns exec {vm} nstat -asz IcmpInEchoReps").stdout.split()[2])

    before = answers()
    sh("gw1", f"ip netns exec {vm} ping -q -c{count} -A -i5 -W10 -s{SIZE - 28} {host}")
    soon(lambda: answers() - before == count, "every ping is answered")


@pytest.mark.takes(20)
@pytest.mark.parametrize("driver", EACH_DRIVER)
def test_every_packet_counts_across_rekeys_resets_crashes_and_restarts(driver, reconfigure, agent, tenant, vm):
    reconfigure(METRICS)
    tunnel, sibling = (established(Tunnel(tenant), vm) for _ in range(2))

    def crash():
        old = spis(tunnel)
        kill(agent.daemon_pids(tenant.namespace))
        soon(lambda: spis(tunnel) - old, "the next daemon has an SA")

    disturbances = [
        lambda: renegotiated(tunnel, tunnel.rekey_from_site),
        lambda: renegotiated(tunnel, lambda: agent.ask("reset", tunnel.connection.id)),
        crash,
        lambda: (agent.stop(), send(vm, tunnel.remote_hosts[0], 20), agent.start().wait_ready()),
        sibling.delete,
    ]
    before, of_sibling = counts(agent, tunnel), counts(agent, sibling)
    for disturb in disturbances:
        assert counts(agent, sibling) == of_sibling
        send(vm, tunnel.remote_hosts[0], 20)
        disturb()
        soon(lambda: agent.shown(tunnel).get("tunnel") and not agent.shown(tunnel)["inherited"], "the agent has the SA")
    listing = f"ip netns exec {tenant.namespace} nft list ruleset"
    soon(lambda: sibling.connection.id not in sh("gw1", listing).stdout, "a deleted connection's counters go")
    assert grown(agent, tunnel, before) == [120, 120, 120 * SIZE, 120 * SIZE]
    assert agent.shown(tunnel)["traffic"]["bytes_out"] == counts(agent, tunnel)[3]


@pytest.mark.slow
@pytest.mark.driver("vici")
def test_an_older_nft_can_read_and_replace_a_newer_ones_rules(binary, reconfigure, agent, tenant, vm):
    """kubernetes/kubernetes issue 136786: nft 1.0.6 crashes on most maps that 1.1.3 has made."""
    agent.wipe()
    reconfigure(METRICS, command=f"{IN_DEBIAN13} {binary}")
    first = established(Tunnel(tenant), vm)
    assert first.connection.id in sh("gw1", f"ip netns exec {tenant.namespace} nft list ruleset").stdout
    before = counts(agent, first)
    send(vm, first.remote_hosts[0], 10)

    reconfigure(METRICS, command=binary)
    second = established(Tunnel(tenant), vm)
    of_second = counts(agent, second)
    for tunnel in (first, second):
        send(vm, tunnel.remote_hosts[0], 20)
    assert [grown(agent, first, before)[:2], grown(agent, second, of_second)[:2]] == [[30, 30], [20, 20]]


@pytest.mark.kernel
def test_a_packet_counts_for_the_connection_that_carries_it(reconfigure, agent, tenant, vm):
    reconfigure(METRICS)
    preferred, standby = redundant_pair(tenant)
    narrow = Tunnel(tenant, create=False)
    narrow.remote_hosts = [preferred.remote_hosts[0] + "29"]
    sh("site", f"ip addr replace {narrow.remote_hosts[0]} dev lo")
    with_peer_subnets(narrow, [preferred.remote_cidrs[0].replace("0/24", "128/25")])
    for tunnel in (preferred, narrow):
        established(tunnel.create(), vm)
    before = {tunnel: counts(agent, tunnel) for tunnel in (preferred, narrow)}
    send(vm, preferred.remote_hosts[0], 10)
    send(vm, narrow.remote_hosts[0], 20)
    assert [grown(agent, tunnel, before[tunnel])[:2] for tunnel in before] == [[10, 10], [20, 20]]

    established(standby.create())
    soon(lambda: agent.shown(standby)["standby_for"] and not agent.shown(preferred)["standby_for"], "one stands by")

    def surplus():
        """What each counter has beyond the count of its own SAs."""
        return [
            shown["traffic"][way] - shown["tunnel"][way]
            for shown in map(agent.shown, (preferred, standby))
            for way in ("bytes_in", "bytes_out")
        ]

    def agree():
        before = surplus()
        send(vm, preferred.remote_hosts[0], 10)
        time.sleep(1.1)  # The agent asks a daemon for its counts at most once a second.
        return surplus() == before

    soon(agree, "each counter grows with its own SAs")


def test_what_the_firewall_drops_is_counted_and_not_billed(reconfigure, agent, tenant, vm):
    reconfigure(METRICS)
    tunnel = Tunnel(tenant, admin_state_up=False)
    dropped = ("router_dropped_packets_total", tenant.router.id, 'cause="firewall-clear-out"')
    soon(lambda: agent.metric(*dropped) == [0], "the counter is there")
    with Pinger(tunnel, vm):
        soon(lambda: agent.metric(*dropped)[0] > 3, "pings without a tunnel are dropped")
    assert counts(agent, tunnel) == [0, 0, 0, 0]


@pytest.mark.kernel
@pytest.mark.parametrize(("cause", "change"), [("integrity", "@th,320,32 set 0"), ("replay", "esp sequence set 1")])
def test_what_the_kernel_drops_is_counted_and_diagnosed(reconfigure, agent, tenant, vm, cause, change):
    reconfigure(METRICS)
    tunnel = established(Tunnel(tenant), vm)
    dropped = ("router_dropped_packets_total", tenant.router.id, f'cause="{cause}"')
    assert agent.metric(*dropped) == [0]
    with altered(f"meta l4proto esp {change}"), Pinger(tunnel, vm):
        soon(lambda: agent.metric(*dropped)[0] > 3, "the kernel's drops are counted")
        soon(lambda: f"Likeliest cause: {cause}" in agent.ask("diagnose", tunnel.connection.id).stdout, "it is named")
