"""packaging/kolla/Dockerfile, on a stand-in for Kolla's image, in a container that is not privileged."""

import tomllib
from pathlib import Path

import pytest
import yaml

from lab import Tunnel, established
from lab.containers import Image, end_container
from lab.shipping import NAME, SOURCE, user_of, writable_copy

pytestmark = [pytest.mark.shipping, pytest.mark.driver("auto")]

VARIABLES = yaml.safe_load((SOURCE / "etc/kolla/globals.yml").read_text())
# These two are those of Kolla-Ansible's neutron role.
COMMAND = f"{NAME} --config-file /etc/neutron/neutron.conf --config-file /etc/neutron/neutron_ovn_vpn_agent.ini".split()
ADDED = ["NET_ADMIN", "SYS_ADMIN", "SYS_PTRACE", "DAC_OVERRIDE", "DAC_READ_SEARCH", "SETPCAP"]


@pytest.fixture
def podmans(agent):
    """Podman's default capabilities, from the file that it shares with buildah."""
    settings = tomllib.loads(Path("/usr/share/containers/containers.conf").read_text())
    with writable_copy("kolla", agent):
        yield settings["containers"]["default_capabilities"]


def test_under_podmans_defaults_it_names_what_it_lacks(podmans):
    done = Image("kolla", podmans + ADDED).run(COMMAND)
    assert done.returncode == 1
    assert "missing capabilities: CAP_NET_RAW (for the IPsec daemon's sockets)\n" in done.stdout + done.stderr


def test_with_net_raw_it_carries_traffic_and_is_healthy(reconfigure, podmans, agent, tenant, vm):
    image = Image("kolla", [*podmans, *ADDED, "NET_RAW"])
    assert (image.config["User"], image.config["Cmd"]) == ("neutron", ["kolla_start"])
    _, check = VARIABLES["neutron_ovn_vpn_agent_healthcheck_test"]
    assert image.run(["sh", "-c", check]).returncode == 1

    reconfigure(command=image.command(COMMAND))
    established(Tunnel(tenant), vm)
    assert {user_of(pid) for pid in agent.daemon_pids(tenant.namespace)} == {42435}
    assert image.run(["sh", "-c", check]).returncode == 0
    end_container(agent)
