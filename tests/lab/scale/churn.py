"""Edits, removes and re-adds routers and kills daemons without pause, and prints what the agent holds."""

import argparse
import json
import os
import random
import time

from lab import kill

from .fleet import Fleet
from .measure import rest
from .usage import resources_in_use

SAMPLES = 10


def change(fleet: Fleet, chance: random.Random) -> None:
    router = chance.choice(fleet.routers)
    connection, kind = chance.choice(router.connections), chance.random()
    if kind < 0.1:
        fleet.server.remove(router)
        fleet.server.add(router, "gw1")
    elif kind < 0.15:
        kill(fleet.agent.daemon_pids(f"qvpn-{router.id}"))
    elif kind < 0.2:
        fleet.agent.ask("status")
    else:
        if kind < 0.5:
            connection["admin_state_up"] ^= True
        elif kind < 0.8:
            connection["dpd_interval"] = chance.randrange(20, 40)
        else:
            connection["id"] = f"{chance.getrandbits(32):08x}{connection['id'][8:]}"
            connection["status"] = "PENDING_CREATE"
        fleet.server.notify(router)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routers", type=int, default=25)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    fleet, chance, changes = Fleet(arguments.routers), random.Random(arguments.seed), 0
    fleet.grow(arguments.routers)
    fleet.agent.start()
    began = time.monotonic()
    for sample in range(SAMPLES + 1):
        while time.monotonic() < began + 60 * arguments.minutes * sample / SAMPLES:
            change(fleet, chance)
            changes += 1
            time.sleep(0.5)
        fleet.wait_until_true()
        rest(fleet)
        held = {name: round(value, 2) for name, value in resources_in_use(fleet.agent).items()}
        print(json.dumps({"minute": round((time.monotonic() - began) / 60), "changes": changes, **held}), flush=True)


if __name__ == "__main__":
    main()
    # oslo.messaging's threads would keep the process alive.
    os._exit(0)
