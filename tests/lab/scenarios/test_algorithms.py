"""Every cipher, hash and group of the API, for both IKE and ESP, against a peer that takes nothing else."""

import itertools
import uuid

import pytest

from lab import PROJECT, Resource, Tunnel, established, soon, sql

# The API's names, and strongSwan's.
MODES = ["", "-ctr", *(f"-{mode}-{tag}" for mode in ("ccm", "gcm") for tag in (8, 12, 16))]
CIPHERS = {f"aes-{bits}{mode}": f"aes{bits}{mode.replace('-', '')}" for mode in MODES for bits in (128, 192, 256)}
HASHES = {"sha256": "sha256", "sha384": "sha384", "sha512": "sha512", "aes-xcbc": "aesxcbc", "aes-cmac": "aescmac"}
GROUPS = {
    2: "modp1024", 5: "modp1536", 14: "modp2048", 15: "modp3072", 16: "modp4096", 17: "modp6144", 18: "modp8192",
    19: "ecp256", 20: "ecp384", 21: "ecp521", 22: "modp1024s160", 23: "modp2048s224", 24: "modp2048s256",
    25: "ecp192", 26: "ecp224", 27: "ecp224bp", 28: "ecp256bp", 29: "ecp384bp", 30: "ecp512bp", 31: "curve25519",
}  # fmt: skip


def plan(tenant, cipher, hash, group):
    policy = {"encryption_algorithm": cipher, "auth_algorithm": hash, "pfs": f"group{group}"}
    ike = esp = f"{CIPHERS[cipher]}-{HASHES[hash]}-{GROUPS[group]}"
    if "cm-" in cipher:
        ike, esp = f"{CIPHERS[cipher]}-prf{HASHES[hash]}-{GROUPS[group]}", f"{CIPHERS[cipher]}-{GROUPS[group]}"
    return Tunnel(tenant, ike=policy, esp=policy, proposal=ike, esp_proposal=esp, create=False)


def insert(tunnel):
    """Stores the connection as the API would, which takes most of a second for each."""
    row = {
        "id": str(uuid.uuid4()), "project_id": PROJECT, "name": "", "description": "", "local_id": "", "mtu": 1500,
        "route_mode": "static", "auth_mode": "psk", "initiator": "bi-directional", "status": "PENDING_CREATE",
        "dpd_action": "hold", "dpd_interval": 30, "dpd_timeout": 120, "admin_state_up": True, **tunnel.fields,
    }  # fmt: skip
    sql(f"insert into ipsec_site_connections ({', '.join(row)}) values %s", tuple(row.values()))
    tunnel.connection = Resource.existing("vpn/ipsec-site-connections", "ipsec_site_connection", row["id"])


@pytest.mark.driver("vici", "starter")
@pytest.mark.takes(35)
def test_every_algorithm_is_negotiated(reconfigure, agent, tenant, vm):
    """Libreswan lacks some of them."""
    reconfigure("[vpnagent]\nstrict_proposals = true")
    # The six ciphers that need a hash for integrity come first, so that all five serve as one.
    suites = list(zip(CIPHERS, itertools.cycle(HASHES), itertools.cycle(GROUPS)))
    *inserted, last = tunnels = [plan(tenant, *suite) for suite in suites]
    try:
        for tunnel in inserted:
            insert(tunnel)
        # This also makes Neutron add the routes of all the others.
        last.create()
        for suite, tunnel in zip(suites, tunnels, strict=True):
            print(*suite)
            established(tunnel, vm, extra=30)
            assert agent.shown(tunnel)["tunnel"]["follows_policy"]
            # IKEv2 uses the IPsec policy's group from the first rekeying on.
            tunnel.rekey_from_site()
            soon(lambda: any("dh-group" in child for child in tunnel.children()), "it is rekeyed with its group")
    finally:
        for tunnel in inserted:
            if tunnel.connection is not None:
                sql("delete from ipsec_site_connections where id = %s", tunnel.connection.id)
                tunnel.connection = None
