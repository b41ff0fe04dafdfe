"""The metrics are true, and the alert rules, the dashboard and the manual agree with them."""

import json
import os
import re
import subprocess
import sys
import urllib.parse

import pytest

from lab import PROJECT, Tunnel, endpoint_group, enter, established, sh, soon
from lab.agent import METRICS
from lab.shipping import SOURCE, output
from lab.tunnel import redundant_pair

ALERTS = SOURCE / "etc" / "prometheus" / "alerts.yaml"
DASHBOARD = SOURCE / "etc" / "grafana" / "dashboard.json"


def test_metrics(reconfigure, tunnel):
    reconfigure(METRICS)
    scrape = "curl -s --noproxy '*' http://127.0.0.1:9797/metrics"
    soon(lambda: tunnel.connection.id in sh("gw1", scrape, check=False).stdout, "the connection has a series")


def test_metrics_tell_up_from_down(reconfigure, agent, tenant, vm):
    reconfigure(METRICS)
    good, bad = established(Tunnel(tenant), vm), Tunnel(tenant, site_psk="another key")
    values = agent.metric
    soon(lambda: 1 in values(r"\w+", bad.connection.id, "authentication-failed"), "the reason is a label")
    owner = (f'router="{tenant.router.id}"', f'project="{PROJECT}"')
    assert values("connection_up", *owner, f'connection="{good.connection.id}"') == [1]
    assert values("connection_up", *owner, f'connection="{bad.connection.id}"') == [0]
    soon(lambda: any(values(r"\w*bytes\w*", good.connection.id)), "the ping is counted", extra=60)
    bad.delete()
    soon(lambda: not values(r"\w+", bad.connection.id), "a deleted connection's series go")


IDLERS = """
import socket, sys
clients = [socket.create_connection(("127.0.0.1", 9797)) for _ in range(600)]
for client in clients[200:400]:
    client.sendall(b"GET /met")
for client in clients[590:]:
    client.sendall(b"GET /metrics HTTP/1.1\\r\\n\\r\\n")
print(flush=True)
sys.stdin.read()
"""


def test_idle_clients_delay_no_scrape(reconfigure, agent):
    """The agent gives each of them 10 s, and the scrape must not have to wait for that."""
    reconfigure(METRICS)
    agent.wait_ready()
    command = [*enter("gw1"), sys.executable, "-Sc", IDLERS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as idlers:
        assert idlers.stdout.readline()
        assert "neutron_vpn_ready 1" in sh("gw1", "curl -sf -m 8 --noproxy '*' http://127.0.0.1:9797/metrics").stdout
        assert len(os.listdir(f"/proc/{agent.process.pid}/fd")) < 300


def test_the_alert_rules_fire_when_they_should():
    output(f"promtool check rules {ALERTS}")
    cases = SOURCE / "tests" / "packaging" / "alerts.yaml"
    assert "SUCCESS" in output(f"promtool test rules {cases}")
    for name in re.findall(r"alert: (\w+)", ALERTS.read_text()):
        assert name in cases.read_text() and name in (SOURCE / "docs/reference/metrics.md").read_text()


@pytest.fixture
def prometheus(reconfigure, tmp_path):
    """Asks a real Prometheus, which scrapes the agent."""
    reconfigure(METRICS)
    job = {"job_name": "vpn", "scrape_interval": "1s", "static_configs": [{"targets": ["127.0.0.1:9797"]}]}
    (tmp_path / "config").write_text(json.dumps({"scrape_configs": [job]}))
    flags = [f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}/data", "--log.level=error"]
    server = subprocess.Popen([*enter("gw1"), "prometheus", *flags, "--web.listen-address=127.0.0.1:9798"])

    def query(expression):
        url = f"http://127.0.0.1:9798/api/v1/query?query={urllib.parse.quote(expression)}"
        answer = sh("gw1", f"curl -sf --noproxy '*' '{url}'", check=False).stdout
        return json.loads(answer)["data"]["result"] if answer else []

    yield query
    server.kill()
    server.wait()


@pytest.mark.driver("vici", "starter")
def test_rules_dashboard_and_manual_name_the_agents_metrics(prometheus, tunnel, tenant):
    for redundant in redundant_pair(tenant):
        established(redundant.create())
    Tunnel(tenant, admin_state_up=False)
    Tunnel(tenant, admin_state_up=False, peer_ep_group_id=endpoint_group("cidr", ["10.1.0.0/16"]))
    variables = {"$instance": ".*", "$project": ".*", "$__rate_interval": "1m", "$__range": "10s"}
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            expression = re.sub(r"\$\w+", lambda found: variables[found[0]], target["expr"])
            soon(lambda: prometheus(expression), f"the panel '{panel['title']}' has data", extra=10)

    def families(text):
        return {re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"neutron_vpn_\w+", text)}

    for name in ("connection_warning", "connection_standby", "daemon_stale"):
        soon(lambda: prometheus(f"neutron_vpn_{name}"), f"{name} has a series")
    # A fence needs a chassis that is cut off, so test_fencing.py checks that series.
    served = {"neutron_vpn_router_fenced": {"router", "cause"}}
    for series in prometheus('{__name__=~"neutron_vpn_.+"}'):
        (family,) = families(series["metric"]["__name__"])
        served[family] = set(series["metric"]) - {"__name__", "instance", "job", "le"}
    assert families(ALERTS.read_text() + DASHBOARD.read_text()) <= set(served)
    rows = re.findall(
        r"^\| `(neutron_vpn_\w+)` \|.*?\|(.*?)\|", (SOURCE / "docs/reference/metrics.md").read_text(), re.M
    )
    assert {name: set(re.findall(r"\w+", labels)) for name, labels in rows} == served
