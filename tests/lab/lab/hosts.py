"""The lab's hosts, services and processes."""

import itertools
import os
import subprocess
from pathlib import Path

LAB = Path(os.environ["LAB"])
TOOLS = Path(os.environ["LAB_TOOLS"])
CLOUD = Path(__file__).resolve().parent.with_name("cloud")
CONTROL_ADDRESS = "192.0.2.1"
SITE_ADDRESS = "198.18.0.1"
serial = itertools.count()


def enter(host):
    pid = (LAB / "run" / f"{host}.pid").read_text().strip()
    return [
        "nsenter",
        "--target",
        pid,
        "--net",
        "--mount",
        "--uts",
        "env",
        f"OVS_RUNDIR={LAB / host}",
        f"OVN_RUNDIR={LAB / host}",
    ]


def sh(host, script, check=True):
    prefix = [] if host == "control" else enter(host)
    done = subprocess.run([*prefix, "sh", "-ec", script], capture_output=True, text=True)
    if check and done.returncode:
        raise RuntimeError(f"{script}: {done.stderr}")
    return done


def service(action, name):
    subprocess.run([CLOUD, action, name], check=True)


def processes():
    """Yields (pid, parent, name, CPU ticks with those of reaped children)."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, tail = path.read_text().rsplit(") ", 1)
        except OSError:
            continue
        pid, name = head.split(" (", 1)
        fields = tail.split()
        if fields[0] != "Z":
            yield int(pid), int(fields[1]), name, sum(map(int, fields[11:15]))


def pss_mib(pids):
    total = 0
    for pid in pids:
        try:
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        except OSError:
            continue
        total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total / 1024
