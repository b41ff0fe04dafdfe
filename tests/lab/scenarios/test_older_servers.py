"""Rows that only older servers can hold, and on which Neutron 29 raises an error."""

import pytest

from lab import LAB, Tunnel, established, soon, spis, sql, throughout

pytestmark = pytest.mark.ovn


@pytest.mark.older_neutron
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_3des_and_sha1(version, reconfigure, tenant, vm):
    reconfigure("[vpnagent]\nstrict_proposals = true")
    old = {"encryption_algorithm": "3des", "auth_algorithm": "sha1", "pfs": "group14"}
    established(Tunnel(tenant, ike={"ike_version": version, **old}, esp=old, proposal="3des-sha1-modp2048"), vm)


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
