"""The lab's hosts, services and processes."""

import collections
import itertools
import os
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from .waiting import until

LAB = Path(os.environ["LAB"])
TOOLS = Path(os.environ["LAB_TOOLS"])
LEGACY = bool(os.environ.get("LEGACY"))
CLOUD = Path(__file__).resolve().parent.with_name("cloud")
IN_ROOT = CLOUD.with_name("in-root")
CONTROL_ADDRESS = "192.0.2.1"
SITE_ADDRESS = "198.18.0.1"
NAT_ADDRESS = "198.18.0.251"
WORKERS = {"api", "rpc"}
TICKS = os.sysconf("SC_CLK_TCK")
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


def follow(log):
    """Returns a function that gives what has been logged since this call."""
    log.touch()
    start = log.stat().st_size
    return lambda: log.read_bytes()[start:].decode(errors="replace")


def service(action, name):
    subprocess.run([CLOUD, action, name], check=True)


def start_worker(name):
    """Starts one of Neutron's processes, and asks for heartbeats: it knows no VPN agent before the next one."""
    if LEGACY:
        return service("start", name)
    log = LAB / "log" / f"{name}.log"
    log.touch()

    def starts():
        return log.read_text().count("has finished the post initialization")

    before = starts()
    service("start", name)
    until(lambda: starts() > before, 120, f"{name} starts", pause=0.2)
    # The VPN plugin subscribes after that line, and logs nothing.
    time.sleep(1)
    sh("control", "ovn-nbctl set NB_Global . nb_cfg=$(($(ovn-nbctl get NB_Global . nb_cfg) + 1))")
    if name == "api":
        until(_api_knows_gw1, 120, "the API knows gw1's agent", pause=0.5)


def _api_knows_gw1():
    """Until it does, it sends that agent no casts. Changing the key makes it look, as a heartbeat would."""
    key = 'external_ids:\\"neutron:ovn-vpnagent-sb-cfg\\"'
    value = sh("control", f"ovn-sbctl --if-exists get Chassis_Private gw1 {key}").stdout.strip('"\n')
    agents = f"http://{CONTROL_ADDRESS}:9696/v2.0/agents?host=gw1"
    if not value or "vpn-agent" in sh("control", f"curl -s --noproxy '*' -H 'X-Roles: admin' '{agents}'").stdout:
        return True
    for each in (int(value) - 1, value):
        sh("control", f"ovn-sbctl set Chassis_Private gw1 {key}={each}")
    return False


class Outage:
    """Stops lab services, and starts them again."""

    def __init__(self):
        self.stopped = []

    def begin(self, *names):
        for name in names:
            service("stop", name)
            self.stopped.append(name)

    def end(self, *names):
        for name in names or self.stopped[::-1]:
            self.stopped.remove(name)
            if name in WORKERS:
                start_worker(name)
            else:
                service("start", name)
            if name == "sb":
                # Neutron itself can be left believing that every agent is dead.
                for worker in WORKERS - set(self.stopped):
                    service("stop", worker)
                    start_worker(worker)


def name_host(name, address):
    """Makes a name resolve to an address on every host."""
    hosts = LAB / "etc" / "hosts"
    kept = [line for line in hosts.read_text().splitlines() if line.split()[1] != name]
    hosts.write_text("\n".join([*kept, f"{address} {name}", ""]))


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


def cpu_by_group(
    by_name: Mapping[str, tuple[str, ...]] | None = None, by_pid: Mapping[int, str] | None = None
) -> collections.Counter[str]:
    """The CPU seconds that each group of processes has used.

    `by_name` says how the names in each group start, and other processes are left out. Without it, each name is a
    group. `by_pid` gives the group of single processes, whatever their names.
    """

    def group_of(name: str) -> str | None:
        if by_name is None:
            return name
        return next((group for group, starts in by_name.items() if name.startswith(starts)), None)

    seconds: collections.Counter[str] = collections.Counter()
    for pid, _, name, ticks in processes():
        if group := (by_pid or {}).get(pid) or group_of(name):
            seconds[group] += ticks / TICKS
    return seconds


def pss_mib(pids):
    total = 0
    for pid in pids:
        try:
            lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        except OSError:
            continue
        total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
    return total / 1024
