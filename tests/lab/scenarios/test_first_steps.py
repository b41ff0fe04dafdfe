"""The commands of docs/first-steps.md, run as they are written, give a working tunnel."""

import re
from pathlib import Path

import pytest

from lab import SITE_ADDRESS, api, sh, soon
from lab.reader import Reader, shell_blocks

PAGE = Path(__file__).parents[3] / "docs" / "first-steps.md"
# The page's objects, in an order in which they can be deleted.
CREATED = {
    "ipsec-site-connections": ["branch"],
    "vpnservices": ["branch-vpn"],
    "endpoint-groups": ["cloud-subnets", "branch-subnets"],
    "ikepolicies": ["branch-ike"],
    "ipsecpolicies": ["branch-ipsec"],
}


@pytest.fixture
def reader(tmp_path, agent, site, tenant):
    yield Reader(tmp_path, agent, site)
    for collection, names in CREATED.items():
        for each in api("GET", f"vpn/{collection}")[collection.replace("-", "_")]:
            if each["name"] in names:
                api("DELETE", f"vpn/{collection}/{each['id']}")
    # It holds a connection and a key that its fixture does not know of.
    site.stop()


@pytest.mark.takes(60)
def test_the_first_steps_lead_to_a_working_tunnel(reader, agent, tenant, vm):
    """It runs every `sh` block but three.

    The lab's agent stands in for the two of "Install the agent": `make test-shipping` builds, installs and starts the
    package. The lab's router, subnet and site replace the examples in the first block of "Choose the values".
    """
    page = shell_blocks(PAGE)
    del page["Install the agent"]

    def only_block(heading):
        (block,) = page.pop(heading)
        return block

    agent.wait_ready()
    assert reader.run("gw1", only_block("Check the agent")).endswith("ready\n")

    examples, values = page.pop("Choose the values")
    own = {"ROUTER": tenant.router.id, "SUBNET": tenant.subnets[0].id, "PEER": SITE_ADDRESS}
    assert re.findall(r"^(\w+)=", examples, re.M) == list(own)
    reader.run("control", "".join(f"{name}={value}\n" for name, value in own.items()) + values)
    sh("site", f"ip addr replace {reader.value('PEER_HOST')} dev lo")

    reader.run("control", only_block("Create the connection"))
    assert reader.value("CLOUD") == tenant.address
    path = f"vpn/ipsec-site-connections/{reader.value('CONNECTION')}"

    def status():
        return api("GET", path)["ipsec_site_connection"]["status"]

    soon(lambda: status() == "DOWN", "the site does not know the connection yet")
    shown = reader.run("gw1", only_block("Get the peer's settings"))
    assert "DOWN" in shown and tenant.address in shown and reader.value("PSK") not in shown

    reader.run("site", only_block("Configure the peer"))
    soon(lambda: status() == "ACTIVE", "the agent tries again", extra=30)

    on_chassis, for_tenant, in_vm = page.pop("Use the tunnel")
    assert "ACTIVE" in reader.run("gw1", on_chassis)
    assert reader.run("control", for_tenant) == "ACTIVE\n"
    assert "bytes from" in reader.run("gw1", in_vm, namespace=vm)
    assert not any(page.values()), "the page has blocks that were not run"
