"""The Southbound database as large and guarded clouds serve it: behind a relay, and with RBAC."""

import pytest

from lab import LAB, Tunnel, established, service, sh, soon, throughout
from lab.hosts import CONTROL_ADDRESS

pytestmark = [pytest.mark.versions, pytest.mark.ovn]

KEYS = LAB / "southbound-keys"


@pytest.fixture
def relay():
    service("start", "relay")
    yield f"[ovn]\novn_sb_connection = tcp:{CONTROL_ADDRESS}:6643"
    service("stop", "relay")


def test_behind_a_relay(relay, reconfigure, agent, tenant, vm):
    reconfigure(relay)
    agent.wait_for_heartbeat()
    tunnel = established(Tunnel(tenant), vm)
    service("stop", "relay")
    soon(lambda: not agent.link("southbound")["up"], "the agent notices")
    assert tunnel.carries(vm)
    service("start", "relay")
    agent.wait_for_heartbeat(extra=15)


@pytest.fixture
def as_chassis():
    """Opens a listener with ovn-controller's role. Gives the options for a certificate with a chassis's name."""
    KEYS.mkdir(exist_ok=True)

    def certify(name, signer=f"-CA {KEYS}/ca.pem -CAkey {KEYS}/ca.key"):
        new_key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {KEYS}/{name}.key"
        kind = "-addext basicConstraints=CA:false" if signer else ""
        sh("control", f"openssl req -x509 {new_key} -subj /CN={name} {signer} {kind} -out {KEYS}/{name}.pem")

    def options(chassis):
        certify(chassis)
        return f"""[ovn]
ovn_sb_connection = ssl:{CONTROL_ADDRESS}:6644
ovn_sb_private_key = {KEYS}/{chassis}.key
ovn_sb_certificate = {KEYS}/{chassis}.pem
ovn_sb_ca_cert = {KEYS}/ca.pem"""

    certify("ca", signer="")
    certify("server")
    sh("control", f"ovn-sbctl set-ssl {KEYS}/server.key {KEYS}/server.pem {KEYS}/ca.pem")
    sh("control", f"ovn-sbctl set-connection role=ovn-controller pssl:6644:{CONTROL_ADDRESS}")
    yield options
    sh("control", "ovn-sbctl del-connection; ovn-sbctl del-ssl")


def test_with_rbac(as_chassis, reconfigure, agent, tenant, vm):
    reconfigure(as_chassis("gw1"))
    agent.wait_for_heartbeat()
    established(Tunnel(tenant), vm)


def test_a_refused_heartbeat_is_named_once_and_costs_no_tunnel(as_chassis, reconfigure, agent, tunnel, vm):
    log = agent.follow_log()
    reconfigure(as_chassis("gw2"))
    sh("control", "ovn-nbctl set NB_Global . nb_cfg=$(($(ovn-nbctl get NB_Global . nb_cfg) + 1))")
    soon(lambda: "RBAC" in log(), "the agent names the refusal")
    said = log()
    throughout(lambda: tunnel.carries(vm), 10, "the tunnel stays")
    assert [log().count(word) for word in ("RBAC", "registered")] == [said.count("RBAC"), said.count("registered")]
    assert "RBAC" in agent.ask("health").stdout + agent.ask("status").stdout
    reconfigure(as_chassis("gw1"))
    agent.wait_for_heartbeat()
    assert tunnel.carries(vm)
