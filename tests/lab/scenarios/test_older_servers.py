"""Rows that older servers send, and on which Neutron 29's own RPC server raises an error."""

import pytest

from lab import LAB, Tunnel, established, name_host, service, soon, spis, sql, start_worker, throughout

pytestmark = pytest.mark.ovn


@pytest.fixture
def older_server(agent, outage):
    outage.begin("rpc")
    start_worker("older-rpc")
    agent.wait_for_heartbeat()
    yield
    service("stop", "older-rpc")


@pytest.mark.takes(35)
def test_3des_and_sha1(older_server, reconfigure, agent, tenant, vm):
    agent.stop()
    tunnels = [
        Tunnel(tenant, ike={"ike_version": version, "name": "old"}, esp={"name": "old"}, proposal="3des-sha1-modp2048")
        for version in ("v1", "v2")
    ]

    def store(cipher, hash):
        for table in ("ikepolicies", "ipsecpolicies"):
            sql(f"alter table {table} modify encryption_algorithm varchar(32), modify auth_algorithm varchar(32)")
            sql(f"update {table} set encryption_algorithm = %s, auth_algorithm = %s where name = 'old'", cipher, hash)

    store("3des", "sha1")
    try:
        reconfigure("[vpnagent]\nstrict_proposals = true")
        for tunnel in tunnels:
            established(tunnel, vm, extra=15)
    finally:
        store("aes-128", "sha256")


@pytest.mark.takes(60)
def test_a_peers_name_is_resolved_until_it_works(older_server, agent, tenant, vm):
    """LP 1423213 (neutron-vpnaas 1659f7f23): a name that did not resolve stayed PENDING_CREATE."""
    bystander = established(Tunnel(tenant), vm, extra=15)
    before = spis(bystander)
    agent.stop()
    tunnel = Tunnel(tenant)
    name = f"{tunnel.name}.example.org"
    sql("update ipsec_site_connections set peer_address = %s where id = %s", name, tunnel.connection.id)
    agent.start()
    soon(lambda: tunnel.status() == "ERROR", "a name that does not resolve is ERROR")
    assert agent.reason(tunnel) == "unresolved-peer"

    name_host(name, "198.18.0.251")
    soon(lambda: tunnel.status() == "DOWN", "the name resolves, to where nobody answers", extra=45)
    name_host(name, tunnel.peer_address)
    established(tunnel, vm, extra=75)
    assert spis(bystander) == before


def test_an_error_from_the_server_is_not_an_empty_answer(tunnel, tenant, vm):
    """LP 2100911 (neutron-vpnaas 5cf0516b7): the server raised an error when asked for a host's services."""
    before, server_log = spis(tunnel), LAB / "log" / "rpc.log"
    errors = server_log.read_text().count("AddrFormatError")
    tunnel.store_unchecked(peer_address="branch.example.org")
    soon(lambda: server_log.read_text().count("AddrFormatError") > errors, "the server fails to answer")
    throughout(lambda: spis(tunnel) == before and tunnel.carries(vm), 5, "the tunnel stays")
    # Nobody tells the agent of this.
    sql(
        "update ipsec_site_connections set peer_address = %s, admin_state_up = 0 where id = %s",
        tunnel.peer_address,
        tunnel.connection.id,
    )
    soon(lambda: not tunnel.children(), "the agent has kept asking", extra=30)
