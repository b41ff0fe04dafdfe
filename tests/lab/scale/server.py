"""A stand-in for Neutron's RPC server, on the real oslo.messaging. It serves generated routers."""

import collections
import copy
import json
import threading
import uuid
from pathlib import Path
from typing import Any

import oslo_messaging
from oslo_config import cfg

from lab.hosts import CONTROL_ADDRESS

RECORDED = json.loads((Path(__file__).parents[2] / "recordings/neutron-29.json").read_text())
PEERS = [f"203.0.113.{n}" for n in (1, 2, 3, 4)]
Json = dict[str, Any]


def recorded(method: str) -> Any:
    return copy.deepcopy(RECORDED[method]["result"])


def connect() -> oslo_messaging.Transport:
    cfg.CONF([])
    oslo_messaging.set_transport_defaults("neutron")
    return oslo_messaging.get_rpc_transport(cfg.CONF, f"rabbit://neutron:lab@{CONTROL_ADDRESS}:5672/")


class Router:
    """One service with a connection to each peer, shaped like Neutron's recorded replies."""

    def __init__(self, number: int) -> None:
        self.id, self.host = str(uuid.uuid4()), None
        self.address = f"198.18.{1 + number // 250}.{1 + number % 250}"
        self.details = recorded("get_vpn_transit_network_details")
        self.ports = [self.details["gw_port"], self.details["transit_port"]]
        for kind, port in enumerate(self.ports):
            port.update(id=str(uuid.uuid4()), mac_address=f"fa:16:3e:0{kind}:{number // 256:02x}:{number % 256:02x}")
        self.ports[0]["fixed_ips"][0]["ip_address"] = self.address

        self.service = recorded("get_vpn_services_on_host")[0]
        model = self.service["ipsec_site_connections"][1]
        self.connections = [
            {
                **model,
                "id": str(uuid.uuid4()),
                "peer_address": peer,
                "peer_id": peer,
                "psk": f"key of {peer}",
                "local_cidrs": ["10.1.0.0/24"],
                "peer_cidrs": [f"10.{128 + 16 * side + number // 256}.{number % 256}.0/24"],
            }
            for side, peer in enumerate(PEERS)
        ]
        self.remote_hosts = [each["peer_cidrs"][0].replace("0/24", "1") for each in self.connections]
        self.service.update(
            id=str(uuid.uuid4()),
            router_id=self.id,
            external_v4_ip=self.address,
            ipsec_site_connections=self.connections,
        )


class Endpoint:
    def __init__(self, routers: list[Router]) -> None:
        self.routers = {router.id: router for router in routers}
        self.calls: collections.Counter[str] = collections.Counter()
        self.lock = threading.Lock()

    def _count(self, name: str) -> None:
        with self.lock:
            self.calls[name] += 1

    def get_vpn_services_on_host(self, context: Json, host: str) -> list[Json]:
        self._count("services")
        return [router.service for router in self.routers.values() if router.host == host]

    def get_vpn_transit_network_details(self, context: Json, router_id: str) -> Json:
        self._count("transit")
        return self.routers[router_id].details

    def get_subnet_info(self, context: Json, subnet_id: str) -> Json:
        self._count("subnet")
        return RECORDED["get_subnet_info"]["result"]

    def update_status(self, context: Json, status: list[Json]) -> None:
        self._count("status")
        services = {router.service["id"]: router for router in self.routers.values()}
        for entry in status:
            router = services[entry["id"]]
            router.service["status"] = entry["status"]
            for connection in router.connections:
                connection["status"] = entry["ipsec_site_connections"].get(connection["id"], connection)["status"]


class Server:
    """Neutron's own RPC server must be stopped first."""

    def __init__(self, routers: list[Router]) -> None:
        self.transport, self.endpoint = connect(), Endpoint(routers)
        target = oslo_messaging.Target(topic="ipsec_driver", server="stand-in")
        oslo_messaging.get_rpc_server(self.transport, target, [self.endpoint]).start()

    def agent(self, host: str) -> oslo_messaging.RPCClient:
        return oslo_messaging.get_rpc_client(self.transport, oslo_messaging.Target(topic=f"ipsec_agent.{host}"))

    def notify(self, router: Router) -> None:
        self.agent(router.host).cast({}, "vpnservice_updated", router={"id": router.id})

    def remove(self, router: Router) -> None:
        host, router.host = router.host, None
        self.agent(host).cast({}, "vpnservice_removed_from_agent", router_id=router.id)

    def add(self, router: Router, host: str) -> None:
        router.host = host
        self.agent(host).call({}, "vpnservice_added_to_agent", router_ids=[router.id])
