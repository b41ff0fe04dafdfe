"""What the agent and the other programs use."""

import os
import time
from pathlib import Path

from lab import Agent, pss_mib
from lab.hosts import TICKS


def cpu_seconds(agent: Agent) -> float:
    """Of all its threads, past and present, to the nanosecond. It is what clock_getcpuclockid gives."""
    return time.clock_gettime(~agent.process.pid << 3 | 2)


def helpers_cpu_seconds(agent: Agent) -> float:
    """Of the programs that it has run to their end."""
    fields = Path(f"/proc/{agent.process.pid}/stat").read_text().rsplit(") ", 1)[1].split()
    return (int(fields[13]) + int(fields[14])) / TICKS


def wait_for_a_quiet_machine() -> None:
    """OVN and the kernel go on removing the last run's ports. On a machine with other work it gives up after 20 s."""

    def idle_seconds() -> float:
        return int(Path("/proc/stat").read_text().split()[4]) / TICKS

    for _ in range(20):
        before = idle_seconds()
        time.sleep(1)
        if idle_seconds() - before > 0.8 * os.cpu_count():
            return


def resources_in_use(agent: Agent) -> dict[str, float]:
    pid = agent.process.pid
    threads = list(Path(f"/proc/{pid}/task").iterdir())
    zombies = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            zombies += stat.read_text().rsplit(") ", 1)[1].split()[:2] == ["Z", str(pid)]
        except OSError:
            continue
    # Unlike PSS, it does not shrink when the kernel drops or shares pages of the binary.
    anonymous = int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) / 1024
    return {
        "agent PSS, MiB": pss_mib([pid]),
        "of that anonymous, MiB": anonymous,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": len(threads),
        "zombies": zombies,
    }
