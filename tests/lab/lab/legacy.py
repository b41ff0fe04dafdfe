"""An ML2/OVS cloud's routers, and its L3 agents."""

import json
import os
import shutil

from .agent import Agent
from .hosts import LAB, SITE_ADDRESS, follow, service, sh
from .neutron import Resource, api, public_network
from .tenant import Tenant
from .waiting import PATIENCE, soon, until

# The extension works only through rootwrap, which the lab's L3 agents otherwise do without.
# Each of its status checks starts a Python program, and under emulation would outlast the usual interval.
EXTENSION = f"""[AGENT]
extensions = vpnaas
root_helper = env {os.environ["SERVER"]}/bin/neutron-rootwrap {LAB}/etc/rootwrap.conf
root_helper_daemon = env {os.environ["SERVER"]}/bin/neutron-rootwrap-daemon {LAB}/etc/rootwrap.conf
[ipsec]
ipsec_status_check_interval = {3600 if "GUEST" in os.environ else 60}
"""
# The L3 agent drops what has entered without its address scope, as what charon has decrypted in user space has.
SCOPE_OF_IPSEC0 = """add table ip lab
    add chain ip lab scope { type filter hook prerouting priority -140; }
    add rule ip lab scope iifname ipsec0 meta mark set 0x4000000"""


def wait_for_l3_agent(condition, what):
    """It starts several Python programs, which takes minutes under emulation. Looking often would take its CPU."""
    until(condition, 20 * PATIENCE, what, pause=PATIENCE / 30)


def hide_the_sites_hosts(is_hidden=True):
    """The site is also the Internet. With SNAT a ping would reach its private hosts without any tunnel."""
    rules = (
        "add table ip private; flush table ip private; add chain ip private in { type filter hook input priority 0; }"
    )
    if is_hidden:
        rules += "; add rule ip private in iifname ext ip daddr 10.0.0.0/8 meta ipsec missing drop"
    sh("site", f"nft '{rules}'")


class L3Agent:
    """A chassis's unmodified neutron-l3-agent."""

    def __init__(self, host="gw1"):
        self.host, self.log = host, LAB / "log" / f"{host}-l3.log"
        self.is_as_usual = self.is_running = True

    def stop(self):
        """Leaves its routers, keepalived and any IPsec daemon running, as its systemd unit does."""
        self.is_as_usual = False
        if self.is_running:
            service("stop", f"{self.host}-l3")
        self.is_running = False

    def iptables(self):
        """The back end that it was last started with. Routers work with either, so no scenario restores it."""
        return "legacy" if "legacy" in str((LAB / self.host / "bin/iptables").resolve()) else "nft"

    def routers(self):
        record = Agent(self.host).record()
        return {router["id"] for router in api("GET", f"agents/{record['id']}/l3-routers")["routers"]}

    def start(self, config="", iptables=None):
        """Returns once it has rewritten each router's rules."""
        iptables = iptables or self.iptables()
        programs = LAB / self.host / "bin"
        shutil.rmtree(programs, ignore_errors=True)
        programs.mkdir()
        for name in ("iptables", "ip6tables"):
            for ending in ("", "-save", "-restore"):
                (programs / f"{name}{ending}").symlink_to(f"/usr/sbin/xtables-{iptables}-multi")
        (LAB / self.host / "l3-extra.conf").write_text(config)
        self.is_running = True
        log = follow(self.log)
        lines = ["L3 agent started", *(f"Finished a router update for {router}" for router in self.routers())]
        service("start", f"{self.host}-l3")
        wait_for_l3_agent(lambda: all(line in log() for line in lines), "it has started")
        self.is_as_usual = not config

    def restart(self, config="", iptables=None):
        self.stop()
        self.start(config, iptables)


def wait_for_agents():
    """No router can be scheduled, or port bound, before each chassis's two agents have reported."""
    wanted = 2 * int(os.environ["CHASSIS"])
    until(lambda: sum(each["alive"] for each in api("GET", "agents")["agents"]) >= wanted, 600, "agents report", 0.5)


class L3Tenant(Tenant):
    """A tenant whose router is the L3 agent's. `ha` and `distributed` are the router's fields."""

    def __init__(self, site, *kind, **router):
        wait_for_agents()
        super().__init__(site, *kind, **router)
        self.namespace = f"{'snat' if router.get('distributed') else 'qrouter'}-{self.router.id}"

    def inside(self, script, host="gw1", check=True):
        return sh(host, f"ip netns exec {self.namespace} {script}", check)

    def add_vm(self, subnet=0, host="gw1"):
        """Waits for the Open vSwitch agent, which takes seconds to wire a port."""
        vm = super().add_vm(subnet, host)
        ping = f"ip netns exec {vm} ping -c1 -W0.2 {self.subnets[subnet]['gateway_ip']}"
        soon(lambda: sh(host, ping, check=False).returncode == 0, "the VM reaches its router", extra=60)
        return vm

    def add_floating_ip(self, vm):
        port = next(port for _, name, port in self.vms if name == vm)
        return Resource("floatingips", "floatingip", floating_network_id=public_network(), port_id=port.id)

    def link(self, prefix):
        return super().link({"vg": "qg-", "vr": "qr-"}[prefix])

    def hosting_agents(self):
        return api("GET", f"{self.router.path}/l3-agents")["agents"]

    def hosting_agent(self):
        return next(iter(self.hosting_agents()), {})

    def has_address(self, host):
        return f" {self.address}/" in self.inside("ip -br addr", host, check=False).stdout

    def move_to(self, agent):
        source = self.hosting_agent()
        if source.get("host") != agent.host:
            if source:
                api("DELETE", f"agents/{source['id']}/l3-routers/{self.router.id}")
            api("POST", f"agents/{agent.record()['id']}/l3-routers", {"router_id": self.router.id})
        self.prepare(agent.host)

    def prepare(self, host):
        wait_for_l3_agent(lambda: self.inside("true", host, check=False).returncode == 0, "it has a namespace")
        if (LAB / "userspace-esp").exists() and self.inside("nft list table ip lab", host, check=False).returncode:
            self.inside(f"nft '{SCOPE_OF_IPSEC0}'", host)

    def settle_on(self, agent):
        self.move_to(agent)
        # The L3 agent's NAT rules come last.
        rules = f"iptables-{L3Agent(agent.host).iptables()}-save"
        wait_for_l3_agent(lambda: "-j SNAT" in self.inside(rules, agent.host, check=False).stdout, "it has SNAT")
        ping = f"ping -c1 -W0.2 -I {self.address} {SITE_ADDRESS if self.address6 is None else '198.19.0.1'}"
        soon(lambda: self.inside(ping, agent.host, check=False).returncode == 0, "the router is wired", extra=90)

    def primary(self):
        """The one host that has the router's address."""

        def holders():
            return [host for host in ("gw1", "gw2") if self.has_address(host)]

        soon(lambda: len(holders()) == 1, "one host has the address", extra=90)
        return holders()[0]

    def set_vrrp(self, host, state):
        """With its VRRP port down, keepalived gives the addresses up."""
        links = json.loads(self.inside("ip -j link", host).stdout)
        port = next(link["ifname"] for link in links if link["ifname"].startswith("ha-"))
        self.inside(f"ip link set {port} {state}", host)

    def dismantle(self):
        """Deletes the router, and all that is on it."""
        for address in api("GET", f"floatingips?router_id={self.router.id}")["floatingips"]:
            api("DELETE", f"floatingips/{address['id']}")
        self.delete()
