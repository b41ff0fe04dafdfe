"""The commands of the troubleshooting guide, run as they are written, answer their tickets."""

import pytest

from lab import Tunnel, established, soon
from lab.ovn import CURE_HEADING, TROUBLESHOOTING
from lab.reader import Reader, shell_blocks
from lab.tunnel import renegotiated


@pytest.mark.takes(25)
def test_each_ticket_is_answered(agent, site, tenant, vm, tmp_path):
    tunnel, down = established(Tunnel(tenant, name="branch"), vm), Tunnel(tenant, site_psk="another key")
    renegotiated(tunnel, lambda: site.hang_up(tunnel.name))
    soon(
        lambda: tunnel.carries(vm) and agent.drops(tunnel) and agent.reason(down) == "authentication-failed",
        "all is set",
    )
    answers = {
        "Find the connection": [tunnel.connection.id, down.connection.id],
        '"It is down"': ["Likeliest cause", "established"],
        '"Why did it drop at 03:10?"': ["peer-closed", "received DELETE for IKE_SA"],
        '"It flaps"': ["AVAILABILITY", "peer-closed"],
        '"It is up, but nothing passes"': ["last packet in"],
        '"Send me the configuration for my device"': [f"set remote-gw {tenant.address}"],
        '"What do I bill?"': ['"packets_out"'],
        "Send the evidence": ["neutron-vpn-bundle/diagnosis.txt"],
    }
    page, reader = shell_blocks(TROUBLESHOOTING), Reader(tmp_path, agent, site)
    for ticket, expected in answers.items():
        (block,) = page.pop(ticket)
        printed = reader.run("gw1", block)
        assert all(text in printed for text in expected), printed
    # Only a newer OVN can run this block, so test_host_check.py tries it in `make test-versions`.
    del page[CURE_HEADING]
    assert not any(page.values()), "the page has blocks that were not run"
    assert (tmp_path / "branch.pcap").stat().st_size >= 24
