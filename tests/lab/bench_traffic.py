"""Compares what a tunnel carries under this agent, under the Python agent, and with a strongSwan set up by hand.

All three use the same router, ports and peer. The guest's clock counts instructions, so only ratios mean anything.
"""

import argparse
import json
import signal
import subprocess
import sys

from lab import Agent, Site, Tenant, Tunnel, sh, soon
from lab.hosts import enter

SECONDS = 2
PORT = 5002
PROMPT_SERVER = ["--port", "5003"]
IKE, ESP = "aes128-sha256-ecp256", "aes128gcm16-ecp256"
# The sender and the receiver take long turns, so that switching between them is a small part of the work.
IN_BATCHES = ["chrt", "--batch", "0"]
# A receiver that falls behind sends fewer ACKs, and TCP would settle by chance at one of two rates.
AT_ONCE = ["chrt", "--fifo", "1"]
SMALL_PACKETS = ["--udp", "--bitrate", "0", "--length", "64", "--window", "8M"]
# Each kind has the client's scheduling policy and its options.
IPERF_RUNS = {
    "bulk TCP out": (IN_BATCHES, PROMPT_SERVER),
    "bulk TCP in": (AT_ONCE, ["--reverse"]),
    "small packets out": (IN_BATCHES, SMALL_PACKETS),
    "small packets in": (IN_BATCHES, [*SMALL_PACKETS, "--reverse"]),
}
LISTEN = f"""
import socket
server = socket.create_server(("", {PORT}), backlog=4096)
while True:
    server.accept()[0].close()
"""
# iperf3 cannot do this. Each connection ends with a reset, which leaves no port in use.
CONNECT = f"""
import socket, struct, sys, time
count, began = 0, time.monotonic()
while time.monotonic() < began + {SECONDS}:
    with socket.socket() as channel:
        channel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        channel.connect((sys.argv[1], {PORT}))
    count += 1
print(count / (time.monotonic() - began))
"""
Rates = dict[str, float]


def backlog_drops() -> int:
    return int(sh("control", "cat /proc/net/softnet_stat").stdout.split()[1], 16)


class Route:
    """A VM, its router's tunnels, and servers at the far end of the first."""

    def __init__(self, tenant: Tenant, rounds: int) -> None:
        self.tenant, self.vm, self.rounds = tenant, tenant.add_vm(), rounds
        self.grow(1)
        self.tunnel = tenant.tunnels[0]
        self.target = self.tunnel.remote_hosts[0]
        sh("control", "sysctl -qw net.core.rmem_max=16777216 net.core.wmem_max=16777216")
        # As with a VM's virtio card, segments stay merged until something has to split them.
        sh("gw1", f"ip netns exec {self.vm} ethtool -K eth0 tx on")
        iperf = ["iperf3", "--server", "--bind", self.target]
        servers = [
            [*IN_BATCHES, *iperf],
            [*AT_ONCE, *iperf, *PROMPT_SERVER],
            [*IN_BATCHES, sys.executable, "-Sc", LISTEN],
        ]
        for server in servers:
            subprocess.Popen([*enter("site"), *server], stdout=subprocess.DEVNULL)

    def grow(self, connections: int) -> None:
        while len(self.tenant.tunnels) < connections:
            esp = {"encryption_algorithm": "aes-128-gcm-16", "pfs": "group19"}
            # The idle connections' liveness checks would count for far too much in so slow a guest.
            dpd = {"action": "disabled" if self.tenant.tunnels else "hold", "interval": 30, "timeout": 120}
            Tunnel(self.tenant, ike={"pfs": "group19"}, esp=esp, dpd=dpd, proposal=IKE, esp_proposal=ESP)

    def run(self, *command: str) -> str:
        inside = [*enter("gw1"), "ip", "netns", "exec", self.vm]
        return subprocess.check_output([*inside, *command], text=True)

    def iperf(self, policy: list[str], options: list[str]) -> float:
        client = ["iperf3", "--json", "--time", str(SECONDS), "--client", self.target]
        report = json.loads(self.run(*policy, *client, *options))
        return report["end"]["sum_received"]["bits_per_second"]

    def wait_until_up(self) -> None:
        wanted = 2 * len(self.tenant.tunnels)
        soon(lambda: self.tunnel.carries(self.vm), "the first tunnel carries traffic")
        soon(lambda: int(sh("site", "ip xfrm state count").stdout.split()[-1]) >= wanted, "all are up")

    def rates(self, subject: str) -> Rates:
        """The best round counts, since whatever else runs in the guest can only slow one down."""
        samples: dict[str, list[float]] = {}
        dropped = backlog_drops()
        for _ in range(self.rounds):
            for kind, run in IPERF_RUNS.items():
                samples.setdefault(kind, []).append(self.iperf(*run))
            samples.setdefault("new connections", []).append(
                float(self.run(*IN_BATCHES, sys.executable, "-Sc", CONNECT, self.target))
            )
        rounded = {kind: [round(rate) for rate in rates] for kind, rates in samples.items()}
        print(f"== bench: {subject}, {len(self.tenant.tunnels)} connections: {rounded}", file=sys.stderr)
        print(f"== bench: {backlog_drops() - dropped} packets found the kernel's input queue full", file=sys.stderr)
        return {kind: max(rates) for kind, rates in samples.items()}

    def end_sas(self) -> None:
        self.tenant.site.stop(signal.SIGKILL)
        sh("site", "ip xfrm state flush; ip xfrm policy flush")
        sh("gw1", f"ip -n {self.tenant.namespace} xfrm state flush; ip -n {self.tenant.namespace} xfrm policy flush")
        self.tenant.site.start()


