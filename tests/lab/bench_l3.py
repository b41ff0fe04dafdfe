"""Measures this agent and the L3 agent's vpnaas extension, one after the other, on the same routers."""

import argparse
import json
import statistics
import subprocess
import sys
import time

from bench import wait_for_status
from lab import Agent, L3Agent, L3Tenant, Site, Tunnel, enter, sh, until
from lab.legacy import EXTENSION, hide_the_sites_hosts, wait_for_agents

HOSTS = ("gw1", "gw2")
Figures = dict[str, float]


def passes(tunnel: Tunnel, vm: str) -> bool:
    return sh("gw1", f"ip netns exec {vm} ping -c1 -W0.03 {tunnel.remote_hosts[0]}", check=False).returncode == 0


def new_connection(tenant: L3Tenant) -> Figures:
    """On a router that has none, counted from the API's answer."""
    tunnel = Tunnel(tenant)
    to_sa = until(tunnel.children, 300, "the SA is up")
    figures = {
        "new connection to SA, s": to_sa,
        "new connection to ACTIVE, s": to_sa + wait_for_status(tunnel, "ACTIVE"),
    }
    tunnel.delete()
    until(lambda: not Agent().daemon_pids(tenant.namespace), 300, "the daemon has gone", pause=0.5)
    return figures


def failover(tunnel: Tunnel, vm: str) -> Figures:
    """keepalived adds the address, and the L3 agent then sets its port up."""
    tenant = tunnel.tenant
    until(lambda: passes(tunnel, vm), 300, "the tunnel is up")
    old = tenant.primary()
    (new,) = set(HOSTS) - {old}
    monitor = [*enter(new), "ip", "-n", tenant.namespace, "-oneline", "monitor", "address", "link"]
    with subprocess.Popen(monitor, stdout=subprocess.PIPE, text=True) as changes:
        tenant.set_vrrp(old, "down")
        began = time.monotonic()
        next(line for line in changes.stdout if f" {tenant.address}/" in line)
        added = time.monotonic()
        if "UP" not in tenant.inside("ip -br link | grep ^qg- | grep -o '<.*>'", new).stdout:
            next(line for line in changes.stdout if " qg-" in line and ",UP" in line)
        usable = time.monotonic()
        changes.kill()
    try:
        until(lambda: passes(tunnel, vm), 90, "the tunnel is back")
        back = time.monotonic()
    finally:
        tenant.set_vrrp(old, "up")
    # Both L3 agents go on working on the change for some seconds.
    time.sleep(10)
    return {
        "HA gap, s": back - began,
        "of that, from the address being added, s": back - added,
        "of that, from its port being up, s": back - usable,
    }


def measure(plain: L3Tenant, redundant: L3Tenant, vm: str, samples: int) -> tuple[Figures, bool]:
    """Returns the medians, and whether every failover was measured."""
    connections = [new_connection(plain) for _ in range(samples)]
    tunnel = Tunnel(redundant)
    failovers = []
    try:
        while len(failovers) < samples:
            failovers.append(failover(tunnel, vm))
    except AssertionError as error:
        print(f"== bench: gave up at failover {len(failovers) + 1}: {error}", file=sys.stderr)
    tunnel.delete()
    print(json.dumps([*connections, *failovers]), file=sys.stderr)
    medians = {
        name: round(statistics.median(sample[name] for sample in kind), 2)
        for kind in (connections, failovers)
        if kind
        for name in kind[0]
    }
    return medians, len(failovers) == samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--no-extension", action="store_true", help="measure only this agent")
    arguments = parser.parse_args()

    wait_for_agents()
    hide_the_sites_hosts()
    site, agents = Site().start(), [Agent(host).start().wait_ready() for host in HOSTS]
    plain, redundant = L3Tenant(site), L3Tenant(site, ha=True)
    plain.settle_on(agents[0])
    for host in HOSTS:
        redundant.prepare(host)
    vm = redundant.add_vm()
    results, is_complete = {}, {}
    results["ours"], is_complete["ours"] = measure(plain, redundant, vm, arguments.samples)
    for agent in agents:
        until(lambda agent=agent: not agent.namespaces(), 60, "the agent has let go")
        agent.stop()
    if not arguments.no_extension:
        for host in HOSTS:
            L3Agent(host).restart(EXTENSION)
        results["extension"], is_complete["extension"] = measure(plain, redundant, vm, arguments.samples)
    site.stop()
    print(json.dumps(results, indent=1))
    if given_up := [name for name in results if not is_complete[name]]:
        sys.exit(f"bench: not every failover was measured for: {', '.join(given_up)}")


if __name__ == "__main__":
    main()
