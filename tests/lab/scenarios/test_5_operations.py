"""An operator can see what is wrong, and why."""

import pytest

from lab import Tunnel, sh, soon, spis


@pytest.mark.parametrize(
    "reason, settings",
    [
        ("authentication-failed", {"site_psk": "another key"}),
        ("no-ike-proposal", {"proposal": "aes128-md5-modp768"}),
        ("no-esp-proposal", {"esp_proposal": "null-md5"}),
        ("disabled", {"admin_state_up": False}),
    ],
)
def test_status_says_why_a_connection_is_down(agent, tenant, reason, settings):
    tunnel = Tunnel(tenant, **settings)
    soon(lambda: agent.shown(tunnel).get("reason") == reason, reason)


def test_status_names_refused_selectors_and_a_silent_peer(agent, tenant):
    picky = Tunnel(tenant, create=False)
    picky.far_end["children"][picky.name]["remote_ts"] = ["172.31.0.0/24"]
    picky.configure_site(picky.fields["psk"])
    picky.create()
    silent = Tunnel(tenant, create=False)
    silent.fields.update(peer_address="198.18.0.250", peer_id="198.18.0.250")
    silent.create()
    soon(lambda: agent.shown(picky).get("reason") == "selectors-refused", "selectors-refused")
    soon(lambda: agent.shown(silent).get("reason") == "no-response", "no-response", extra=15)


def test_no_key_is_shown_or_logged(reconfigure, agent, tunnel):
    reconfigure("[DEFAULT]\ndebug = true")
    soon(lambda: agent.shown(tunnel).get("status") == "ACTIVE", "status shows the connection")
    for text in (agent.ask("status").stdout, agent.ask("status", "--json").stdout, agent.log.read_text()):
        assert tunnel.fields["psk"] not in text and "neutron:lab@" not in text


def test_metrics(reconfigure, tunnel):
    reconfigure("[vpnagent]\nmetrics_listen = 127.0.0.1:9797")
    scrape = "curl -s --noproxy '*' http://127.0.0.1:9797/metrics"
    soon(lambda: tunnel.connection.id in sh("gw1", scrape, check=False).stdout, "the connection has a series")


def test_health_tells_ready_from_alive(agent, outage):
    soon(lambda: agent.ask("health").returncode == 0, "ready")
    outage.begin("rabbit")
    soon(lambda: agent.ask("health").returncode != 0, "not ready without a broker")
    assert agent.ask("health", "--liveness").returncode == 0
    outage.end()
    soon(lambda: agent.ask("health").returncode == 0, "ready again", extra=45)
    agent.stop()
    assert agent.ask("health", "--liveness").returncode != 0


def test_tunnels_can_be_restored_from_disk_while_neutron_is_down(reconfigure, tunnel, agent, vm, outage):
    reconfigure("[vpnagent]\nrestore_from_disk = true")
    soon(lambda: agent.ask("health").returncode == 0, "the agent has synchronised")
    before = spis(tunnel)
    outage.begin("rpc")
    agent.power_cycle()
    agent.start()
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "a new SA carries traffic")
