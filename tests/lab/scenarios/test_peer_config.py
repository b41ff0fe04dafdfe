"""`peer-config --format` and `--template`. Real peers load the swanctl and Libreswan files."""

import json

import pytest

from lab import LAB, Tunnel, established, sh, soon
from lab.gateways import FarEnd, Libreswan

PLACEHOLDER = "REPLACE_WITH_PRE_SHARED_KEY"
GCM = {"encryption_algorithm": "aes-256-gcm-16", "pfs": "group20"}


def printed(agent, tunnel, *flags):
    soon(lambda: agent.ask("peer-config", tunnel.connection.id).returncode == 0, "the agent has the connection")
    done = agent.ask("peer-config", tunnel.connection.id, *flags)
    assert done.returncode == 0, done.stderr
    assert tunnel.fields["psk"] not in done.stdout and "UNSUPPORTED" not in done.stdout
    return done.stdout


def with_key(agent, tunnel, kind):
    text = printed(agent, tunnel, "--format", kind)
    assert text.count(PLACEHOLDER) == 1
    return text.replace(PLACEHOLDER, tunnel.fields["psk"])


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"ike": {"ike_version": "v1"}}, id="ikev1"),
        pytest.param({"peer_id": "ops@example.org", "local_id": "cloud.example.org", "esp": GCM}, id="ikev2"),
        pytest.param({"local_id": "ops@east.example.org", "initiator": "response-only"}, id="site-initiates"),
    ],
)
def test_strongswan_needs_only_the_swanctl_file_and_the_key(agent, site, tenant, vm, settings):
    tunnel = Tunnel(tenant, remotes=2, create=False, **settings)
    site.forget(tunnel.name)
    tunnel.create()
    path = LAB / "site" / "swanctl.conf"
    text = with_key(agent, tunnel, "swanctl")
    # Unlike a real gateway, the site has several addresses to initiate from.
    path.write_text(text.replace("remote_addrs", f"local_addrs = {tunnel.peer_address}\nremote_addrs"))
    name = tunnel.name = f"neutron-{tunnel.connection.id}"
    site_initiates = settings.get("initiator") == "response-only"
    if site_initiates:
        soon(lambda: agent.reason(tunnel) == "waiting-for-peer", "the connection is loaded")
    try:
        for what in ("creds", "conns"):
            sh("site", f"swanctl --load-{what} --file {path} --uri unix://{site.socket}")
        if not site_initiates:
            agent.ask("reset", tunnel.connection.id)
        established(tunnel, vm, extra=30)
        soon(lambda: tunnel.carries(vm, 1), "the second subnet is reached")
        assert agent.shown(tunnel)["tunnel"]["follows_policy"]
    finally:
        site.ask(lambda s: (s.unload_conn({"name": name}), s.unload_shared({"id": f"ike-{name}"})))
        site.hang_up(name)


class ConfiguredLibreswan(Libreswan):
    """A Libreswan whose connection and secret come from `peer-config`."""

    def __init__(self, text):
        super().__init__()
        self.text = text

    def prepare(self):
        command = super().prepare()
        lines = self.text.splitlines()
        (secret,) = (line.removeprefix("# ") for line in lines if " : PSK " in line)
        self.write("ipsec.secrets", secret + "\n")
        # The lab's gateway loads the connection by this name, and has no script that adds routes.
        lines = ["conn cloud\n    leftupdown=%disabled" if line.startswith("conn ") else line for line in lines]
        self.write("ipsec.conf", "\n".join(lines) + "\n")
        return command


@pytest.mark.peers
@pytest.mark.driver("vici")
@pytest.mark.parametrize(
    ("version", "settings"),
    [
        pytest.param("v1", {}, id="ikev1"),
        pytest.param("v2", {"peer_id": "ops@example.org", "local_id": "cloud.example.org", "esp": GCM}, id="ikev2"),
    ],
)
def test_libreswan_needs_only_its_file_and_the_key(agent, tenant, vm, version, settings):
    tunnel = Tunnel(tenant, remotes=2, create=False, ike={"ike_version": version}, **settings)
    address, subnet = tunnel.peer_address, tenant.subnets[0]["cidr"]
    tenant.site.stop()
    tunnel.create()
    gateway = ConfiguredLibreswan(with_key(agent, tunnel, "libreswan"))
    sh("site", f"ip route replace {subnet} via {tenant.address}")
    try:
        gateway.lose_power()
        gateway.start(FarEnd(version, address, address, tenant.address, "unused", tunnel.remote_cidrs, subnet))
        agent.ask("reset", tunnel.connection.id)
        soon(lambda: tunnel.carries(vm, 0) and tunnel.carries(vm, 1), "both subnets are reached", extra=30)
        soon(lambda: agent.shown(tunnel)["tunnel"]["follows_policy"], "the SAs follow the policies")
    finally:
        gateway.lose_power()
        sh("site", f"ip route del {subnet}")


def test_a_template_has_the_fields_of_the_json(agent, tenant):
    name = 'R&D "east" $(id)'
    tunnel = Tunnel(tenant, name=name)
    text = printed(agent, tunnel, "--format", "json")
    settings = json.loads(text)
    assert settings["name"] == name
    assert (settings["own"]["address"], settings["cloud"]["address"]) == (tunnel.peer_address, tenant.address)
    assert [subnet["cidr"] for subnet in settings["own"]["subnets"]] == tunnel.remote_cidrs

    path = LAB / "site" / "own.j2"
    path.write_bytes("\ufeff{{ label }}\r\npeer {{ cloud.address }} key {{ key_placeholder }}\r\n".encode())
    assert (
        printed(agent, tunnel, "--template", str(path)) == f"R-D -east- --id\npeer {tenant.address} key {PLACEHOLDER}\n"
    )

    path.write_text("\n{{ psk }}\n")
    done = agent.ask("peer-config", tunnel.connection.id, "--template", str(path))
    assert done.returncode != 0 and f"{path}:2" in done.stderr and not done.stdout
