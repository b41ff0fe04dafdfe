"""What the commands and the metrics cost, with a month of events in the history."""

import contextlib
import sqlite3
import statistics
import time
from collections.abc import Callable

from lab import Agent, pss_mib

HOUR = 3600 * 10**6
HOURS = 30 * 24


def add_a_month(agent: Agent) -> str:
    """Gives each connection a rekey of each kind every hour, and a drop every day. Returns one connection's id."""
    start = time.time_ns() // 1000 - HOURS * HOUR
    with contextlib.closing(sqlite3.connect(agent.state / "ipsec/history.db", timeout=60)) as database, database:
        connections = database.execute("select key, id from connections order by key").fetchall()
        for key, _ in connections:
            times = [start + hour * HOUR + key * 10**6 for hour in range(HOURS)]
            database.executemany("insert into rekeys values (?, ?, ?)", [(key, at, n) for at in times for n in (0, 1)])
            drop = ("up", "down", "drop", "DOWN", "peer-closed", "received DELETE for IKE_SA ike_0123456789abcdef[12]")
            back = ("down", "up", "state", "ACTIVE", None, "")
            events = [(key, at + n, *event) for at in times[::24] for n, event in [(0, drop), (10**6, back)]]
            database.executemany("insert into events values (?, ?, ?, ?, ?, ?, ?, ?)", events)
    return connections[-1][1]


def milliseconds(work: Callable[[], object]) -> float:
    took = []
    for _ in range(5):
        time.sleep(1.1)
        began = time.monotonic()
        assert work()
        took.append(1000 * (time.monotonic() - began))
    return statistics.median(took)


def support(agent: Agent) -> dict[str, float]:
    one = add_a_month(agent)
    commands = {
        "history of one for 30 days": ["history", one, "--since", "30d"],
        "history of all for a day": ["history"],
        "history of all for 30 days": ["history", "--since", "30d"],
        "status": ["status", "--json"],
    }
    figures = {f"{name}, ms": milliseconds(lambda w=words: agent.ask(*w).stdout) for name, words in commands.items()}
    figures["a scrape, ms"] = milliseconds(lambda: agent.metric("connection_up"))
    figures["history on disk, MiB"] = (agent.state / "ipsec/history.db").stat().st_size / 2**20
    return figures | {"agent PSS after those, MiB": pss_mib([agent.process.pid])}
