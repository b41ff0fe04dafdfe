"""Libreswan and OpenIKED at the far end. The chassis and the site run in a guest."""

import dataclasses

import pytest

from lab import NAT_ADDRESS, Tunnel, behind_nat, sh, soon
from lab.gateways import FarEnd, Libreswan, OpenIked
from lab.replacement import kernel_spis

pytestmark = [pytest.mark.peers, pytest.mark.driver("vici")]

KINDS = {"libreswan-ikev2": (Libreswan, "v2"), "libreswan-ikev1": (Libreswan, "v1"), "openiked-ikev2": (OpenIked, "v2")}


class Peer:
    """A connection with two peer subnets, not yet created, and the gateway at its far end."""

    def __init__(self, kind, tenant, vm, address):
        make, version = KINDS[kind]
        self.gateway, self.vm = make(), vm
        policies = {"ike": {"ike_version": version}, "esp": {"auth_algorithm": "sha512"}}
        self.tunnel = tunnel = Tunnel(tenant, peer=address, remotes=2, create=False, **policies)
        address, subnet = tunnel.peer_address, tenant.subnets[0]["cidr"]
        self.right = FarEnd(version, address, address, tenant.address, tunnel.site_psk, tunnel.remote_cidrs, subnet)
        tenant.site.stop()
        # These gateways add no route, and a packet needs one before it can meet a policy.
        sh("site", f"ip route replace {subnet} via {tenant.address}")

    def start(self, **differences):
        self.gateway.lose_power()
        self.gateway.start(dataclasses.replace(self.right, **differences))

    def carries(self):
        return self.tunnel.carries(self.vm, 0) and self.tunnel.carries(self.vm, 1)

    def await_traffic(self, what):
        soon(lambda: self.carries() and self.tunnel.status() == "ACTIVE", what)

    def child_spis(self):
        return kernel_spis(self.tunnel.tenant)

    def ike_sas(self, agent):
        with agent.charon(self.tunnel.tenant) as charon:
            listed = [sa for each in charon.list_sas() for sa in each.values()]
        return {sa["initiator-spi"]: sa for sa in listed if sa["state"] == b"ESTABLISHED"}


@pytest.fixture
def address():
    """The peer's address, if it matters."""


@pytest.fixture(params=KINDS)
def peer(request, tenant, vm, address):
    peer = Peer(request.param, tenant, vm, address)
    yield peer
    peer.gateway.lose_power()
    sh("site", f"ip route del {peer.right.cloud_subnet}")


def test_the_cloud_initiates_rekeys_and_reauthenticates(agent, peer):
    peer.start()
    peer.tunnel.create()
    peer.await_traffic("both subnets are reached")
    assert agent.warnings(peer.tunnel) == {}

    before = peer.child_spis()
    with agent.charon(peer.tunnel.tenant) as charon:
        for sa in peer.ike_sas(agent).values():
            for child in sa["child-sas"].values():
                charon.rekey({"child-id": child["uniqueid"]})
    soon(lambda: len(peer.child_spis() - before) >= len(before), "each child is rekeyed")
    peer.await_traffic("the new children carry")

    for reauthenticate in ("no", "yes"):
        old = peer.ike_sas(agent)
        with agent.charon(peer.tunnel.tenant) as charon:
            charon.rekey(
                {"ike-id": max(old.values(), key=lambda sa: int(sa["uniqueid"]))["uniqueid"], "reauth": reauthenticate}
            )
        soon(lambda: peer.ike_sas(agent).keys() - old.keys(), "the IKE SA has a successor")
        peer.await_traffic("the new IKE SA carries")


def test_the_peer_initiates_and_renews_both_kinds_of_sa(agent, peer):
    peer.tunnel.fields["initiator"] = "response-only"
    peer.tunnel.create()
    soon(lambda: agent.reason(peer.tunnel) == "waiting-for-peer", "the connection is loaded")
    peer.start(initiates=True, lifetime=30)
    peer.await_traffic("both subnets are reached")
    children, ikes = peer.child_spis(), peer.ike_sas(agent).keys()
    soon(lambda: peer.child_spis() - children and peer.ike_sas(agent).keys() - ikes, "the peer renews its SAs")
    peer.await_traffic("the new SAs carry")


@pytest.mark.parametrize("address", [NAT_ADDRESS], ids=["nat"])
def test_a_peer_behind_nat_returns_after_a_reboot(agent, peer):
    with behind_nat() as private:
        peer.start(address=private)
        peer.tunnel.create()
        peer.await_traffic("both subnets are reached")
        assert agent.shown(peer.tunnel)["tunnel"]["nat_traversal"]
        peer.start(address=private)
        peer.await_traffic("traffic returns before the DPD timeout")


def test_each_misconfiguration_has_its_reason(reconfigure, agent, peer):
    # strongSwan's default proposals would take the other key size.
    reconfigure("[vpnagent]\nstrict_proposals = true")
    peer.tunnel.create()
    for reason, difference in {
        "authentication-failed": {"key": "another key"},
        "no-ike-proposal": {"ike": "aes256"},
        "no-esp-proposal": {"esp": "aes256"},
        "selectors-refused": {"cloud_subnet": "172.31.0.0/24"},
    }.items():
        peer.start(**difference)
        agent.ask("reset", peer.tunnel.connection.id)
        soon(lambda: agent.reason(peer.tunnel) == reason, reason)
