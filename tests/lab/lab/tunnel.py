"""One IPsec site connection, and its other end on the site."""

import os

from .hosts import serial, sh
from .neutron import Resource, endpoint_group, policy, sql
from .waiting import soon, throughout, until


class Tunnel:
    """Keywords that are not named here are fields of the connection in the API.

    `peer` is the site's address, `proposal`, `esp_proposal`, `site_psk` and `site_id` are the site's settings,
    and `ike` and `esp` are fields of the two policies. With `create=False`, change `fields` or `far_end`
    (the site's connection, in VICI's terms) and then call `configure_site` and `create`.
    """

    def __init__(
        self,
        tenant,
        *,
        create=True,
        service=None,
        subnets=(0,),
        remotes=1,
        ike=None,
        esp=None,
        peer=None,
        proposal="aes128-sha256-modp2048",
        esp_proposal=None,
        site_psk=None,
        site_id=None,
        **fields,
    ):
        self.tenant, self.site, self.connection = tenant, tenant.site, None
        service = service or tenant.service
        numbers = [next(serial) for _ in range(remotes)]
        six = tenant.subnets[subnets[0]]["ip_version"] == 6
        nets = [f"fd00:f:{n + 1:x}::" if six else f"10.{128 + n // 256}.{n % 256}." for n in numbers]
        self.remote_cidrs = [net + ("/64" if six else "0/24") for net in nets]
        self.remote_hosts = [net + "1" for net in nets]
        self.name = f"t{os.getpid()}-{numbers[0]}"
        taken = {tunnel.peer_address for tunnel in tenant.tunnels}
        self.peer_address = peer or next(a for n in range(1, 250) if (a := f"198.18.0.{n}") not in taken)
        over_six = ":" in self.peer_address
        self.address = tenant.address6 if over_six else tenant.address
        sh(
            "site",
            "; ".join(
                [
                    f"ip addr replace {self.peer_address}/{'64 nodad' if over_six else 16} dev ext",
                    *(f"ip addr replace {host} dev lo" for host in self.remote_hosts),
                ]
            ),
        )

        ike = {"ike_version": "v2", "auth_algorithm": "sha256", "pfs": "group14", **(ike or {})}
        esp = {"auth_algorithm": "sha256", "pfs": "group14", **(esp or {})}
        if service["subnet_id"]:
            endpoints = {"peer_cidrs": self.remote_cidrs}
        else:
            endpoints = {
                "local_ep_group_id": endpoint_group("subnet", [tenant.subnets[i].id for i in subnets]),
                "peer_ep_group_id": endpoint_group("cidr", self.remote_cidrs),
            }
        self.fields = {
            "vpnservice_id": service.id,
            "psk": f"key of {self.name}",
            "peer_address": self.peer_address,
            "peer_id": self.peer_address,
            "ikepolicy_id": policy("ike", **ike),
            "ipsecpolicy_id": policy("ipsec", **esp),
            **endpoints,
            **fields,
        }

        self.site_id, self.site_psk = site_id or self.fields["peer_id"], site_psk or self.fields["psk"]
        kind = "ah" if esp.get("transform_protocol") == "ah" else "esp"
        self.far_end = {
            "version": ike["ike_version"][1],
            "local_addrs": [self.peer_address],
            "remote_addrs": [self.address],
            "proposals": [proposal],
            "mobike": "no",
            "aggressive": "yes" if ike.get("phase1_negotiation_mode") == "aggressive" else "no",
            "local": {"auth": "psk", "id": self.site_id},
            "remote": {"auth": "psk"},
            "children": {
                self.name: {
                    "local_ts": self.remote_cidrs,
                    "remote_ts": [tenant.subnets[i]["cidr"] for i in subnets],
                    f"{kind}_proposals": [esp_proposal or proposal],
                }
            },
        }
        self.configure_site()
        tenant.tunnels.append(self)
        if create:
            self.create()

    def configure_site(self, psk=None):
        self.site_psk = psk or self.site_psk
        owners = [self.site_id, self.fields.get("local_id") or self.address]
        self.site.load(self.name, self.far_end, {"data": self.site_psk.encode(), "owners": owners})

    def split_site(self):
        """Makes the site take one subnet pair for each SA."""
        child = self.far_end["children"].pop(self.name)
        for i, near in enumerate(child["local_ts"]):
            for j, far in enumerate(child["remote_ts"]):
                self.far_end["children"][f"{self.name}-{i}{j}"] = {**child, "local_ts": [near], "remote_ts": [far]}
        self.configure_site()

    def sibling(self, **settings):
        """Another connection to the same peer, not yet created. The site has it as further children."""
        other = Tunnel(self.tenant, peer=self.peer_address, psk=self.fields["psk"], create=False, **settings)
        self.site.forget(other.name)
        self.far_end["children"].update(other.far_end["children"])
        self.configure_site()
        return other

    def create(self):
        self.connection = Resource("vpn/ipsec-site-connections", "ipsec_site_connection", **self.fields)
        return self

    def edit(self, **fields):
        """Changes the connection as soon as the API allows it."""
        until(lambda: self.status() != "PENDING_CREATE", 150, "the connection can be edited", pause=0.2)
        self.connection.set(**fields)

    def notify(self):
        """Has Neutron tell the agent to look again."""
        self.edit(description=f"edit {next(serial)}")

    def store_unchecked(self, **columns):
        """Stores what older servers accept and today's API refuses, and has the agent notified."""
        until(lambda: self.status() != "PENDING_CREATE", 150, "the connection can be edited", pause=0.2)
        assignments = ", ".join(f"{name} = %s" for name in columns)
        sql(f"update ipsec_site_connections set {assignments} where id = %s", *columns.values(), self.connection.id)
        self.notify()

    def rekey_from_site(self):
        self.site.ask(lambda s: s.rekey({"child": self.name}))

    def initiate_from_site(self):
        self.site.ask(lambda s: list(s.initiate({"child": self.name, "timeout": "-1"})))

    def children(self):
        return self.site.children(self.name)

    def status(self):
        return self.connection.status()

    def carries(self, vm, remote=0, host="gw1", options=""):
        ping = f"ip netns exec {vm} ping -c1 -W1 {options} {self.remote_hosts[remote]}"
        return sh(host, ping, check=False).returncode == 0

    def delete(self, site_too=True):
        if self.connection is not None:
            self.connection.delete()
        self.tenant.tunnels.remove(self)
        if site_too:
            self.site.forget(self.name)


