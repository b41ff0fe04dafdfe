"""A server that does not know the agent says that it has no routers. That removes none."""

import signal
import time

import pytest

from lab import service, sh, soon, spis, throughout

pytestmark = pytest.mark.ovn


@pytest.mark.takes(80)
def test_an_empty_answer_from_a_server_that_forgot_the_agent_harms_nothing(tunnel, agent, vm, outage):
    """A server that has not yet seen the agent's registration answers with an empty list."""
    before = spis(tunnel)
    agent.stop()
    sh("control", "ovn-sbctl remove Chassis_Private gw1 external_ids '\"neutron:ovn-vpnagent-id\"'")
    outage.begin("rpc")
    outage.end()
    sockets = "ss -Htnp 'dport = :6642' | awk '/neutron-rpc/ {print $4}'"
    soon(lambda: sh("control", sockets).stdout, "the RPC worker connects to the Southbound database", extra=30)
    time.sleep(10)
    ports = [address.rsplit(":", 1)[1] for address in sh("control", sockets).stdout.split()]
    sh(
        "control",
        f"nft 'add table ip lag; add chain ip lag in {{ type filter hook input priority 0; }};"
        f" add rule ip lag in tcp sport 6642 tcp dport {{ {','.join(ports)} }} drop'",
    )
    try:
        agent.start()
        throughout(lambda: spis(tunnel) == before, 30, "the tunnel stays")
    finally:
        sh("control", "nft delete table ip lag")
    assert tunnel.carries(vm)
    # TCP's back-off would keep the server from seeing the agent until well into the next scenario.
    outage.begin("rpc")


@pytest.mark.not_in_guest("it stops servers")
@pytest.mark.takes(80)
def test_a_restarted_rpc_server_that_knows_no_agent_yet_deletes_nothing(tunnel, agent, vm):
    """Until the agent's next heartbeat, for which nobody asks here, the server answers with an empty list."""
    before = spis(tunnel)
    service("stop", "rpc")
    service("start", "rpc")
    agent.process.send_signal(signal.SIGHUP)
    throughout(lambda: spis(tunnel) == before, 70, "the tunnel stays")
    assert tunnel.carries(vm)
    agent.wait_for_heartbeat()


@pytest.mark.takes(65)
def test_a_wrong_host_name_deletes_nothing(tunnel, reconfigure, agent, vm):
    """Neutron tells a host that it does not know that it has no routers."""
    before, log = spis(tunnel), agent.follow_log()
    reconfigure("[DEFAULT]\nhost = elsewhere")
    throughout(lambda: spis(tunnel) == before, 55, "the tunnel stays")
    assert tunnel.carries(vm)
    assert agent.ask("health").returncode != 0
    assert [line for line in log().splitlines() if "elsewhere" in line and "gw1" in line]
    reconfigure()
    agent.wait_ready()
    assert spis(tunnel) == before
