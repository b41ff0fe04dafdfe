"""Measures agents one after the other in one lab, on the same routers.

make bench ARGS="--routers 20 python=python ours=/path/to/binary"
"""

import argparse
import collections
import json
import os
import random
import signal
import statistics
import sys
import time
from collections.abc import Callable

from lab import Agent, Site, Tenant, Tunnel, pss_mib, sh, sql, until
from lab.hosts import cpu_by_group

KEYS = "'\"neutron:ovn-vpnagent-id\"' '\"neutron:ovn-vpnagent-sb-cfg\"'"
# How the names of each party's processes start.
PARTIES = {
    "Neutron's API": ("uwsgi",),
    "Neutron's RPC, MariaDB and RabbitMQ": ("neutron-rpc", "neutron-server", "mariadbd", "beam"),
    "OVS and OVN": ("ovs", "ovn"),
    "IKE, both ends": ("charon", "starter"),
}
Figures = dict[str, float | dict[str, float]]


def cpu_by_party(agent: Agent) -> collections.Counter[str]:
    return cpu_by_group(PARTIES, dict.fromkeys(agent.own_pids() if agent.running() else (), "the agent"))


def accounted(agent: Agent, name: str, step: Callable[[], float]) -> Figures:
    """A step's seconds, and the CPU seconds that each party used meanwhile."""
    before = cpu_by_party(agent)
    took = step()
    used = {party: round(seconds, 2) for party, seconds in (cpu_by_party(agent) - before).items()}
    return {f"{name}, s": round(took, 3), f"{name}, CPU s": used}


def wait_for_status(tunnel: Tunnel, status: str) -> float:
    """In the database: asking the API this often would slow down what is measured."""
    query = "select status from ipsec_site_connections where id = %s"
    return until(lambda: sql(query, tunnel.connection.id) == ((status,),), 600, f"it is {status}")


def forget_everything(agent: Agent, site: Site, keep_files: bool = False) -> None:
    if keep_files:
        agent.power_cycle()
    else:
        agent.wipe()
    site.stop(signal.SIGKILL)
    site.start()
    wait_for_quiet(agent)


def wait_for_quiet(agent: Agent) -> None:
    """Neutron works for seconds on ports that have come up or gone down."""
    while True:
        before = cpu_by_party(agent)
        time.sleep(1)
        if (cpu_by_party(agent) - before)["Neutron's API"] < 0.05:
            return


def all_up(agent: Agent, site: Site, tunnels: list[Tunnel]) -> float:
    started = time.monotonic()
    agent.start()
    until(
        lambda: len({child["connection"] for child in site.children()}) >= len(tunnels),
        60 + 60 * len(tunnels),
        "every tunnel is up",
        pause=0.005 * len(tunnels),
    )
    return time.monotonic() - started


def drop_from_page_cache(path: str) -> None:
    """A file that was just written is cached in larger pieces than one that is read, and then more of it is mapped."""
    with open(path, "rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def registration(agent: Agent) -> float:
    sh("control", f"ovn-sbctl remove Chassis_Private gw1 external_ids {KEYS}")
    started = time.monotonic()
    agent.start()
    sh(
        "control",
        "ovn-sbctl --timeout=90 wait-until Chassis_Private gw1 'external_ids:\"neutron:ovn-vpnagent-sb-cfg\"!=none'",
    )
    return time.monotonic() - started


def one_connection(agent: Agent, site: Site, tunnel: Tunnel) -> Figures:
    """On a router that has none, counted from the API's answer."""
    wait_for_quiet(agent)
    time.sleep(random.uniform(0, 5))
    figures = {}

    def connect() -> float:
        tunnel.create()
        to_sa = figures["new connection to SA, s"] = round(until(tunnel.children, 300, "the SA is up"), 3)
        return to_sa + wait_for_status(tunnel, "ACTIVE")

    def hang_up() -> float:
        site.forget(tunnel.name)
        return wait_for_status(tunnel, "DOWN")

    figures.update(accounted(agent, "new connection to ACTIVE", connect))
    wait_for_quiet(agent)
    time.sleep(random.uniform(0, 5))
    figures.update(accounted(agent, "peer hangs up to DOWN", hang_up))
    return figures


def sampled(agent: Agent, site: Site, spares: list[Tenant]) -> Figures:
    """The Python agent at times never reports a status, which must not cost the whole run."""
    samples = []
    for tenant in spares:
        tunnel = Tunnel(tenant, create=False)
        try:
            samples.append(one_connection(agent, site, tunnel))
        except AssertionError as error:
            print(f"== bench: gave up a sample: {error}", file=sys.stderr)
        tunnel.delete(site_too=False)
        until(lambda gone=tenant.namespace: gone not in agent.namespaces(), 600, "it is gone", pause=0.5)
    return {"samples given up": len(spares) - len(samples), **(median(samples) if samples else {})}


def median(samples: list[Figures]) -> Figures:
    def of(name: str) -> float | dict[str, float]:
        values = [sample.get(name, 0) for sample in samples]
        return median(values) if isinstance(values[0], dict) else statistics.median(values)

    return {name: of(name) for name in samples[0]}


def measure(agent: Agent, site: Site, tunnels: list[Tunnel], spares: list[Tenant], idle: int) -> Figures:
    figures = accounted(agent, "start to registered", lambda: registration(agent))
    forget_everything(agent, site)
    figures.update(accounted(agent, "empty chassis to all tunnels up", lambda: all_up(agent, site, tunnels)))
    for tunnel in tunnels:
        wait_for_status(tunnel, "ACTIVE")
    time.sleep(10)
    before = agent.cpu_seconds()
    time.sleep(idle)
    figures["idle CPU, % of a core"] = round(100 * (agent.cpu_seconds() - before) / idle, 3)
    figures["agent and helpers, PSS MiB"] = round(pss_mib(agent.own_pids()), 1)
    figures["IPsec daemons per router, PSS MiB"] = round(pss_mib(agent.daemon_pids()) / len(tunnels), 2)
    figures.update(sampled(agent, site, spares))
    print(json.dumps(figures), file=sys.stderr)

    forget_everything(agent, site, keep_files=True)
    figures.update(accounted(agent, "reboot to all tunnels up", lambda: all_up(agent, site, tunnels)))
    forget_everything(agent, site)
    return figures


def ratios(first: Figures, second: Figures) -> Figures:
    """A figure of zero is below what the clock can show, and has no ratio."""
    both = {name: one for name, one in first.items() if name in second and one and not isinstance(one, dict)}
    return {name: round(second[name] / one, 1) for name, one in both.items()}


def main() -> None:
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
        print(f"== bench: measuring {name}", file=sys.stderr)
        sql("update ipsec_site_connections set status = 'PENDING_CREATE'")
        if os.path.isfile(agent.command):
            drop_from_page_cache(agent.command)
        results[name] = measure(agent, site, tunnels, tenants[arguments.routers :], arguments.idle)
        print(json.dumps(results[name]), file=sys.stderr)
    site.stop()
    if len(results) == 2:
        results[" / ".join(reversed(results))] = ratios(*results.values())
    print(json.dumps({"routers": arguments.routers, **results}, indent=1))


if __name__ == "__main__":
    main()
