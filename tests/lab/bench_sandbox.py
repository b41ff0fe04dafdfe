"""Measures what the sandbox adds to a daemon's start and memory.

make bench-sandbox ARGS="--rounds 10"
"""

import argparse
import contextlib
import json
import statistics
import subprocess
from pathlib import Path

from lab import Agent, Site, Tenant, Tunnel, enter, established, pss_mib, until


def answers(agent: Agent, tenant: Tenant) -> bool:
    with contextlib.suppress(OSError), agent.charon(tenant) as charon:
        return bool(charon.version())
    return False


def restart(agent: Agent, tenant: Tenant) -> float:
    """Returns the seconds from the end of the old daemon to the new one's first answer."""
    until(lambda: agent.daemon(tenant), 60, "status shows the daemon")
    old = Path(f"/proc/{agent.daemon(tenant)['pid']}/exe")
    command = [*enter(agent.host), *agent.argv("restart-daemons", tenant.router.id)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as order:
        until(lambda: not old.exists(), 60, "the old daemon ends", pause=0.001)
        took = until(lambda: answers(agent, tenant), 60, "the new daemon answers", pause=0.001)
    assert order.returncode == 0
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--routers", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    site, agent = Site().start(), Agent().start().wait_alive()
    tenants = [established(Tunnel(Tenant(site))).tenant for _ in range(arguments.routers)]
    starts, sizes = {"false": [], "true": []}, {"false": [], "true": []}
    for _ in range(arguments.rounds):
        for sandbox in starts:
            agent.stop()
            agent.config = f"[vpnagent]\nsandbox = {sandbox}"
            agent.start().wait_ready()
            starts[sandbox] += [1000 * restart(agent, tenant) for tenant in tenants]
            sizes[sandbox].append(pss_mib(agent.daemon_pids()) / len(tenants))
    agent.wipe()
    site.stop()

    figures = {}
    for name, samples in {"start, ms": starts, "PSS for each daemon, MiB": sizes}.items():
        without, within = statistics.median(samples["false"]), statistics.median(samples["true"])
        figures[name] = {"without": round(without, 2), "with": round(within, 2), "ratio": round(within / without, 3)}
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
