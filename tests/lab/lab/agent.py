"""The agent under test, as a black box."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import vici

from .hosts import CLOUD, IN_ROOT, LAB, LEGACY, TICKS, enter, follow, processes, serial, sh
from .neutron import api
from .waiting import PATIENCE, soon, until

IPSEC_DAEMONS = {"charon", "starter", "pluto"}
CAPABILITIES = ("net_admin", "sys_admin", "net_bind_service", "net_raw", "dac_override")
ROUTERS = "[qs][rn]*-*" if LEGACY else "qvpn-*"
UID = 42424
METRICS_ADDRESS = "127.0.0.1:9797"
METRICS = f"[vpnagent]\nmetrics_listen = {METRICS_ADDRESS}\n"
# Each runs a command: with Debian 12's Libreswan 4, or with Debian 13's strongSwan 6 and Libreswan 5.
WITH_LIBRESWAN = CLOUD.with_name("libreswan")
IN_DEBIAN13 = f"{IN_ROOT} debian13"


def only_capabilities(names):
    """Spells a set of capabilities for setpriv."""
    return ",".join(["-all", *(f"+{name.lower().removeprefix('cap_')}" for name in names)])


def unprivileged(command, capabilities=CAPABILITIES):
    only = only_capabilities(capabilities)
    user = f"--reuid {UID} --regid {UID} --clear-groups"
    return f"setpriv {user} --inh-caps={only} --ambient-caps={only} --bounding-set={only} {command}"


def kill(pids, how=signal.SIGKILL):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, how)


class Agent:
    """One chassis's agent. $AGENT is its command, where "python" stands for the Python agent."""

    PYTHON = f"{os.environ['SERVER']}/bin/neutron-ovn-vpn-agent"

    def __init__(self, host="gw1", command=None, config=""):
        self.host, self.config, self.process = host, config, None
        command = command or os.environ["AGENT"]
        self.command = self.PYTHON if command == "python" else command
        self.state = LAB / host / "state"
        self.log = LAB / "log" / f"{host}-agent.log"
        self.main_file = LAB / host / "agent.conf"

    def use_driver(self, driver, wipe=True):
        """Sets the chassis's `[vpnagent] driver`. A change wipes the chassis, which the old driver has used."""
        text = self.main_file.read_text()
        if f"\ndriver = {driver}\n" in text:
            return self
        if wipe:
            self.wipe()
        if driver == "libreswan":
            sh(self.host, f"{WITH_LIBRESWAN} --mount")
        # Every file's vpn_device_driver counts, so a later file could not override this one.
        daemon = "LibreSwan" if driver == "libreswan" else "StrongSwan"
        name = f"{daemon.lower()}_ipsec.{daemon}Driver" if LEGACY else f"ovn_ipsec.Ovn{daemon}Driver"
        text = re.sub(r"\w+_ipsec\.\w+Driver", name, text)
        self.main_file.write_text(re.sub(r"(?m)^driver = .*", f"driver = {driver}", text))
        return self

    def argv(self, *words):
        return [
            *shlex.split(self.command),
            *words,
            "--config-file",
            self.main_file,
            "--config-file",
            LAB / self.host / "extra.conf",
        ]

    def ask(self, *words, **variables):
        """Runs one of the agent's subcommands."""
        command = [*enter(self.host), *(f"{name}={value}" for name, value in variables.items()), *self.argv(*words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    def status(self):
        """What `status --json` says; nothing while the agent does not answer."""
        return json.loads(self.ask("status", "--json").stdout or "{}")

    def link(self, name):
        """What `status --json` says of a link to a server; nothing while the agent does not answer."""
        return self.status().get("links", {}).get(name, {})

    def shown(self, tunnel):
        """The tunnel's entry in `status --json`; nothing if it has none."""
        connections = (each for router in self.status().get("routers", []) for each in router["connections"])
        return next((each for each in connections if each["id"] == tunnel.connection.id), {})

    def daemon(self, tenant):
        """What `status --json` says of the tenant's daemon; nothing if it has none."""
        routers = self.status().get("routers", [])
        return next((router["daemon"] for router in routers if router["id"] == tenant.router.id), None) or {}

    def history(self, tunnel):
        """The tunnel's summary in `history --json`, with its `events`; nothing if it has none."""
        report = json.loads(self.ask("history", tunnel.connection.id, "--json").stdout or "{}")
        return report and {**report["connections"][0], "events": report["events"]}

    def drops(self, tunnel):
        """The reason of each drop in the tunnel's history."""
        return [event["reason"] for event in self.history(tunnel).get("events", []) if event["kind"] == "drop"]

    def metric(self, name, *labels):
        """The values of the series that have all this text in their labels. The agent needs `METRICS`."""
        text = sh(self.host, f"curl -sf --noproxy '*' http://{METRICS_ADDRESS}/metrics", check=False).stdout
        series = re.findall(rf"^neutron_vpn_{name}{{(.*)}} (\S+)$", text, re.MULTILINE)
        return [float(value) for found, value in series if all(label in found for label in labels)]

    def reason(self, tunnel):
        return self.shown(tunnel).get("reason")

    def warnings(self, tunnel):
        """The detail of each of the tunnel's warnings, by its kind."""
        return {each["kind"]: each["detail"] for each in self.shown(tunnel).get("warnings", [])}

    def running(self):
        return bool(self.process) and self.process.poll() is None

    def follow_log(self):
        return follow(self.log)

    def start(self):
        (LAB / self.host / "extra.conf").write_text(self.config)
        self.tag = f"LAB_AGENT={self.host}-{os.getpid()}-{next(serial)}"
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [*enter(self.host), self.tag, *self.argv()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def own_pids(self):
        """The agent and its helpers, wherever they were re-parented, less the IPsec daemons."""

        def tagged(pid):
            try:
                return self.tag.encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
            except OSError:
                return False

        table = [row for row in processes() if row[2] not in IPSEC_DAEMONS]
        pids = {pid for pid, *_ in table if pid == self.process.pid or tagged(pid)}
        while more := {pid for pid, parent, *_ in table if parent in pids} - pids:
            pids |= more
        return pids

    def cpu_seconds(self):
        own = self.own_pids()
        return sum(ticks for pid, _, _, ticks in processes() if pid in own) / TICKS

    def stop(self, how=signal.SIGTERM):
        if not self.process:
            return
        pids = self.own_pids()
        if how != signal.SIGKILL and self.process.poll() is None:
            self.process.send_signal(how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(10)
        kill(pids)
        self.process.wait()
        self.process = None

    def record(self):
        """Neutron's record of the agent that routers are scheduled to."""
        binary = "neutron-l3-agent" if LEGACY else "neutron-ovn-vpn-agent"
        found = api("GET", f"agents?host={self.host}&binary={binary}")["agents"]
        return found[0] if found else None

    def acknowledged(self):
        """The nb_cfg that the agent has last written to the Southbound database."""
        key = 'external_ids:"neutron:ovn-vpnagent-sb-cfg"'
        return int(
            sh("control", f"ovn-sbctl --if-exists get Chassis_Private {self.host} '{key}'").stdout.strip('"\n') or -1
        )

    def wait_for_heartbeat(self, extra=0):
        """Raises nb_cfg by more than Neutron lets an agent lag, and waits for the answer."""
        wanted = int(sh("control", "ovn-nbctl get NB_Global . nb_cfg").stdout) + 7
        sh("control", f"ovn-nbctl set NB_Global . nb_cfg={wanted}")
        soon(lambda: self.acknowledged() >= wanted, "the heartbeat follows nb_cfg", extra)

    def wait_alive(self):
        until(lambda: (self.record() or {}).get("alive"), 90, "the agent is alive in Neutron", 0.2)
        return self

    def wait_ready(self, extra=0):
        soon(lambda: self.ask("health").returncode == 0, "the agent is ready", extra)
        return self

    def namespaces(self):
        """Those that the agent has made, or with LEGACY has put its rules in."""
        if LEGACY:
            has_rules = "ip netns exec $ns nft list tables 2>/dev/null | grep -q neutron_vpn"
            script = f"cd /run/netns 2>/dev/null || exit 0; for ns in {ROUTERS}; do ! {has_rules} || echo $ns; done"
            return set(sh(self.host, script).stdout.split())
        return {name for name in sh(self.host, "ip netns").stdout.split() if name.startswith("qvpn-")}

    def daemon_pids(self, namespace=ROUTERS):
        script = f'for ns in /run/netns/{namespace}; do ip netns pids "${{ns##*/}}" 2>/dev/null || :; done'
        inside = set(map(int, sh(self.host, script).stdout.split()))
        return {pid for pid, _, name, _ in processes() if pid in inside and name in IPSEC_DAEMONS}

    def daemons_anywhere(self):
        """Also those in a namespace that has lost its name."""
        return {pid for pid, _, name, _ in processes() if name in IPSEC_DAEMONS}

    @contextlib.contextmanager
    def charon(self, tenant):
        """A VICI session with the tenant's daemon."""
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(PATIENCE)
            channel.connect(str(self.state / "ipsec" / tenant.router.id / "var/run/charon.vici"))
            yield vici.Session(channel)

    def power_cycle(self):
        """Leaves the chassis as a reboot would: processes and namespaces go, files and OVS ports stay."""
        self.stop(signal.SIGKILL)
        kill(self.daemon_pids())
        for namespace in self.namespaces():
            if LEGACY:
                # The namespace is the L3 agent's, and is left as that would make it anew.
                tables = "nft list tables | grep neutron_vpn | sed 's/^/delete /' | nft -f -"
                script = f"ip xfrm state flush; ip xfrm policy flush; {tables}"
                sh(self.host, f"ip netns exec {namespace} sh -c {shlex.quote(script)}")
                continue
            sh(
                self.host,
                f"""for port in $(ip -n {namespace} -br link | grep -o '^v[gr][^ ]*' | grep -v @); do
                    ip -n {namespace} link set $port netns $$
                done
                ip netns del {namespace}""",
            )

    def ports(self):
        """The OVS ports that agents have plugged in."""
        names = sh(self.host, "ovs-vsctl list-ports br-int").stdout.split()
        return [name for name in names if name.startswith(("vg", "vr", "tap"))]

    def wipe(self):
        """Leaves the chassis as if no agent had ever run on it."""
        self.power_cycle()
        if ports := self.ports():
            sh(self.host, "ovs-vsctl " + " ".join(f"-- del-port {port}" for port in ports))
        shutil.rmtree(self.state / "ipsec" if LEGACY else self.state, ignore_errors=True)
