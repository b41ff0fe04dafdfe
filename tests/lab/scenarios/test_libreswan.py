"""Libreswan 4 and 5. Without ESP in the kernel pluto negotiates but carries nothing, so traffic needs the guest."""

import base64
import re
import shutil
import signal
from pathlib import Path

import jinja2
import pytest

from lab import (
    Tunnel,
    blocked,
    established,
    kill,
    lossless,
    sh,
    soon,
    spis,
    throughout,
)
from lab.agent import IN_DEBIAN13, UID, WITH_LIBRESWAN, unprivileged

pytestmark = pytest.mark.driver("libreswan")

WRAPPERS = {4: WITH_LIBRESWAN, 5: IN_DEBIAN13}
V1 = {"ike_version": "v1"}
both_versions = pytest.mark.parametrize("version", WRAPPERS)


@pytest.fixture
def libreswan(binary, reconfigure, agent):
    """Restarts the agent with one version of Libreswan."""

    def use(version, config="", is_root=True):
        agent.wipe()
        reconfigure(config, f"{WRAPPERS[version]} {binary if is_root else unprivileged(binary)}")

    return use


def says(agent, tunnel, reason):
    soon(lambda: agent.reason(tunnel) == reason, f"the reason is {reason}")


def test_pluto_negotiates_and_says_why_it_fails(libreswan, agent, tenant):
    libreswan(4)
    refused = Tunnel(tenant, ike={"pfs": "group25"})
    tunnel = Tunnel(tenant, site_psk="another key")
    says(agent, tunnel, "authentication-failed")
    says(agent, refused, "invalid-configuration")
    assert "ecp192" in agent.shown(refused)["detail"]
    assert "IKE_AUTH" in agent.ask("logs", tunnel.connection.id).stdout


@pytest.mark.slow
@both_versions
@pytest.mark.parametrize("ike", [{}, V1], ids=["ikev2", "ikev1"])
def test_each_reason(libreswan, version, ike, agent, tenant, site):
    libreswan(version)
    tunnels = {
        "authentication-failed": Tunnel(tenant, ike=ike, site_psk="another key"),
        "no-ike-proposal": Tunnel(tenant, ike=ike, proposal="aes256-sha512-modp4096"),
        "no-esp-proposal": Tunnel(tenant, ike=ike, esp_proposal="aes256-sha512-modp4096"),
        "selectors-refused": (narrow := Tunnel(tenant, ike=ike, create=False)),
        "waiting-for-peer": Tunnel(tenant, ike=ike, initiator="response-only"),
        "no-response": (silent := Tunnel(tenant, ike=ike, create=False)),
    }
    narrow.far_end["children"][narrow.name]["local_ts"] = ["10.77.0.0/24"]
    narrow.configure_site()
    narrow.create()
    with blocked(f"ip daddr {silent.peer_address}"):
        silent.create()
        for reason, tunnel in tunnels.items():
            says(agent, tunnel, reason)
    for tunnel in tunnels.values():
        assert len([sa for sa in site.sas(tunnel.name) if sa["state"] == b"ESTABLISHED"]) <= 2


@pytest.mark.slow
@both_versions
@pytest.mark.takes(70)
def test_pluto_without_root_is_adopted_and_replaced(libreswan, version, agent, tenant):
    libreswan(version, is_root=False)
    # The ESP proposal is refused after both identities and the key have been accepted.
    tunnel = Tunnel(tenant, esp_proposal="aes256-sha512", psk='a "key" #1 ü', site_id="R&D #1")
    says(agent, tunnel, "authentication-failed")
    tunnel.store_unchecked(peer_id="R&D #1")
    says(agent, tunnel, "no-esp-proposal")
    secrets = agent.state / "ipsec" / tenant.router.id / "etc/ipsec.secrets"
    assert (secrets.stat().st_mode & 0o777, secrets.stat().st_uid) == (0o600, UID)

    def pids():
        return agent.daemon_pids(tenant.namespace)

    before = pids()
    agent.stop()
    agent.start().wait_ready()
    says(agent, tunnel, "no-esp-proposal")
    assert pids() == before
    for how, extra in ((signal.SIGKILL, 0), (signal.SIGSTOP, 65)):
        log = agent.follow_log()
        kill(before := pids(), how)
        soon(lambda: "started pluto" in log(), "another pluto starts", extra)
        soon(lambda old=before: pids() and not pids() & old, "pluto is replaced")