def under_agent(route: Route, agent: Agent, subject: str) -> Rates:
    """Leaves the namespace and its ports, with no daemon and no rules."""
    agent.start()
    soon(route.tunnel.children, f"{subject} has an SA", extra=600)
    route.wait_until_up()
    # An agent is no part of the data path, and its polling would count for far too much in so slow a guest.
    agent.stop(signal.SIGKILL)
    rates = route.rates(subject)
    released = Agent().ask("release")
    assert released.returncode == 0, released.stderr
    route.end_sas()
    return rates


def by_hand(route: Route) -> Rates:
    gateway = Site(route.tenant.namespace).start()
    for tunnel in route.tenant.tunnels:
        far_child = tunnel.far_end["children"][tunnel.name]
        child = {"local_ts": far_child["remote_ts"], "remote_ts": far_child["local_ts"], "esp_proposals": [ESP]}
        connection = {
            "remote_addrs": [tunnel.peer_address],
            "proposals": [IKE],
            "mobike": "no",
            "local": {"auth": "psk", "id": tunnel.address},
            "remote": {"auth": "psk", "id": tunnel.site_id},
            "children": {tunnel.name: child},
        }
        gateway.load(tunnel.name, connection, {"data": tunnel.site_psk.encode(), "owners": [tunnel.site_id]})
        gateway.ask(lambda session, name=tunnel.name: list(session.initiate({"child": name, "loglevel": "-1"})))
    route.wait_until_up()
    rates = route.rates("strongSwan by hand")
    gateway.stop(signal.SIGKILL)
    route.end_sas()
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=200, help="on the router, in the second part")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-python", action="store_true", help="leave the Python agent out")
    arguments = parser.parse_args()
    # The guest has no udev to load this.
    sh("gw1", "modprobe aesni_intel")
    agent = Agent().start().wait_alive()
    route = Route(Tenant(Site().start()), arguments.rounds)
    agent.stop()
    results = {}

    def compare(subject: str, rates: Rates, bare: Rates) -> None:
        results[subject] = {kind: round(rate / bare[kind], 3) for kind, rate in rates.items()}
        print(f"== bench: {subject}: {results[subject]}", file=sys.stderr)

    ours, bare = under_agent(route, agent, "this agent"), by_hand(route)
    compare("this agent", ours, bare)
    sh("gw1", "modprobe esp4_offload")
    compare("this agent with esp4_offload", under_agent(route, agent, "esp4_offload"), bare)
    sh("gw1", "modprobe --remove esp4_offload")
    if not arguments.no_python:
        compare("the Python agent", under_agent(route, Agent(command="python"), "the Python agent"), bare)
    if arguments.connections > 1:
        route.grow(arguments.connections)
        compare(f"this agent with {arguments.connections}", under_agent(route, agent, "this agent"), by_hand(route))
    print(json.dumps({"as a part of what strongSwan by hand carries": results}, indent=1))


if __name__ == "__main__":
    main()