def established(tunnel, vm=None, extra=0):
    soon(tunnel.children, "the site has a CHILD_SA", extra)
    soon(lambda: tunnel.status() == "ACTIVE", "Neutron shows the connection ACTIVE")
    if vm:
        soon(lambda: tunnel.carries(vm), "the VM reaches the site")
    return tunnel


def renegotiated(tunnel, act):
    """Does what ends or replaces the tunnel's SAs, and waits until the site has only new ones."""
    soon(tunnel.children, "the site has an SA", extra=30)
    before = spis(tunnel) | spis(tunnel)
    act()
    soon(lambda: (now := spis(tunnel)) and not now & before, "the site has a new SA", extra=30)


def with_peer_subnets(tunnel, cidrs, on_site=None):
    tunnel.fields["peer_ep_group_id"] = endpoint_group("cidr", cidrs)
    tunnel.far_end["children"][tunnel.name]["local_ts"] = on_site or cidrs
    tunnel.configure_site()
    return tunnel


def spis(tunnel):
    return {child["spi-in"] for child in tunnel.children()}


def keeps_its_sas(tunnel, seconds, what):
    """The site does not list an SA while it is busy with it, so only a new one counts as a change."""
    soon(tunnel.children, "the site has an SA")
    before = spis(tunnel) | spis(tunnel)
    throughout(lambda: spis(tunnel) <= before, seconds, what)
    soon(lambda: spis(tunnel) == before, what)


def redundant_pair(tenant, **settings):
    """Returns the preferred connection and the other, neither yet created."""
    first = Tunnel(tenant, name="tunnel 1", create=False, **settings)
    second = Tunnel(tenant, name="tunnel 2", create=False, **settings)
    second.fields["peer_ep_group_id"], second.remote_hosts = first.fields["peer_ep_group_id"], first.remote_hosts
    second.far_end["children"][second.name]["local_ts"] = first.remote_cidrs
    second.configure_site()
    return first, second