@pytest.mark.kernel
@both_versions
def test_pluto_changes_one_connection_and_recovers(libreswan, version, agent, tenant, vm):
    """LP 2146535 (neutron-vpnaas 34f168ac5), LP 1938571 (55558e8f3) and LP 2146308: new Libreswan releases broke the
    driver.
    """
    libreswan(version)
    first = established(Tunnel(tenant, remotes=2), vm)
    soon(
        lambda: first.carries(vm, remote=1) and (agent.shown(first).get("tunnel") or {}).get("sa_count") == 2,
        "each pair has an SA",
    )
    before, pids = spis(first), agent.daemon_pids(tenant.namespace)
    with lossless(first, vm):
        second = established(Tunnel(tenant, dpd={"action": "restart", "interval": 5, "timeout": 20}), vm)
        old = spis(second)
        second.configure_site(psk="the new key")
        second.edit(psk="the new key")
        soon(lambda: spis(second) - old and second.carries(vm), "the new key is in use")
        with blocked(f"ip daddr {second.peer_address}"):
            says(agent, second, "dead-peer")
        soon(lambda: second.carries(vm), "it returns with the peer")
        second.delete(site_too=False)
        states = f"ip -n {tenant.namespace} xfrm state list dst {second.peer_address}"
        soon(lambda: "proto esp" not in sh(agent.host, states).stdout, "a deleted connection loses its SA")
        agent.stop()
        agent.start().wait_ready()
        soon(lambda: (agent.shown(first).get("tunnel") or {}).get("bytes_in"), "the new agent sees the traffic")
    assert (spis(first), agent.daemon_pids(tenant.namespace)) == (before, pids)
    assert agent.shown(first)["tunnel"]["follows_policy"]


@pytest.mark.kernel
def test_libreswan_5_waits_for_traffic_after_a_hang_up(libreswan, agent, site, tenant, vm):
    """The drivers' contract shows the same of Libreswan 4."""
    libreswan(5)
    tunnel = established(Tunnel(tenant), vm)
    agent.stop()
    site.hang_up(tunnel.name)
    throughout(lambda: not tunnel.children(), 10, "pluto does not retry by itself")
    soon(lambda: tunnel.carries(vm), "a ping brings the tunnel up")


def start_pluto_as_python_does(agent, tenant, tunnel):
    """With its templates, mounts and commands. The Python agent itself is too slow for the guest."""
    policy = {"encryption_algorithm": "aes128", "auth_algorithm": "sha256", "pfs": "modp2048", "lifetime_value": 3600}
    connection = {
        **tunnel.fields,
        **{"id": tunnel.connection.id, "admin_state_up": True, "initiator": "start", "mtu": 1500},
        **{"external_ip": tunnel.address, "local_id": tunnel.address},
        **{"dpd_action": "hold", "dpd_interval": 30, "dpd_timeout": 120},
        **{"local_cidrs": [tenant.subnets[0]["cidr"]], "peer_cidrs": tunnel.remote_cidrs},
        "psk": "0s" + base64.b64encode(tunnel.fields["psk"].encode()).decode(),
        "ikepolicy": {**policy, "ike_version": "insist"},
        "ipsecpolicy": {**policy, "transform_protocol": "esp", "encapsulation_mode": "tunnel"},
    }
    variables = {"vpnservice": {"ipsec_site_connections": [connection]}, "virtual_privates": "%v4:10.0.0.0/8"}
    stock = Path(jinja2.__file__).parents[1] / "neutron_vpnaas/services/vpn/device_drivers/template/libreswan"
    directory = agent.state / "ipsec" / tenant.router.id
    shutil.rmtree(directory)
    for folder in ("etc/nss", "var/run/pluto"):
        (directory / folder).mkdir(parents=True)
    for name, template in (("ipsec.conf", "ipsec.conf.template"), ("ipsec.secrets", "ipsec.secret.template")):
        text = jinja2.Template((stock / template).read_text()).render(variables)
        # The lab's Libreswan has no `ipsec` command.
        (directory / "etc" / name).write_text(re.sub("leftupdown=.*", "leftupdown=%disabled", text) + "\n")
    script = f"""ip xfrm state flush; ip xfrm policy flush
        mount --bind {directory}/etc /etc; mount --bind {directory}/var/run /run
        touch /etc/hosts /etc/resolv.conf
        certutil -N -d sql:/etc/nss --empty-password
        /usr/libexec/ipsec/pluto --use-xfrm --uniqueids --nssdir /etc/nss"""
    sh(agent.host, f"ip netns exec {tenant.namespace} {WRAPPERS[4]} sh -ec '{script}' >/dev/null")


@pytest.mark.kernel
def test_the_python_agents_pluto_is_adopted(libreswan, agent, tenant, vm):
    libreswan(4)
    tunnel = established(Tunnel(tenant), vm)
    agent.stop()
    kill(agent.daemon_pids(tenant.namespace))
    soon(lambda: not agent.daemon_pids(tenant.namespace), "our pluto is gone")
    tunnel.site.hang_up(tunnel.name)
    start_pluto_as_python_does(agent, tenant, tunnel)
    soon(lambda: tunnel.carries(vm), "the other pluto carries traffic")

    before, pids = spis(tunnel), agent.daemon_pids(tenant.namespace)
    with lossless(tunnel, vm):
        agent.start().wait_ready()
        established(Tunnel(tenant), vm)
        throughout(lambda: agent.shown(tunnel)["status"] == "ACTIVE", 3, "the inherited tunnel counts")
    assert (spis(tunnel), agent.daemon_pids(tenant.namespace)) == (before, pids)
