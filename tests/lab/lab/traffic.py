"""Makes, counts and blocks packets."""

import collections
import contextlib
import json
import re
import subprocess
import sys

from .hosts import LAB, NAT_ADDRESS, enter, serial, sh
from .waiting import PATIENCE, soon


class Pinger:
    """Pings through a tunnel from a VM, twenty times a second, for as long as its `with` block lasts."""

    def __init__(self, tunnel, vm):
        self.command = [*enter("gw1"), "ip", "netns", "exec", vm, "ping", "-ni0.05", tunnel.remote_hosts[0]]
        self.output = LAB / "run" / f"ping-{next(serial)}"

    def __enter__(self):
        with self.output.open("w") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def answered(self):
        return set(map(int, re.findall(r"icmp_seq=(\d+) ttl", self.output.read_text())))

    def wait_for_answers(self, extra=0):
        before = len(self.answered())
        soon(lambda: len(self.answered()) > before + 2, "pings are answered", extra)

    def lost(self):
        """How many pings had no answer. It waits for fresh answers, so that one on its way is not counted."""
        self.wait_for_answers()
        return len(self.unanswered())

    def unanswered(self):
        answered = self.answered()
        return sorted(set(range(1, max(answered))) - answered)


def drops(tunnel):
    """Counts the packets that the kernel has dropped, by host and by cause."""
    counts = collections.Counter()
    for host, inside in [("gw1", f"ip netns exec {tunnel.tenant.namespace}"), ("site", "")]:
        text = sh(host, f"{inside} nstat -asz; {inside} cat /proc/net/xfrm_stat", check=False).stdout
        for name, count in re.findall(r"(?m)^(Xfrm\w+|Ip\w+(?:NoRoutes|Discards|Errors))\s+(\d+)", text):
            counts[f"{host} {name}"] = int(count)
    return counts


@contextlib.contextmanager
def lossless(tunnel, vm):
    """Fails if a ping is lost from the start of the block on. Before it, a slow guest can lose a new flow's first."""
    with Pinger(tunnel, vm) as pinger:
        pinger.wait_for_answers()
        before, last_earlier = drops(tunnel), max(pinger.answered())
        yield
        pinger.wait_for_answers()
        lost = [number for number in pinger.unanswered() if number > last_earlier]
        assert not lost, f"pings were lost: {lost}; drops: {drops(tunnel) - before}"


@contextlib.contextmanager
def _site_rule(rule, hook="prerouting"):
    table = f"inet lab{next(serial)}"
    chain = f"{{ type filter hook {hook} priority -450; }}"
    link = "iifname ext" if hook == "prerouting" else "oifname ext"
    sh("site", f"nft 'add table {table}; add chain {table} in {chain}; add rule {table} in {link} {rule}'")
    try:
        yield table
    finally:
        sh("site", f"nft delete table {table}")


def blocked(match):
    """Has the site drop the packets from the external network that meet an nftables match."""
    return _site_rule(f"{match} drop")


def withheld(match):
    """Has the site drop its own packets to the external network that meet an nftables match."""
    return _site_rule(f"{match} drop", "postrouting")


def altered(rule):
    """Has the site apply an nftables rule to its own packets to the external network."""
    return _site_rule(rule, "postrouting")


@contextlib.contextmanager
def held_back(match):
    """Has the site queue its own packets that meet an nftables match. It gives a function that counts them, and sends
    them when the block ends."""
    sh("site", "tc qdisc add dev ext root handle 1: prio; tc qdisc add dev ext parent 1:3 handle 3: plug limit 99999")

    def packets():
        queues = json.loads(sh("site", "tc -j -s qdisc show dev ext").stdout)
        return next(queue["qlen"] for queue in queues if queue["kind"] == "plug")

    try:
        with altered(f"{match} meta priority set 1:3"):
            yield packets
        sh("site", "tc qdisc change dev ext parent 1:3 handle 3: plug release_indefinite")
        soon(lambda: not packets(), "the queue is empty")
    finally:
        sh("site", "tc qdisc del dev ext root")


@contextlib.contextmanager
def behind_nat():
    """Gives the site a private address, which the external network sees as NAT_ADDRESS.

    That address serves nothing else, because the kernel translates only the flows that are new to it.
    """
    private = "172.16.0.1"
    rules = f"""add table ip nat
        add chain ip nat in {{ type nat hook prerouting priority -100; }}
        add chain ip nat out {{ type nat hook postrouting priority 100; }}
        add rule ip nat in ip daddr {NAT_ADDRESS} udp dport {{ 500, 4500 }} dnat to {private}
        add rule ip nat out ip saddr {private} snat to {NAT_ADDRESS}"""
    sh("site", f"ip addr replace {private} dev ext; nft '{rules}'")
    try:
        yield private
    finally:
        sh("site", f"nft delete table ip nat; ip addr del {private}/32 dev ext")


@contextlib.contextmanager
def counted(match):
    """Gives a function that counts the packets that the site got from the external network."""

    def packets():
        rule = json.loads(sh("site", f"nft -j list table {table}").stdout)["nftables"][-1]["rule"]
        return rule["expr"][-1]["counter"]["packets"]

    with _site_rule(f"{match} counter") as table:
        yield packets


_ECHO = """
import socket, sys
role, address, size, patience = sys.argv[1], (sys.argv[2], 5001), 200_000, float(sys.argv[3])
socket.setdefaulttimeout(patience)
if role == "listen":
    server = socket.create_server(address, family=socket.getaddrinfo(*address)[0][0])
    print(flush=True)
    channel = server.accept()[0]
    channel.sendall(channel.makefile("rb").read(size))
else:
    channel = socket.create_connection(address, source_address=(sys.argv[4], 0))
    channel.sendall(bytes(size))
    assert len(channel.makefile("rb").read(size)) == size
print(channel.getsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG))
"""


def transfer(tunnel, vm, from_site=False):
    """Sends 200 kB each way over TCP, and returns the segment sizes of the two ends."""
    ends = [[*enter("site")], [*enter("gw1"), "ip", "netns", "exec", vm]]
    server, client = reversed(ends) if from_site else ends
    addresses = [tunnel.remote_hosts[0], tunnel.tenant.vm_address(vm)]
    target, source = reversed(addresses) if from_site else addresses

    def command(end, role):
        return [*end, sys.executable, "-Sc", _ECHO, role, target, str(PATIENCE), source]

    with subprocess.Popen(command(server, "listen"), stdout=subprocess.PIPE) as listener:
        listener.stdout.readline()
        return int(subprocess.check_output(command(client, "connect"))), int(listener.stdout.read())
