"""Makes random API edits and faults, then checks that every status is true and that nothing is left over.

    make chaos ARGS="--seed 1 --steps 200"

A bystander tunnel on a router of its own carries pings throughout. After the peer has misbehaved, each
connection that is ACTIVE must soon carry every pair of subnets that it does not name as missing.
The seed fixes the steps, not their timing.
"""

import argparse
import collections
import contextlib
import functools
import json
import random
import signal
import time

import vici

from lab import Agent, Outage, Pinger, Site, Tenant, Tunnel, blocked, established, kill, sh, soon, spis, withheld

ROUTERS, MOST_CONNECTIONS = 3, 4
# How often each kind of step is taken.
WEIGHTS = {
    "add": 14, "delete": 8, "change_key": 8, "toggle_site_key": 6, "toggle_connection": 10, "toggle_service": 5,
    "change_mtu": 4, "rename": 4, "peer_hangs_up": 6, "kill_agent": 8, "restart_agent": 2, "sighup": 2,
    "kill_daemon": 6, "hang_daemon": 2, "damage_namespace": 6, "unplug_port": 3,
    "rabbit_outage": 1, "rpc_outage": 1, "southbound_outage": 1, "ovs_outage": 1,
}  # fmt: skip
PEER_FAULTS = {
    "lose_messages": 3,
    "fall_silent": 2,
    "delete_child": 3,
    "forget_child": 2,
    "reboot": 2,
    "rekey_at_once": 4,
}
WEIGHTS |= PEER_FAULTS
# Seconds from the peer's last fault to traffic.
RECOVERY = 45
# OVN itself can drop packets when it reconnects, whatever the agent does.
OVN_FAULTS = {"southbound_outage", "ovs_outage"}


