"""The subcommands and metrics show what is true."""

import json
import re
import uuid
from pathlib import Path

import jsonschema
import pytest

from lab import LAB, PROJECT, Resource, Tunnel, established, lossless, sh, soon, spis, sql

SCHEMA = Path(__file__).parents[3] / "schemas" / "status.json"


def test_status_shows_a_working_and_a_failing_connection(agent, tenant, vm):
    log = agent.follow_log()
    good, bad = established(Tunnel(tenant, name="head office"), vm), Tunnel(tenant, site_psk="another key")
    soon(lambda: agent.reason(bad) == "authentication-failed", "the wrong key is named")
    soon(lambda: agent.shown(good)["tunnel"]["bytes_in"] > 0, "the ping is counted", extra=60)

    status = agent.status()
    jsonschema.validate(status, json.loads(SCHEMA.read_text()))
    assert status["ready"] and status["last_sync"]
    assert {name: link["up"] for name, link in status["links"].items()} == dict.fromkeys(
        ["ovs", "southbound", "rabbitmq", "neutron"], True
    )
    up, down = agent.shown(good), agent.shown(bad)
    assert [up[key] for key in ("service", "project", "name", "peer", "status", "reason")] == [
        tenant.service.id,
        PROJECT,
        "head office",
        good.peer_address,
        "ACTIVE",
        None,
    ]
    assert (up["tunnel"]["sa_count"], up["tunnel"]["follows_policy"]) == (1, True)
    assert up["tunnel"]["nat_traversal"] is (good.children()[0].get("encap") == b"yes")
    assert up["tunnel"]["bytes_out"] > 0 and "2048" in up["tunnel"]["ike_algorithms"]
    assert (down["status"], down["tunnel"]) == ("DOWN", None) and "key" in down["advice"]

    table = agent.ask("status").stdout
    assert all(text in table for text in (good.peer_address, "ACTIVE", bad.peer_address, "authentication-failed"))
    assert "\x1b" not in table
    assert bad.peer_address in agent.ask("status", tenant.router.id).stdout
    only = agent.ask("status", good.connection.id).stdout
    assert good.peer_address in only and bad.peer_address not in only

    for tunnel, state in [(good, "ACTIVE"), (bad, "authentication-failed")]:
        words = (tenant.router.id, PROJECT, tunnel.connection.id, state)
        assert sum(all(word in line for word in words) for line in log().splitlines()) == 1


def test_an_unknown_id_is_an_error_that_names_it(agent):
    agent.wait_ready()
    unknown = str(uuid.uuid4())
    for command in ("status", "logs", "reset", "peer-config"):
        done = agent.ask(command, unknown)
        assert done.returncode != 0 and unknown in done.stderr, command


def test_ikev1_failures_have_their_reasons(agent, tenant):
    def v1(**settings):
        return Tunnel(tenant, ike={"ike_version": "v1"}, **settings)

    picky = v1(create=False)
    picky.far_end["children"][picky.name]["remote_ts"] = ["172.31.0.0/24"]
    picky.configure_site()
    for reason, tunnel in {
        "selectors-refused": picky.create(),
        "authentication-failed": v1(site_psk="another key"),
        "no-ike-proposal": v1(proposal="aes128-md5-modp768"),
        "no-esp-proposal": v1(esp_proposal="null-md5"),
    }.items():
        soon(lambda: agent.reason(tunnel) == reason, reason, extra=15)
        soon(lambda: tunnel.status() == "DOWN", "Neutron shows it DOWN")


def test_a_responder_says_that_it_waits(agent, tenant, vm):
    tunnel = Tunnel(tenant, initiator="response-only")
    soon(lambda: agent.reason(tunnel) == "waiting-for-peer", "waiting-for-peer")
    tunnel.initiate_from_site()
    established(tunnel, vm)
    assert agent.reason(tunnel) is None


