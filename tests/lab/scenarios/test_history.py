"""`history` and `logs` tell what has happened, also after a restart and after the router has gone."""

import contextlib
import json
import signal
import sqlite3
import subprocess
from datetime import datetime
from pathlib import Path

import jsonschema
import pytest

from lab import Tunnel, blocked, enter, established, lossless, sh, soon
from lab.agent import METRICS
from lab.tunnel import renegotiated

SCHEMA = Path(__file__).parents[3] / "schemas" / "history.json"
EACH_DRIVER = ["vici", "starter", pytest.param("libreswan", marks=pytest.mark.kernel)]


def seconds(time):
    return datetime.fromisoformat(time).timestamp()


def kinds(agent, tunnel):
    return [event["kind"] for event in agent.history(tunnel).get("events", [])]


def hang_up_child(tunnel):
    tunnel.site.ask(lambda s: list(s.terminate({"child": tunnel.name, "timeout": "-1"})))


@pytest.mark.parametrize("version", ["v2", pytest.param("v1", marks=pytest.mark.slow)])
@pytest.mark.parametrize("driver", EACH_DRIVER)
def test_every_hang_up_is_a_drop_and_no_rekey_is(driver, version, reconfigure, agent, tenant, vm):
    reconfigure(METRICS)
    tunnel = established(Tunnel(tenant, ike={"ike_version": version}), vm)
    log, since = agent.follow_log(), agent.shown(tunnel)["since"]
    renegotiated(tunnel, tunnel.rekey_from_site)
    if version == "v2":
        tunnel.site.ask(lambda s: s.rekey({"ike": tunnel.name}))
    soon(lambda: kinds(agent, tunnel).count("rekey") == 1 + (version == "v2"), "each rekey is an event", extra=15)
    assert agent.shown(tunnel)["since"] == since and agent.drops(tunnel) == []

    def of_ike():
        tunnel.site.hang_up(tunnel.name)

    # A peer that returns at once can do so before the agent has seen the tunnel down.
    hang_ups = [of_ike, lambda: hang_up_child(tunnel), *[lambda: (of_ike(), tunnel.initiate_from_site())] * 3]
    for count, hang_up in enumerate(hang_ups, 1):
        renegotiated(tunnel, hang_up)
        soon(lambda: len(agent.drops(tunnel)) == count and agent.shown(tunnel)["tunnel"], "the drop is recorded")
    assert agent.drops(tunnel) == ["peer-closed"] * 5
    assert agent.metric("connection_drops_total", tunnel.connection.id, 'reason="peer-closed"') == [5]
    assert sum("dropped" in line and "peer-closed" in line for line in log().splitlines()) == 5
    shown = agent.shown(tunnel)
    assert seconds(shown["since"]) >= seconds(shown["last_drop"]["time"]) > seconds(since) and "connecting" not in log()
    assert 0 < agent.history(tunnel)["availability"] < 1
    assert json.loads(agent.ask("diagnose", tunnel.connection.id, "--json").stdout)["likeliest"]["cause"] == "flapping"


