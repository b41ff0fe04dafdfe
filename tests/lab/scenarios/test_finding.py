"""Every command finds a connection by whatever the ticket gives."""

import json
import subprocess

import pytest

from lab import PROJECT, Tunnel, enter, established, soon
from lab.failures import NO_KEYSTONE


def listed(agent, *words):
    routers = json.loads(agent.ask("status", "--json", *words).stdout)["routers"]
    return {connection["id"] for router in routers for connection in router["connections"]}


def test_a_name_a_peer_or_an_id_finds_a_connection(agent, tenant, tmp_path):
    good = established(Tunnel(tenant, name="head office"))
    bad = Tunnel(tenant, name="branch", site_psk="another key")
    soon(lambda: agent.reason(bad) == "authentication-failed" and agent.history(bad), "the agent has both")
    both = {good.connection.id, bad.connection.id}
    assert (
        listed(agent, "--down") == {bad.connection.id}
        and "No connection is down" in agent.ask("status", "--down", "head office").stdout
    )

    output = ["--output", str(tmp_path / "file")]
    commands = [
        ["logs"],
        ["diagnose"],
        ["peer-config"],
        ["reset"],
        ["support-bundle", *output],
        ["capture", "--duration=10ms", *output],
    ]
    for word in ("branch", bad.peer_address, bad.connection.id[:8]):
        assert listed(agent, word) == {bad.connection.id}
        past = {each["id"] for each in json.loads(agent.ask("history", "--json", word).stdout)["connections"]}
        assert past & both == {bad.connection.id}
    for command in commands:
        assert agent.ask(*command, "branch").returncode == 0, command
        several = agent.ask(*command, tenant.router.id)
        assert several.returncode == 1 and all(text in several.stderr for text in [*both, "head office"]), command
    for word in (PROJECT, tenant.service.id, tenant.router.id):
        assert listed(agent, word) == both
    assert tenant.router.id in agent.ask("restart-daemons", "head office").stdout


def test_a_watch_shows_each_change(agent, tunnel, tmp_path):
    output = tmp_path / "watched"
    command = [*enter("gw1"), *agent.argv("status", "--watch", "--down")]
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as watch:
        try:
            soon(lambda: "No connection is down" in output.read_text(), "it begins with all well")
            tunnel.edit(admin_state_up=False)
            soon(lambda: "Reason: disabled" in output.read_text(), "the change shows")
        finally:
            watch.kill()


@pytest.mark.takes(20)
@pytest.mark.ovn
def test_a_connection_that_has_moved_is_traced(reconfigure, other, agent, tenant, vm):
    reconfigure(NO_KEYSTONE)
    tunnel = established(Tunnel(tenant, name="a&b office", peer="198.18.0.41"), vm)
    assert f"Router {tenant.router.id}: moved to gw2" in agent.ask("move", "a&b office", "--to", "gw2").stdout
    soon(lambda: tenant.namespace not in agent.namespaces(), "gw1 lets go")
    for word in ("a&b office", "198.18.0.41", tunnel.connection.id, tenant.router.id, tenant.service.id, PROJECT):
        done = agent.ask("diagnose", word)
        assert (
            done.returncode == 1
            and f"{tunnel.connection.id} (a&b office) of router {tenant.router.id} is on gw2" in done.stderr
        )
    assert "Neutron knows none" in agent.ask("status", "nobody").stderr

    def moves(on):
        return [event["detail"] for event in on.history(tunnel).get("events", []) if event["kind"] == "move"]

    soon(lambda: moves(agent) == ["its router has left this chassis"], "gw1 has recorded the move")
    soon(lambda: moves(other) == ["its router has come to this chassis"], "gw2 has recorded the move")
