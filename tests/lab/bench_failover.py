"""Measures how long traffic stops when a chassis is drained or dies, with this agent's means and with Neutron's.

make bench-failover ARGS="--routers 1 20 --cases drain death"
"""

import argparse
import contextlib
import json
import statistics
import sys
import time
from collections.abc import Callable

from bench import cpu_by_party, wait_for_quiet
from lab import Agent, Site, Tenant, Tunnel, established, service, start_worker, until
from lab.failures import AUTOMATIC, EVERYTHING, NO_KEYSTONE, Gauge, await_bfd, cut, is_on

# An agent takes nothing over until it has been in touch with the control plane for 10 s.
SETTLING = 12


class Bench:
    def __init__(self) -> None:
        self.site = Site().start()
        self.agents = [Agent(f"gw{n}") for n in (1, 2, 3)]
        self.source = self.agents[0]
        self.tunnels: list[tuple[Tunnel, str]] = []

    def grow(self, routers: int) -> None:
        self.restart(NO_KEYSTONE)
        while len(self.tunnels) < routers:
            tenant = Tenant(self.site)
            self.tunnels.append((Tunnel(tenant), tenant.add_vm(host="gw3")))

    def restart(self, config: str) -> None:
        for agent in self.agents:
            agent.stop()
            agent.config = config
            agent.start().wait_alive().wait_ready(extra=60)

    def run(self, *words: str) -> None:
        done = self.source.ask(*words)
        assert done.returncode == 0, done.stdout + done.stderr

    def gather(self, config: str) -> None:
        """Brings every router to the first chassis."""
        self.run("undrain")
        self.restart(config)
        settled = time.monotonic() + SETTLING
        for tunnel, _ in self.tunnels:
            if not is_on(tunnel.tenant, "gw1"):
                self.run("move", tunnel.tenant.router.id, "--to", "gw1")
        for tunnel, _ in self.tunnels:
            established(tunnel, extra=60)
        await_bfd("gw1", "gw2", "gw3")
        time.sleep(max(0, settled - time.monotonic()))
        wait_for_quiet(self.source)

    def gaps(self, event: Callable[[contextlib.ExitStack], None]) -> dict[str, float]:
        with contextlib.ExitStack() as stack:
            gauges = [stack.enter_context(Gauge(tunnel, vm, "gw3")) for tunnel, vm in self.tunnels]
            for gauge in gauges:
                gauge.wait_for_answers()
            before = cpu_by_party(self.source)
            event(stack)
            time.sleep(3)
            for gauge in gauges:
                gauge.wait_for_answers(extra=400)
            api_seconds = (cpu_by_party(self.source) - before)["Neutron's API"]
            gaps = [gauge.longest_gap() for gauge in gauges]
        until(lambda: not self.source.namespaces(), 120, "gw1 lets go", 0.5)
        shares = {f"routers on {agent.host}": len(agent.namespaces()) for agent in self.agents[1:]}
        figures = {"median, s": statistics.median(gaps), "longest, s": max(gaps), "the API's CPU, s": api_seconds}
        return {name: round(seconds, 2) for name, seconds in figures.items()} | shares

    def drain(self) -> dict[str, float]:
        self.gather(NO_KEYSTONE)
        return self.gaps(lambda _: self.run("drain"))

    def raw_calls(self) -> dict[str, float]:
        """DELETE and POST, one router after the other. A router that this strands gets its ports at once."""

        def move_all(_: contextlib.ExitStack) -> None:
            for tunnel, _ in self.tunnels:
                with contextlib.suppress(RuntimeError):
                    tunnel.tenant.move_to(self.agents[1])
                if not is_on(tunnel.tenant, "gw2"):
                    self.run("move", tunnel.tenant.router.id, "--to", "gw2")

        self.gather(NO_KEYSTONE)
        return self.gaps(move_all)

    def death(self) -> dict[str, float]:
        self.gather(AUTOMATIC)
        return self.gaps(lambda stack: stack.enter_context(cut("gw1", *EVERYTHING)))

    def rescheduler(self) -> dict[str, float]:
        """A death, with `allow_automatic_vpnagent_failover` and Neutron's default timers."""
        self.gather(NO_KEYSTONE)
        start_worker("rescheduler")
        try:
            self.source.wait_for_heartbeat()
            return self.gaps(lambda stack: stack.enter_context(cut("gw1", *EVERYTHING)))
        finally:
            service("stop", "rescheduler")


def main() -> None:
    cases = ["drain", "raw_calls", "death", "rescheduler"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--routers", type=int, nargs="+", default=[1, 20])
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    arguments = parser.parse_args()
    bench, results = Bench(), {}
    for routers in sorted(arguments.routers):
        bench.grow(routers)
        for case in arguments.cases:
            gaps = results[f"{case}, {routers} routers"] = getattr(bench, case)()
            print(f"== bench: {case}, {routers} routers: {gaps}", file=sys.stderr)
    for agent in bench.agents:
        agent.wipe()
    bench.site.stop()
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