class Chaos:
    """Each step is a method, which gets one of the tenants that are not the bystander."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.site, self.agent = Site().start(), Agent()
        self.agent.config = "[DEFAULT]\nrpc_response_timeout = 10"
        self.agent.start().wait_alive()
        self.tenants = [Tenant(self.site) for _ in range(ROUTERS)]
        self.vms = {tenant: tenant.add_vm() for tenant in self.tenants}

    def pick(self, tenant):
        return self.random.choice(tenant.tunnels) if tenant.tunnels else self.add(tenant)

    def add(self, tenant):
        if len(tenant.tunnels) == MOST_CONNECTIONS:
            self.delete(tenant)
        version, remotes = self.random.choice(["v1", "v2", "v2"]), self.random.choice([1, 1, 2, 3])
        tunnel = Tunnel(tenant, ike={"ike_version": version}, remotes=remotes, create=False)
        # Tenants share the site's addresses. Without this, its IKEv1 takes the newest key of any of them.
        tunnel.far_end["remote"]["id"] = tenant.address
        tunnel.configure_site()
        return tunnel.create()

    def delete(self, tenant):
        self.pick(tenant).delete()

    def change_key(self, tenant):
        tunnel, key = self.pick(tenant), f"key {self.random.random()}"
        tunnel.configure_site(key)
        tunnel.edit(psk=key)

    def toggle_site_key(self, tenant):
        tunnel = self.pick(tenant)
        right = tunnel.connection["psk"]
        tunnel.configure_site("a wrong key" if tunnel.site_psk == right else right)
        self.site.hang_up(tunnel.name)

    def toggle_connection(self, tenant):
        tunnel = self.pick(tenant)
        tunnel.edit(admin_state_up=not tunnel.connection["admin_state_up"])

    def toggle_service(self, tenant):
        self.pick(tenant)
        soon(lambda: tenant.service.status() != "PENDING_CREATE", "the service can be edited", extra=120)
        tenant.service.set(admin_state_up=not tenant.service["admin_state_up"])

    def change_mtu(self, tenant):
        self.pick(tenant).edit(mtu=self.random.randrange(1200, 1501))

    def rename(self, tenant):
        self.pick(tenant).edit(name=f"name {self.random.random()}")

    def peer_hangs_up(self, tenant):
        self.site.hang_up(self.pick(tenant).name)

    def on_site(self, command, tunnel, kind):
        """Rekeys or terminates the tunnel's IKE SA or one of its children, if it has any."""
        children = tunnel.children()
        index = self.random.randrange(3)
        if children:
            child = children[index % len(children)]
            request = {f"{kind}-id": (child["ike"] if kind == "ike" else child)["uniqueid"], "timeout": "-1"}
            with contextlib.suppress(vici.exception.CommandException):
                self.site.ask(lambda s: list(getattr(s, command)(request)))

    def lose_messages(self, tenant):
        tunnel, loss = self.pick(tenant), "numgen random mod 100 < 35"
        with blocked(f"ip saddr {tenant.address} {loss}"), withheld(f"ip daddr {tenant.address} {loss}"):
            self.on_site("terminate", tunnel, self.random.choice(["ike", "child"]))
            time.sleep(self.random.uniform(1, 6))

    def fall_silent(self, tenant):
        with withheld(f"ip daddr {tenant.address}"):
            self.on_site("rekey", self.pick(tenant), "child")
            time.sleep(self.random.uniform(1, 10))

    def delete_child(self, tenant):
        self.on_site("terminate", self.pick(tenant), "child")

    def forget_child(self, tenant):
        """IKEv1 sends its delete only once."""
        with withheld(f"ip daddr {tenant.address}"):
            self.delete_child(tenant)
            time.sleep(0.5)

    def reboot(self, tenant):
        """The peer loses its SAs, and says nothing."""
        with withheld(f"ip daddr {tenant.address}"):
            self.site.hang_up(self.pick(tenant).name)
            time.sleep(0.5)

    def rekey_at_once(self, tenant):
        tunnel, kind, gap = self.pick(tenant), self.random.choice(["ike", "child"]), self.random.choice([0, 0, 3])
        # The daemon may be dead or hung just now.
        with contextlib.suppress(OSError, vici.exception.CommandException), self.agent.charon(tenant) as charon:
            for sa in [each for listed in charon.list_sas() for each in listed.values()]:
                if sa["remote-host"].decode() == tunnel.peer_address:
                    for each in [sa] if kind == "ike" else sa["child-sas"].values():
                        charon.rekey({f"{kind}-id": each["uniqueid"]})
        time.sleep(gap)
        self.on_site("rekey", tunnel, kind)

    def black_holes(self, tenant):
        """Describes each pair that an ACTIVE connection neither carries nor names as missing."""
        for tunnel in tenant.tunnels:
            shown = self.agent.shown(tunnel)
            if shown.get("status") == "ACTIVE" and shown["tunnel"]:
                missing = [peer for _, peer in shown["tunnel"]["missing_pairs"]]
                for number, cidr in enumerate(tunnel.remote_cidrs):
                    if cidr not in missing and not tunnel.carries(self.vms[tenant], number):
                        yield f"{tunnel.connection.id} is ACTIVE and does not reach {cidr}"

    def kill_agent(self, tenant):
        """Just after a change, so that it is often in the middle of a pass."""
        self.random.choice([self.add, self.delete])(tenant)
        time.sleep(self.random.uniform(0, 0.4))
        self.restart_agent(tenant, signal.SIGKILL)

    def restart_agent(self, _, how=signal.SIGTERM):
        self.agent.stop(how)
        self.agent.start()
        soon(self.agent.status, "the agent answers")

    def sighup(self, _):
        self.agent.process.send_signal(signal.SIGHUP)

    def kill_daemon(self, tenant):
        kill(self.agent.daemon_pids(tenant.namespace))

    def hang_daemon(self, tenant):
        kill(self.agent.daemon_pids(tenant.namespace), signal.SIGSTOP)

    def damage_namespace(self, tenant):
        damage = self.random.choice([
            "ip route flush proto static", "ip route del default", "ip -4 addr flush to 169.254.0.0/28",
            "sysctl -w net.ipv4.ip_forward=0", "nft flush ruleset",
        ])  # fmt: skip
        # The router may have no namespace just now.
        sh("gw1", f"ip netns exec {tenant.namespace} {damage}", check=False)

    def unplug_port(self, tenant):
        links = f"ip netns exec {tenant.namespace} ls /sys/class/net"
        sh("gw1", f"ovs-vsctl del-port $({links} | grep ^{self.random.choice(['vg', 'vr'])})", check=False)

    def outage(self, name):
        outage = Outage()
        outage.begin(name)
        time.sleep(self.random.uniform(1, 6))
        outage.end()
        self.agent.wait_ready(extra=120)

    def rabbit_outage(self, _):
        self.outage("rabbit")

    def rpc_outage(self, _):
        self.outage("rpc")

    def southbound_outage(self, _):
        self.outage("sb")

    def ovs_outage(self, _):
        self.outage("gw1-ovsdb")

    def wrong_statuses(self):
        """Describes each connection that is not as the API and the site's key say it should be."""
        for tenant in self.tenants:
            for tunnel in tenant.tunnels:
                enabled = tenant.service["admin_state_up"] and tunnel.connection["admin_state_up"]
                up = enabled and tunnel.site_psk == tunnel.connection["psk"]
                pings = {tunnel.carries(self.vms[tenant], number) for number in range(len(tunnel.remote_hosts))}
                found = tunnel.status(), len(tunnel.children()), pings
                sas = len(tunnel.remote_cidrs) if tunnel.far_end["version"] == "1" else 1
                if found != (("ACTIVE", sas, {True}) if up else ("DOWN", 0, {False})):
                    yield f"{tunnel.connection.id} should be {'up' if up else 'down'}: (status, SAs, ping) = {found}"

    def leftovers(self, bystander):
        """Describes whatever the chassis holds beyond the bystander's router."""
        yield from self.agent.namespaces() - {bystander.namespace}
        yield from set(self.agent.ports()) - {bystander.link(prefix)["ifname"] for prefix in ("vg", "vr")}
        daemons = set(map(int, sh("control", "pgrep -x charon", check=False).stdout.split())) - {self.site.process.pid}
        yield from (f"process {pid}" for pid in daemons - self.agent.daemon_pids(bystander.namespace))
        for tenant in self.tenants:
            yield from map(str, self.agent.state.rglob(f"*{tenant.router.id}*"))


