"""The agent registers with Neutron, and answers every heartbeat."""

import uuid

import pytest

from lab import sh, soon, throughout

pytestmark = pytest.mark.ovn

CHASSIS_NAMESPACE = uuid.UUID("e1ce3b12-b1e0-4c81-ba27-07c0fec9c12b")


def own_key(name):
    script = f"ovn-sbctl --if-exists get Chassis_Private gw1 'external_ids:\"neutron:ovn-vpnagent-{name}\"'"
    return sh("control", script).stdout.strip().strip('"')


def test_registers_under_the_id_neutron_expects(agent):
    """LP 2162970 (neutron-vpnaas 2b5a4a674): a new agent counted as dead until nb_cfg moved."""
    assert agent.record()["id"] == str(uuid.uuid5(uuid.uuid5(CHASSIS_NAMESPACE, "gw1"), "vpn_agent"))


def test_acknowledges_nb_cfg(agent):
    agent.wait_for_heartbeat()


def test_registers_again_when_its_row_is_recreated(agent):
    """LP 1905700 (neutron 9c236db3bf): an agent that started before its chassis row never registered."""
    wanted = own_key("id")
    sh("control", "ovn-sbctl destroy Chassis_Private gw1")
    soon(lambda: own_key("id") == wanted and own_key("sb-cfg"), "both keys are back")


@pytest.mark.takes(40)
def test_the_heartbeat_resumes_after_a_southbound_outage(tunnel, agent, vm, outage):
    outage.begin("sb")
    throughout(lambda: tunnel.carries(vm), 5, "the tunnel needs no Southbound database")
    outage.end()
    agent.wait_for_heartbeat(extra=15)
