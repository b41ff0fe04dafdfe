"""The stand-in's routers in the lab: their OVN ports, their far ends, and one VM."""

import shlex
import signal
import subprocess

from lab import SITE_ADDRESS, Agent, Pinger, Site, service, sh, until
from lab.agent import METRICS
from lab.hosts import enter

from .server import PEERS, Router, Server


def nbctl(commands: list[str]) -> None:
    subprocess.run(["ovn-nbctl", *shlex.split(" -- ".join(commands))], check=True)


class Fleet:
    def __init__(self, size: int) -> None:
        for worker in ("api", "rpc"):
            service("stop", worker)
        self.all = [Router(number) for number in range(size)]
        self.routers: list[Router] = []
        self.server, self.site, self.agent = Server(self.all), Site(), Agent(config=METRICS)
        self.calls = self.server.endpoint.calls
        # The userspace datapath copies a broadcast to each port in turn, so ARP is kept off the wire.
        gateway = sh("site", "cat /sys/class/net/ext/address").stdout.strip()
        sh("gw1", "ovs-vsctl set open . external_ids:ovn-openflow-probe-interval=60")
        nbctl(
            [
                "ls-add public",
                "lsp-add public uplink",
                "lsp-set-type uplink localnet",
                f"lsp-set-addresses uplink '{gateway} {SITE_ADDRESS}'",
                "lsp-set-options uplink network_name=public",
            ]
        )
        addresses = [*PEERS, *(host for router in self.all for host in router.remote_hosts)]
        script = "".join(f"address add {address} dev lo\n" for address in addresses)
        script += "".join(f"neigh add {r.address} lladdr {r.ports[0]['mac_address']} dev ext\n" for r in self.all)
        subprocess.run([*enter("site"), "ip", "-batch", "-"], input=script, text=True, check=True)
        self.site.start()
        for peer in PEERS:
            self._configure_peer(peer)

    def _configure_peer(self, peer: str) -> None:
        """One connection for all routers, which charon narrows: it searches its connections one by one."""
        proposals = ["aes128-sha256-modp2048"]
        far_end = {
            "version": "2",
            "local_addrs": [peer],
            "proposals": proposals,
            "unique": "replace",
            "local": {"auth": "psk", "id": peer},
            "remote": {"auth": "psk"},
            "children": {
                "all": {"local_ts": ["10.128.0.0/9"], "remote_ts": ["10.1.0.0/24"], "esp_proposals": proposals}
            },
        }
        self.site.load(peer.replace(".", "-"), far_end, {"data": f"key of {peer}".encode(), "owners": [peer]})

    def grow(self, size: int) -> None:
        """Schedules `size` routers to an empty gw1, whose agent is not running."""
        self.agent.wipe()
        self.site.stop(signal.SIGKILL)
        self.site.start()
        added, self.routers = self.all[len(self.routers) : size], self.all[:size]
        for router in added:
            commands = [f"ls-add {router.id}"]
            for switch, port in zip(("public", router.id), router.ports, strict=True):
                commands += [
                    f"lsp-add {switch} {port['id']}",
                    f"lsp-set-addresses {port['id']} {port['mac_address']}",
                    f"lsp-set-options {port['id']} requested-chassis=gw1",
                ]
            nbctl(commands)
            if router is self.all[0]:
                self._add_vm(router)
        for router in self.routers:
            router.host = "gw1"
        self.forget_statuses()
        sh("control", "ovn-nbctl --wait=hv sync")

    def _add_vm(self, router: Router) -> None:
        """It sits on the transit network, in the place of the tenant's router."""
        nbctl([f"lsp-add {router.id} vm", "lsp-set-addresses vm fa:16:3e:ff:00:01"])
        sh(
            "gw1",
            """ip netns add vm
            ip link add vm type veth peer name eth0 netns vm
            ip link set vm up
            ip -n vm link set eth0 address fa:16:3e:ff:00:01 up
            ip netns exec vm ethtool -K eth0 tx off
            ip -n vm addr add 169.254.0.1/28 dev eth0
            ip -n vm addr add 10.1.0.1/32 dev eth0
            ip -n vm route add default via 169.254.0.2 src 10.1.0.1
            ovs-vsctl add-port br-int vm -- set interface vm external_ids:iface-id=vm""",
        )

    def bind(self, router: Router) -> None:
        nbctl([f"lsp-set-options {port['id']} requested-chassis={router.host}" for port in router.ports])

    def pinger(self) -> Pinger:
        return Pinger(self.routers[0], "vm")

    def forget_statuses(self) -> None:
        for router in self.routers:
            for connection in router.connections:
                connection["status"] = "PENDING_CREATE"

    def is_true(self) -> bool:
        connections = (each for router in self.routers if router.host for each in router.connections)
        return all(each["status"] == ("ACTIVE" if each["admin_state_up"] else "DOWN") for each in connections)

    def wait_until_true(self) -> float:
        return until(self.is_true, 600, "every status is true", pause=0.01)
