"""Neutron's API and database."""

import functools
import json
import urllib.error
import urllib.request

import pymysql

from . import ovn
from .hosts import CONTROL_ADDRESS, SITE_ADDRESS, sh

PROJECT = "0" * 32
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def sql(statement, *values):
    """Reads or changes Neutron's database behind the API: no checks, and no notification."""
    with pymysql.connect(
        host=CONTROL_ADDRESS, user="root", database="neutron", autocommit=True, ssl_disabled=True
    ) as database:
        cursor = database.cursor()
        cursor.execute(statement, values or None)
        return cursor.fetchall()


def api(method, path, body=None):
    request = urllib.request.Request(
        f"http://{CONTROL_ADDRESS}:9696/v2.0/{path}",
        method=method,
        data=body and json.dumps(body).encode(),
        headers={"Content-Type": "application/json", "X-Project-Id": PROJECT, "X-Roles": "admin"},
    )
    try:
        with _http.open(request, timeout=180) as reply:
            text = reply.read()
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"{method} {path}: {error.read().decode()}") from None
    return json.loads(text) if text else None


class Resource(dict):
    """One Neutron API object."""

    def __init__(self, collection, key, **fields):
        super().__init__(api("POST", collection, {key: {"project_id": PROJECT, **fields}})[key])
        self.key, self.id, self.path = key, self["id"], f"{collection}/{self['id']}"

    @classmethod
    def existing(cls, collection, key, id):
        resource = cls.__new__(cls)
        resource.key, resource.id, resource.path = key, id, f"{collection}/{id}"
        return resource

    def set(self, **fields):
        self.update(api("PUT", self.path, {self.key: fields})[self.key])

    def status(self):
        return api("GET", self.path)[self.key]["status"]

    def delete(self):
        api("DELETE", self.path)


@functools.cache
def _shared(collection, key, fields):
    return Resource(collection, key, **json.loads(fields)).id


def policy(kind, **fields):
    """The id of an "ike" or "ipsec" policy. Equal ones are shared, so give one a name before changing it."""
    return _shared(f"vpn/{kind}policies", f"{kind}policy", json.dumps(fields, sort_keys=True))


def endpoint_group(kind, endpoints):
    return _shared("vpn/endpoint-groups", "endpoint_group", json.dumps({"type": kind, "endpoints": endpoints}))


@functools.cache
def public_network(dual_stack=False):
    """The id of an external network, whose gateway is the site."""
    name, subnets = "public", [("198.18.0.0/16", SITE_ADDRESS, "198.18.1.1", "198.18.255.254")]
    if dual_stack:
        name = "dual"
        subnets = [
            ("198.19.0.0/16", "198.19.0.1", "198.19.1.1", "198.19.255.254"),
            ("2001:db8::/64", "2001:db8::1", "2001:db8::1:1", "2001:db8::1:ffff"),
        ]
        sh("site", "ip addr replace 198.19.0.1/16 dev ext; ip addr replace 2001:db8::1/64 dev ext nodad")
    if found := api("GET", f"networks?name={name}")["networks"]:
        return found[0]["id"]
    provider = {"router:external": True, "provider:network_type": "flat", "provider:physical_network": name}
    network = Resource("networks", "network", name=name, **provider)
    for cidr, gateway, start, end in subnets:
        Resource(
            "subnets",
            "subnet",
            network_id=network.id,
            ip_version=6 if ":" in cidr else 4,
            cidr=cidr,
            gateway_ip=gateway,
            enable_dhcp=False,
            allocation_pools=[{"start": start, "end": end}],
        )
    if ovn.drops_arp():
        ovn.add_empty_gateways(network.id)
    return network.id
