"""A tenant's router, networks, VMs and VPN services."""

import contextlib
import ipaddress
import json

from .hosts import sh
from .neutron import Resource, api, public_network, sql
from .waiting import soon


def pool(cidr):
    """Leaves out address 254, which charon takes for itself where it encrypts in user space."""
    network = ipaddress.ip_network(cidr)
    return {"start": str(network[2]), "end": str(network[253])}


class Tenant:
    """A router with subnets 10.1.0.0/24 and, if asked, more, and its VPN service."""

    def __init__(self, site, cidrs=("10.1.0.0/24",), dual_stack=False, **router):
        self.site, self.tunnels, self.vms = site, [], []
        self.idle_vms = []
        self.router = Resource(
            "routers", "router", external_gateway_info={"network_id": public_network(dual_stack)}, **router
        )
        self.namespace = f"qvpn-{self.router.id}"
        self.network = Resource("networks", "network", port_security_enabled=False)
        self.subnets = [
            Resource(
                "subnets",
                "subnet",
                network_id=self.network.id,
                cidr=cidr,
                enable_dhcp=False,
                ip_version=6 if ":" in cidr else 4,
                allocation_pools=[pool(cidr)],
            )
            for cidr in cidrs
        ]
        for subnet in self.subnets:
            api("PUT", f"{self.router.path}/add_router_interface", {"subnet_id": subnet.id})
        self.services = []
        self.service = self.add_first_service()
        service = api("GET", self.service.path)["vpnservice"]
        self.address, self.address6 = service["external_v4_ip"], service["external_v6_ip"]

    def add_service(self, **fields):
        self.services.append(Resource("vpn/vpnservices", "vpnservice", router_id=self.router.id, **fields))
        return self.services[-1]

    def add_first_service(self):
        """Neutron fails the request if any agent's fetch schedules the router first. The cure is the manual's."""
        try:
            return self.add_service()
        except RuntimeError as error:
            if "NoVPNAgentAvailable" not in str(error) or not self.hosting_agent():
                raise
        for failed in api("GET", f"vpn/vpnservices?router_id={self.router.id}")["vpnservices"]:
            api("DELETE", f"vpn/vpnservices/{failed['id']}")
        return self.add_service()

    def add_vm(self, subnet=0, host="gw1"):
        """Returns the name of a namespace plugged into the tenant network."""
        subnet = self.subnets[subnet]
        for vm in self.idle_vms:
            if (vm[0], vm[2]["fixed_ips"][0]["subnet_id"]) == (host, subnet.id):
                self.idle_vms.remove(vm)
                return vm[1]
        port = Resource(
            "ports",
            "port",
            network_id=self.network.id,
            device_owner="compute:lab",
            fixed_ips=[{"subnet_id": subnet.id}],
            **{"binding:host_id": host},
        )
        name, address = f"vm{port.id[:8]}", port["fixed_ips"][0]["ip_address"]
        sh(
            host,
            f"""ip netns add {name}
            ip link add {name} type veth peer name eth0 netns {name}
            ip link set {name} up
            ip -n {name} link set eth0 address {port["mac_address"]} mtu {self.network["mtu"]} up
            ip netns exec {name} ethtool -K eth0 tx off
            ip -n {name} addr add {address}/{subnet["cidr"].split("/")[1]} dev eth0 {"nodad" * (":" in address)}
            ip -n {name} route add default via {subnet["gateway_ip"]}
            ovs-vsctl add-port br-int {name} -- set interface {name} external_ids:iface-id={port.id} \
                external_ids:attached-mac={port["mac_address"]}""",
        )
        self.vms.append((host, name, port))
        return name

    def vm_address(self, vm):
        return next(port["fixed_ips"][0]["ip_address"] for _, name, port in self.vms if name == vm)

    def link(self, prefix):
        """The "vg" or "vr" link of the router's namespace, as `ip -json address` gives it."""
        links = json.loads(sh("gw1", f"ip -n {self.namespace} -j addr").stdout)
        return next(link for link in links if link["ifname"].startswith(prefix))

    def hosting_agent(self):
        """Neutron's record of the agent that the router is scheduled to."""
        return next(iter(api("GET", f"{self.router.path}/vpn-agents")["agents"]), {})

    def move_to(self, agent):
        source = self.hosting_agent()
        if source.get("host") == agent.host:
            return
        if source:
            api("DELETE", f"agents/{source['id']}/vpn-routers/{self.router.id}")
        else:
            # A restarted API knows no agent that has stopped, and can neither list nor undo its bindings.
            sql("delete from routervpnagentbindings where router_id = %s", self.router.id)
        api("POST", f"agents/{agent.record()['id']}/vpn-routers", {"router_id": self.router.id})

    def settle_on(self, agent):
        """For set-up: an agent's fetch can take the router, without its ports, between the calls of `move_to`."""

        def has_moved():
            with contextlib.suppress(RuntimeError):
                self.move_to(agent)
            return self.hosting_agent().get("host") == agent.host

        if self.hosting_agent().get("host") != agent.host:
            soon(has_moved, f"the router is on {agent.host}")
            for port in self.vpn_ports():
                if port["binding:host_id"] != agent.host:
                    api("PUT", f"ports/{port['id']}", {"port": {"binding:host_id": agent.host}})

    def vpn_ports(self):
        return api("GET", f"ports?name=vpn-gw-{self.router.id}&name=vpn-ns-{self.router.id}")["ports"]

    def disconnect(self):
        """Deletes every connection, and every service but the first."""
        for tunnel in list(self.tunnels):
            tunnel.delete()
        while len(self.services) > 1:
            self.services.pop().delete()

    def renew(self):
        """Resets a disconnected tenant, for a small part of what a new one costs Neutron."""
        sql("update vpnservices set status = 'PENDING_CREATE', admin_state_up = 1 where id = %s", self.service.id)
        self.idle_vms = list(self.vms)
        for host, name, _ in self.vms:
            # Forgets path MTUs.
            sh(host, f"ip -n {name} route flush cache; ip -n {name} -6 route flush cache")

    def delete(self):
        self.disconnect()
        self.service.delete()
        for host, name, port in self.vms:
            sh(host, f"ovs-vsctl del-port {name}; ip netns del {name}")
            port.delete()
        for subnet in self.subnets:
            api("PUT", f"{self.router.path}/remove_router_interface", {"subnet_id": subnet.id})
        self.router.delete()
        self.network.delete()
