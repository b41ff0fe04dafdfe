"""Measures agents one after the other in one lab, on the same routers.

make bench ARGS="--routers 20 python=python ours=/path/to/binary"
"""

import argparse
import json
import random
import signal
import statistics
import sys
import time

from lab import Agent, Site, Tenant, Tunnel, pss_mib, sh, until

KEYS = "'\"neutron:ovn-vpnagent-id\"' '\"neutron:ovn-vpnagent-sb-cfg\"'"


def forget_everything(agent, site, keep_files=False):
    if keep_files:
        agent.power_cycle()
    else:
        agent.wipe()
    site.stop(signal.SIGKILL)
    site.start()
    time.sleep(3)


def all_up(agent, site, tunnels):
    started = time.monotonic()
    agent.start()
    until(
        lambda: len({child["connection"] for child in site.children()}) >= len(tunnels),
        60 + 30 * len(tunnels),
        "every tunnel is up",
        pause=0.1,
    )
    return time.monotonic() - started


def registration(agent):
    sh("control", f"ovn-sbctl remove Chassis_Private gw1 external_ids {KEYS}")
    started = time.monotonic()
    agent.start()
    sh(
        "control",
        "ovn-sbctl --timeout=90 wait-until Chassis_Private gw1 'external_ids:\"neutron:ovn-vpnagent-sb-cfg\"!=none'",
    )
    return time.monotonic() - started


def new_connection(tenant):
    """Seconds from the API's answer to an SA at the site, and to ACTIVE in Neutron."""
    tunnel = Tunnel(tenant)
    answered = time.monotonic()
    to_sa = until(tunnel.children, 300, "the SA is up")
    until(lambda: tunnel.status() == "ACTIVE", 600, "it is ACTIVE", pause=0.1)
    return tunnel, to_sa, time.monotonic() - answered


def measure(agent, site, tunnels, spares, idle):
    figures = {"start to registered, s": registration(agent)}
    forget_everything(agent, site)
    figures["empty chassis to all tunnels up, s"] = all_up(agent, site, tunnels)
    until(lambda: all(t.status() == "ACTIVE" for t in tunnels), 900, "all are ACTIVE", pause=1)
    time.sleep(10)
    before = agent.cpu_seconds()
    time.sleep(idle)
    figures["idle CPU, % of a core"] = 100 * (agent.cpu_seconds() - before) / idle
    figures["agent and helpers, PSS MiB"] = pss_mib(agent.own_pids())
    figures["IPsec daemons per router, PSS MiB"] = pss_mib(agent.daemon_pids()) / len(tunnels)

    samples = []
    for spare in spares:
        time.sleep(random.uniform(0, 5))
        tunnel, to_sa, to_active = new_connection(spare)
        time.sleep(random.uniform(0, 5))
        site.forget(tunnel.name)
        samples.append((to_sa, to_active, until(lambda: tunnel.status() == "DOWN", 600, "it is DOWN", pause=0.1)))
        tunnel.delete(site_too=False)
        until(lambda: spare.namespace not in agent.namespaces(), 600, "it is gone", pause=0.5)
    names = ("new connection to SA, s", "new connection to ACTIVE, s", "peer hangs up to DOWN, s")
    figures.update(zip(names, map(statistics.median, zip(*samples, strict=True)), strict=True))

    forget_everything(agent, site, keep_files=True)
    figures["reboot to all tunnels up, s"] = all_up(agent, site, tunnels)
    forget_everything(agent, site)
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("agents", nargs="+", metavar="NAME=COMMAND", help="COMMAND 'python' is the Python agent")
    parser.add_argument("--routers", type=int, default=20)
    parser.add_argument("--samples", type=int, default=3)
    parser.add_argument("--idle", type=int, default=120, metavar="SECONDS")
    arguments = parser.parse_args()
    agents = {name: Agent(command=command) for name, command in (item.split("=", 1) for item in arguments.agents)}

    site = Site().start()
    first = next(iter(agents.values())).start().wait_alive()
    tenants = [Tenant(site) for _ in range(arguments.routers + arguments.samples)]
    first.stop()
    tunnels = [Tunnel(tenant) for tenant in tenants[: arguments.routers]]
    results = {}
    for name, agent in agents.items():
        print(f"measuring {name}", file=sys.stderr)
        results[name] = measure(agent, site, tunnels, tenants[arguments.routers :], arguments.idle)
    site.stop()
    print(json.dumps({"routers": arguments.routers, **results}, indent=1))


if __name__ == "__main__":
    main()