def test_a_port_that_ovn_does_not_bind_here_is_named(agent, tenant, vm):
    ((port_id,),) = sql("select gw_port_id from vpn_ext_gws where router_id = %s", tenant.router.id)
    port = Resource.existing("ports", "port", port_id)
    port.set(**{"binding:host_id": "gw2"})
    try:
        tunnel = Tunnel(tenant)
        soon(lambda: agent.reason(tunnel) == "port-not-bound", "port-not-bound", extra=30)
        soon(lambda: tunnel.status() == "DOWN", "the connection leaves PENDING_CREATE")
    finally:
        port.set(**{"binding:host_id": "gw1"})
    established(tunnel, vm)


def test_logs_shows_the_ike_messages_of_one_connection(agent, tunnel, tenant):
    bad = Tunnel(tenant, site_psk="another key")
    soon(lambda: "AUTHENTICATION_FAILED" in agent.ask("logs", bad.connection.id).stdout, "the peer's answer is there")
    good_lines, bad_lines = (agent.ask("logs", each.connection.id).stdout for each in (tunnel, bad))
    assert "established" in good_lines and "AUTHENTICATION_FAILED" not in good_lines
    assert bad.peer_address in bad_lines and bad.fields["psk"] not in bad_lines


def test_reset_renegotiates_one_connection_alone(agent, tunnel, tenant, vm):
    second = established(Tunnel(tenant), vm)
    kept, old = spis(tunnel), spis(second)
    with lossless(tunnel, vm):
        assert agent.ask("reset", second.connection.id).returncode == 0
        soon(lambda: (now := spis(second)) and not now & old, "the SA is replaced")
        established(second, vm)
    assert spis(tunnel) == kept


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"ike": {"ike_version": "v1"}}, id="ikev1"),
        pytest.param(
            {
                "peer_id": "ops@example.org",
                "local_id": "cloud.example.org",
                "esp": {"encryption_algorithm": "aes-256-gcm-16", "pfs": "group20"},
            },
            id="ikev2",
        ),
    ],
)
def test_peer_config_is_all_that_the_site_needs_but_the_key(agent, site, tenant, vm, settings):
    tunnel = Tunnel(tenant, remotes=2, proposal="aes128-md5-modp768", **settings)
    soon(lambda: tunnel.status() == "DOWN", "the site's own settings do not work")
    both, file = (agent.ask("peer-config", tunnel.connection.id, *flags).stdout for flags in ([], ["--swanctl"]))
    assert both.strip().endswith(file.strip()) and tenant.address in both.removesuffix(file)
    assert tunnel.fields["psk"] not in both

    # The site keeps the key, and the file replaces the connection.
    site.forget(tunnel.name)
    tunnel.name = f"neutron-{tunnel.connection.id}"
    tunnel.configure_site()
    (LAB / "site" / "swanctl.conf").write_text(file)
    sh("site", f"swanctl --load-conns --file {LAB}/site/swanctl.conf --uri unix://{site.socket}")
    established(tunnel, vm, extra=30)
    soon(lambda: tunnel.carries(vm, 1), "the second subnet is reached")
    assert agent.shown(tunnel)["tunnel"]["follows_policy"]


def test_metrics_tell_up_from_down(reconfigure, tenant, vm):
    reconfigure("[vpnagent]\nmetrics_listen = 127.0.0.1:9797")
    good, bad = established(Tunnel(tenant), vm), Tunnel(tenant, site_psk="another key")

    def values(name, *labels):
        text = sh("gw1", "curl -sf --noproxy '*' http://127.0.0.1:9797/metrics").stdout
        series = re.findall(rf"^neutron_vpn_{name}{{(.*)}} (\S+)$", text, re.MULTILINE)
        return [float(value) for found, value in series if all(label in found for label in labels)]

    soon(lambda: 1 in values(r"\w+", bad.connection.id, "authentication-failed"), "the reason is a label")
    owner = (f'router="{tenant.router.id}"', f'project="{PROJECT}"')
    assert values("connection_up", *owner, f'connection="{good.connection.id}"') == [1]
    assert values("connection_up", *owner, f'connection="{bad.connection.id}"') == [0]
    soon(lambda: any(values(r"\w*bytes\w*", good.connection.id)), "the ping is counted", extra=60)
    bad.delete()
    soon(lambda: not values(r"\w+", bad.connection.id), "a deleted connection's series go")