def settle(faults, seconds=180):
    """Waits until `faults` gives nothing, and returns what it gave last."""
    deadline = time.monotonic() + seconds
    while (found := list(faults())) and time.monotonic() < deadline:
        time.sleep(1)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()

    chaos, started = Chaos(arguments.seed), time.monotonic()
    bystander = Tenant(chaos.site)
    vm = bystander.add_vm()
    tunnel = established(Tunnel(bystander), vm)
    sa, lost = spis(tunnel), collections.Counter()
    black_holes, recoveries = [], []
    steps = chaos.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=arguments.steps)
    with Pinger(tunnel, vm) as pinger:
        for number, step in enumerate(steps, 1):
            tenant = chaos.random.choice(chaos.tenants)
            print(f"{time.strftime('%T')} {number:4} {step:18} {tenant.router.id}")
            getattr(chaos, step)(tenant)
            if step in PEER_FAULTS:
                began = time.monotonic()
                found = settle(functools.partial(chaos.black_holes, tenant), RECOVERY)
                black_holes += [f"step {number}: {each}" for each in found]
                recoveries.append(time.monotonic() - began)
            lost[step] += pinger.lost() - lost.total()
            assert chaos.agent.running(), "the agent ended by itself"

        last_step = time.monotonic()
        wrong_statuses, settled = settle(chaos.wrong_statuses), time.monotonic() - last_step
        connections = sum(len(tenant.tunnels) for tenant in chaos.tenants)
        for tenant in chaos.tenants:
            tenant.disconnect()
        leftovers = settle(lambda: chaos.leftovers(bystander))
        lost["settling"] += pinger.lost() - lost.total()
        answered = len(pinger.answered())

    kept_sa = spis(tunnel) == sa
    passed = kept_sa and not black_holes and not wrong_statuses and not leftovers and set(+lost) <= OVN_FAULTS
    summary = {
        "seed": arguments.seed,
        "steps": dict(collections.Counter(steps).most_common()),
        "minutes": round((time.monotonic() - started) / 60, 1),
        "connections at the end": connections,
        "seconds to settle": round(settled, 1),
        "longest recovery from a fault of the peer": round(max(recoveries, default=0), 1),
        "black holes": black_holes,
        "untrue statuses": wrong_statuses,
        "left over": leftovers,
        "bystander": {"pings answered": answered, "pings lost, by step": dict(+lost), "kept its SA": kept_sa},
        "passed": passed,
    }
    print(json.dumps(summary, indent=1))
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())