@pytest.mark.takes(30)
def test_the_story_outlives_the_agent_and_the_router(agent, tenant, vm):
    tunnel = established(Tunnel(tenant, name="branch", dpd={"interval": 1, "timeout": 3}), vm)
    renegotiated(tunnel, lambda: agent.ask("reset", tunnel.connection.id))
    tunnel.configure_site("a second key")
    renegotiated(tunnel, lambda: tunnel.edit(psk="a second key"))
    with blocked("meta l4proto udp"):
        soon(lambda: "dead-peer" in agent.drops(tunnel), "the silent peer is given up", extra=15)
    soon(lambda: agent.shown(tunnel)["status"] == "ACTIVE", "it returns", extra=30)
    assert agent.drops(tunnel) == ["reset", "edited", "dead-peer"]

    since, before = agent.shown(tunnel)["since"], agent.history(tunnel)
    soon(lambda: agent.history(tunnel)["events"][-1]["status"] == "ACTIVE", "the return is recorded")
    agent.stop(signal.SIGKILL)
    assert agent.drops(tunnel) == ["reset", "edited", "dead-peer"]
    agent.start().wait_ready()
    soon(lambda: abs(seconds(agent.shown(tunnel)["since"]) - seconds(since)) < 0.05, "the time in its state goes on")
    assert agent.history(tunnel)["drops"] == 3

    tunnel.delete()
    soon(lambda: kinds(agent, tunnel)[-1] == "removal" and not agent.namespaces(), "the router has gone", extra=45)
    printed = agent.ask("history", "--json", "--since", "1h").stdout
    jsonschema.validate(json.loads(printed), json.loads(SCHEMA.read_text()))
    events = agent.history(tunnel)["events"]
    assert events[: len(before["events"])] == before["events"] and "a second key" not in printed
    details = {(event["kind"], event["reason"]): event["detail"] for event in events}
    assert details["edit", None] == "changed: psk" and "retransmit" in details["drop", "dead-peer"]
    assert ("reset", None) in details
    table = agent.ask("history", tunnel.connection.id, "--since", "2m").stdout
    assert all(text in table for text in ("dead-peer", "AVAILABILITY", "█", "branch"))
    assert "retransmit" in agent.ask("logs", tunnel.connection.id).stdout


def test_a_reboot_is_a_drop(agent, tunnel, vm):
    soon(lambda: kinds(agent, tunnel) == ["state"], "the tunnel is recorded")
    since = agent.shown(tunnel)["since"]
    renegotiated(tunnel, lambda: (agent.power_cycle(), agent.start()))
    soon(lambda: agent.drops(tunnel) == ["unknown"] and agent.shown(tunnel)["tunnel"], "the time without it is down")
    assert seconds(agent.shown(tunnel)["since"]) > seconds(since)


def test_logs_keeps_a_failure_among_later_lines_and_follows(agent, tunnel, tmp_path):
    output = tmp_path / "followed"
    command = [*enter("gw1"), *agent.argv("logs", "--follow", tunnel.connection.id)]
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as follower:
        try:
            soon(lambda: "established" in output.read_text(), "it begins with the recent lines")
            renegotiated(tunnel, lambda: tunnel.site.hang_up(tunnel.name))
            while len(output.read_text().partition("received DELETE for IKE_SA")[2].splitlines()) < 120:
                renegotiated(tunnel, tunnel.rekey_from_site)
        finally:
            follower.kill()
    followed, kept = output.read_text().splitlines(), agent.ask("logs", tunnel.connection.id).stdout.splitlines()
    assert followed == sorted(followed, key=lambda line: line[:23]) and 50 < len(kept) < len(followed)
    assert kept[0] == followed[0] and any("received DELETE for IKE_SA" in line for line in kept[:-50])


@contextlib.contextmanager
def garbage(path):
    path.write_bytes(b"x" * 50_000)
    yield


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path, timeout=30)) as database:
        database.execute("begin exclusive")
        yield


@contextlib.contextmanager
def full_disk(path):
    sh("gw1", f"mkdir -p {path}.disk; mount -t tmpfs -o size=4k full {path}.disk; touch {path}.disk/file")
    sh("gw1", f"mount --bind {path}.disk/file {path}")
    try:
        yield
    finally:
        sh("gw1", f"umount -l {path} {path}.disk; rmdir {path}.disk")


@pytest.mark.takes(20)
def test_a_broken_store_costs_no_tunnel(agent, tunnel, tenant, vm):
    second = established(Tunnel(tenant), vm)
    for fault in (garbage, locked, full_disk):
        with lossless(tunnel, vm), fault(agent.state / "ipsec/history.db"):
            renegotiated(second, lambda: agent.ask("reset", second.connection.id))
            established(second, vm)
            if fault is full_disk:
                soon(lambda: "full" in (agent.status()["history_problem"] or ""), "status says why nothing is recorded")
                assert "not being recorded" in agent.ask("status").stdout
    before = len(agent.drops(second))
    renegotiated(second, lambda: agent.ask("reset", second.connection.id))
    soon(lambda: len(agent.drops(second)) > before and not agent.status()["history_problem"], "it is recorded again")
