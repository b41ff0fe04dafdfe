"""Measures the agent with more and more routers of four connections each."""

import argparse
import collections
import concurrent.futures
import functools
import json
import os
import statistics
import sys
import time
from pathlib import Path

from lab import Agent, pss_mib, sh, until
from lab.hosts import cpu_by_group

from .fleet import Fleet
from .support import support
from .usage import cpu_seconds, helpers_cpu_seconds, resources_in_use, wait_for_a_quiet_machine

Figures = dict[str, float]
# The agent takes one more look at each daemon once that has been quiet for 15 to 30 s.
SETTLING_SECONDS = 35
COLD_START = "cold start to all ACTIVE, s"


def rest(fleet: Fleet) -> None:
    """Waits for a second in which the agent calls nobody and does next to nothing."""
    while True:
        before = cpu_seconds(fleet.agent), fleet.calls.total()
        time.sleep(1)
        if cpu_seconds(fleet.agent) - before[0] < 0.01 and fleet.calls.total() == before[1]:
            return


def slowest_heartbeat(fleet: Fleet) -> float:
    """Counts from when a bump reaches the Southbound database. The agent spreads its answers over 3 s."""
    slowest = 0.0
    while not fleet.is_true():
        wanted = fleet.agent.acknowledged() + 1
        sh("control", f"ovn-nbctl set NB_Global . nb_cfg={wanted}; ovn-sbctl wait-until SB_Global . nb_cfg={wanted}")
        slowest = max(slowest, until(lambda n=wanted: fleet.agent.acknowledged() == n, 60, "the heartbeat", pause=0.2))
    return slowest


def cold_start(fleet: Fleet, size: int) -> Figures:
    fleet.grow(size)
    wait_for_a_quiet_machine()
    before = cpu_by_group()
    fleet.agent.start()

    def until_active() -> Figures:
        took = fleet.wait_until_true()
        own, helpers = cpu_seconds(fleet.agent), helpers_cpu_seconds(fleet.agent)
        others = {f"CPU of {name}, s": used for name, used in (cpu_by_group() - before).most_common(8)}
        return {
            COLD_START: took,
            "the agent's CPU in that, s": own,
            "nft's CPU in that, s": helpers,
            "their share of the machine, %": 100 * (own + helpers) / (took * os.cpu_count()),
            **others,
        }

    with concurrent.futures.ThreadPoolExecutor() as pool:
        figures = pool.submit(until_active)
        until(lambda: fleet.agent.acknowledged() >= 0, 60, "it registers")
        heartbeat = slowest_heartbeat(fleet)
    return {**figures.result(), "slowest heartbeat in that, s": heartbeat}


def cold_starts(fleet: Fleet, size: int, runs: int) -> Figures:
    """Returns the slowest run's figures."""
    all_runs = sorted((cold_start(fleet, size) for _ in range(runs)), key=lambda run: run[COLD_START])
    times = [run[COLD_START] for run in all_runs]
    return {**all_runs[-1], "the median cold start, s": statistics.median(times), "the quickest, s": times[0]}


def idle_percent(fleet: Fleet, seconds: int) -> float:
    rest(fleet)
    before = cpu_seconds(fleet.agent)
    time.sleep(seconds)
    return 100 * (cpu_seconds(fleet.agent) - before) / seconds


def memory(fleet: Fleet) -> Figures:
    rest(fleet)
    return {**resources_in_use(fleet.agent), "daemons' PSS, MiB": pss_mib(fleet.agent.daemon_pids())}


def idle(fleet: Fleet) -> Figures:
    """Ten minutes hold each router's periodic full pass."""
    time.sleep(SETTLING_SECONDS)
    return {"idle CPU over a whole cycle, % of a core": idle_percent(fleet, 600)}


def one_edit(fleet: Fleet) -> Figures:
    time.sleep(SETTLING_SECONDS)
    samples = collections.defaultdict(list)
    router = fleet.routers[-1]
    for is_up in (False, True) * 3:
        rest(fleet)
        before = cpu_seconds(fleet.agent), fleet.calls["transit"], time.monotonic()
        router.connections[0]["admin_state_up"] = is_up
        fleet.server.notify(router)
        fleet.wait_until_true()
        samples["one edit to its status, ms"].append(1000 * (time.monotonic() - before[2]))
        time.sleep(0.2)
        samples["the agent's CPU in that, ms"].append(1000 * (cpu_seconds(fleet.agent) - before[0]))
        samples["routers that it touched"].append(fleet.calls["transit"] - before[1])
    return {name: statistics.median(values) for name, values in samples.items()}


def burst(fleet: Fleet) -> Figures:
    before, began = fleet.calls["services"], time.monotonic()
    for number in range(1000):
        fleet.server.notify(fleet.routers[number % len(fleet.routers)])
    took = time.monotonic() - began
    time.sleep(2)
    rest(fleet)
    return {"sending 1,000 casts, s": took, "fetches for them": fleet.calls["services"] - before}


def restart(fleet: Fleet) -> Figures:
    with fleet.pinger() as pinger:
        pinger.wait_for_answers()
        sas = {child["spi-in"] for child in fleet.site.children()}
        fleet.agent.stop()
        fleet.forget_statuses()
        fleet.agent.start()
        took = fleet.wait_until_true()
        rest(fleet)
        return {
            "restart to all ACTIVE, s": took,
            "pings lost in that": pinger.lost(),
            "SAs replaced in that": len(sas - {child["spi-in"] for child in fleet.site.children()}),
        }


def move(fleet: Fleet) -> Figures:
    """To gw2 and back, as Neutron does it: the call, and then the ports. The figure is for the full chassis."""
    other, router, took = Agent("gw2").start().wait_ready(), fleet.routers[0], []
    with fleet.pinger() as pinger:
        for source, target in [(fleet.agent, other), (other, fleet.agent)] * 3:
            fleet.server.remove(router)
            until(lambda s=source: f"qvpn-{router.id}" not in s.namespaces(), 60, "the router is removed")
            rest(fleet)
            answered, began = len(pinger.answered()), time.monotonic()
            fleet.server.add(router, target.host)
            fleet.bind(router)
            until(lambda n=answered: len(pinger.answered()) > n, 60, "a ping is answered")
            took.append(time.monotonic() - began)
    other.wipe()
    return {
        "move to this chassis, s": statistics.median(took[1::2]),
        "move to an empty one, s": statistics.median(took[::2]),
    }


STEPS = {
    "edit": one_edit,
    "burst": burst,
    "commands": lambda fleet: support(fleet.agent),
    "restart": restart,
    "move": move,
    "idle": idle,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the JSON file to write")
    parser.add_argument("--routers", type=int, nargs="+", default=[25, 100, 250])
    parser.add_argument("--runs", type=int, default=3, help="cold starts at each size")
    parser.add_argument("--steps", nargs="*", choices=STEPS, default=list(STEPS), help="at the largest size")
    arguments = parser.parse_args()
    fleet, results = Fleet(max(arguments.routers)), {}
    for size in sorted(arguments.routers):
        results[size] = {}
        starts = functools.partial(cold_starts, size=size, runs=arguments.runs)
        further = [STEPS[name] for name in arguments.steps if size == max(arguments.routers)]
        for step in [starts, memory, *further]:
            figures = {name: round(value, 3) for name, value in step(fleet).items()}
            print(f"== scale: {size} routers: {figures}", file=sys.stderr)
            results[size].update(figures)
    arguments.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
    # oslo.messaging's threads would keep the process alive.
    os._exit(0)
