"""`support-bundle` and `capture` hold what a ticket needs, and no secret."""

import base64
import gzip
import json
import re
import subprocess
import tarfile

import pytest

from lab import LAB, Pinger, Tunnel, enter, established, sh, soon, sql
from lab.failures import NO_KEYSTONE
from lab.tunnel import renegotiated


def bundle(agent, path, *words):
    """Returns each file's text by its name, and all of the archive's bytes."""
    done = agent.ask("support-bundle", "--output", str(path), *words)
    assert done.returncode == 0 and path.stat().st_mode & 0o777 == 0o600, done.stderr
    with tarfile.open(path) as archive:
        files = {member.name.split("/", 1)[1]: archive.extractfile(member).read().decode() for member in archive}
    return files, gzip.decompress(path.read_bytes())


def spellings(secret):
    return [secret, secret.hex().encode(), base64.b64encode(secret).rstrip(b"=")]


@pytest.mark.takes(25)
def test_a_bundle_has_no_secret_and_nothing_of_another_tenants(reconfigure, agent, new_tenant, tmp_path):
    tenant, neighbour = new_tenant(), new_tenant()
    own, lodger = Tunnel(tenant, name="ours"), Tunnel(tenant, name="the lodger's", peer="198.18.0.31")
    next_door = Tunnel(neighbour, name="the neighbour's", peer="198.18.0.32", site_psk="another key")
    sql("update ipsec_site_connections set project_id = %s where id = %s", "7" * 32, established(lodger).connection.id)
    log = f"[DEFAULT]\nlog_file = {tmp_path}/agent.log\n"
    reconfigure(f"{log}{NO_KEYSTONE}password = hunter2\n[vpnagent]\nrestore_from_disk = true")
    soon(
        lambda: agent.shown(own).get("tunnel") and agent.reason(next_door) == "authentication-failed", "all is settled"
    )
    soon(lambda: agent.history(next_door).get("events"), "the failure is recorded")

    whole, everything = bundle(agent, tmp_path / "whole.tar.gz")
    narrow, of_one = bundle(agent, tmp_path / "one.tar.gz", "ours")
    folder = f"routers/{tenant.router.id}"
    parts = [
        "versions.txt",
        "configuration.json",
        "agent.log",
        "status.json",
        "history.json",
        f"logs/{own.connection.id}.txt",
    ]
    parts += [f"{folder}/{name}" for name in ("routes.txt", "rules.nft", "policies.txt", "sas.json")]
    for files in (whole, narrow):
        assert set(parts) <= set(files) and "missing.txt" not in files
        assert re.search(r"(?m)^(charon|pluto) \d", files["versions.txt"])
        assert (
            "route 0.0.0.0/0 via" in files[f"{folder}/routes.txt"]
            and own.remote_cidrs[0] in files[f"{folder}/rules.nft"]
        )
        assert (
            own.connection.id in files["agent.log"] and json.loads(files["configuration.json"])["DEFAULT.host"] == "gw1"
        )
    assert (
        "AUTHENTICATION_FAILED" in whole[f"logs/{next_door.connection.id}.txt"]
        and "Likeliest" in narrow["diagnosis.txt"]
    )

    broker = re.search(r"rabbit://(\w+:\w+@)", agent.main_file.read_text())[1]
    for secret in ["hunter2", broker, *(each.fields["psk"] for each in (own, lodger, next_door))]:
        assert not any(spelling in everything + of_one for spelling in spellings(secret.encode())), secret
    foreign = ["7" * 32, neighbour.router.id, neighbour.service.id, neighbour.address]
    for other in (lodger, next_door):
        foreign += [other.connection.id, other.connection["name"], other.peer_address, other.remote_cidrs[0]]
    assert [word for word in foreign if word.encode() not in everything] == []
    assert [word for word in foreign if re.search(re.escape(word.encode()) + rb"\b", of_one)] == []

    agent.stop()
    without_agent, _ = bundle(agent, tmp_path / "down.tar.gz")
    assert (
        "status.json: cannot reach the agent" in without_agent["missing.txt"]
        and own.connection.id in without_agent["history.json"]
    )
    agent.start().wait_ready()


@pytest.mark.kernel
def test_a_bundle_lists_the_kernels_sas_without_their_keys(agent, tunnel, tenant, tmp_path):
    files, everything = bundle(agent, tmp_path / "bundle.tar.gz")
    state = sh("gw1", f"ip -n {tenant.namespace} xfrm state").stdout
    keys = re.findall(r"0x([0-9a-f]{32,})", state)
    assert len(keys) == 4 and not any(
        spelling in everything for key in keys for spelling in spellings(bytes.fromhex(key))
    )
    listed = json.loads(files[f"routers/{tenant.router.id}/sas.json"])
    assert {sa["spi"] for sa in listed} == set(re.findall(r"spi 0x(\w+)", state))
    assert f"out 10.1.0.0/24 to {tunnel.remote_cidrs[0]}" in files[f"routers/{tenant.router.id}/policies.txt"]


def start_capture(agent, tunnel, path, *flags):
    command = [*enter("gw1"), *agent.argv("capture", tunnel.connection.id, "--output", str(path), *flags)]
    capture = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    assert "Capturing" in capture.stderr.readline()
    return capture


def tshark(path):
    """Returns each packet's last protocol, and its two addresses."""
    fields = ["-T", "fields", "-e", "frame.protocols", "-e", "ip.src", "-e", "ip.dst"]
    lines = subprocess.run(
        ["tshark", "-nr", path, *fields], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    return [(protocols.rpartition(":")[2], *ends) for protocols, *ends in map(str.split, lines)]


@pytest.mark.takes(15)
@pytest.mark.parametrize("esp", ["user-space", pytest.param("kernel", marks=pytest.mark.kernel)])
def test_a_capture_has_one_peers_ike_and_esp(esp, agent, tunnel, tenant, vm):
    other, path = established(Tunnel(tenant), vm), LAB / "run" / "capture.pcap"
    with start_capture(agent, tunnel, path, "--duration", "10m") as capture:
        renegotiated(tunnel, lambda: agent.ask("reset", tunnel.connection.id))
        soon(lambda: tunnel.carries(vm) and other.carries(vm), "both tunnels carry a ping")
        sh("site", f"ping -c1 -I {tunnel.peer_address} {tenant.address}")
        capture.terminate()
        assert capture.wait() == 0
    ends = [(tenant.address, tunnel.peer_address), (tunnel.peer_address, tenant.address)]
    assert set(tshark(path)) == {(protocol, *way) for protocol in ("isakmp", "esp") for way in ends}

    with start_capture(agent, tunnel, path, "--duration", "1s") as capture:
        assert "the time is up" in capture.stderr.read()
    with start_capture(agent, tunnel, path, "--duration", "10m", "--max-size", "1") as capture, Pinger(tunnel, vm):
        sh("gw1", f"ip netns exec {vm} ping -q -A -c500 -s1200 {tunnel.remote_hosts[0]}")
        assert "the file is full" in capture.stderr.read()
    assert 1_000_000 < path.stat().st_size <= 1 << 20
