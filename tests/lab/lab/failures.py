"""Cuts a chassis off, and measures what that costs."""

import contextlib
import json
import re
import subprocess

from .hosts import CONTROL_ADDRESS, enter, sh
from .traffic import Pinger
from .waiting import soon

BRIDGES = {"mgmt": "mgmt", "overlay": "overlay", "ext": "internet"}
EVERYTHING = tuple(BRIDGES)
NO_KEYSTONE = f"[neutron]\nauth_type = none\nendpoint_override = http://{CONTROL_ADDRESS}:9696\n"
AUTOMATIC = f"{NO_KEYSTONE}[vpnagent]\nautomatic_failover = true\n"


@contextlib.contextmanager
def cut(host, *cables):
    """The cables keep their carrier, so the chassis is told nothing."""
    sh("control", "\n".join(f"ip link set {host}-{cable} nomaster" for cable in cables))
    try:
        yield
    finally:
        sh("control", "\n".join(f"ip link set {host}-{cable} master {BRIDGES[cable]}" for cable in cables))


@contextlib.contextmanager
def one_way_cut(host, cable):
    """The chassis can send, and receives nothing."""
    chain = f'{{ type filter hook forward priority 0; oifname "{host}-{cable}" drop; }}'
    subprocess.run(["nft", "-f", "-"], input=f"table bridge cut {{\nchain c {chain}\n}}", text=True, check=True)
    try:
        yield
    finally:
        sh("control", "nft delete table bridge cut")


def has_bfd(host, other):
    tunnels = json.loads(sh(host, "ovs-vsctl -f json --columns=name,bfd_status find Interface type=geneve").stdout)
    return any(name.startswith(f"ovn-{other}") and ["state", "up"] in status[1] for name, status in tunnels["data"])


def await_bfd(*hosts):
    soon(lambda: all(has_bfd(a, b) for a in hosts for b in hosts if a != b), "BFD is up between the chassis", 15)


def port_hosts(tenant):
    return {port["binding:host_id"] for port in tenant.vpn_ports()}


def is_on(tenant, host):
    return tenant.hosting_agent().get("host") == host and port_hosts(tenant) == {host}


def shown_router(agent, tenant):
    return next((each for each in agent.status().get("routers", []) if each["id"] == tenant.router.id), {})


class Gauge(Pinger):
    """Pings from a VM on any chassis, and knows when each answer came."""

    def __init__(self, tunnel, vm, host):
        super().__init__(tunnel, vm)
        self.command = [*enter(host), "ip", "netns", "exec", vm, "ping", "-Dni0.05", tunnel.remote_hosts[0]]

    def longest_gap(self):
        times = [float(time) for time in re.findall(r"(?m)^\[([\d.]+)\] .* ttl", self.output.read_text())]
        return max(later - earlier for earlier, later in zip(times, times[1:], strict=False))
