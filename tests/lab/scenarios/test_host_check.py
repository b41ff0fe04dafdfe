"""`check-config --host`, and what the newest strongSwan cannot do."""

import re

import pytest

from lab import LAB, LEGACY, Agent, Tunnel, established, ovn, public_network, sh, soon
from lab.agent import unprivileged
from lab.hosts import IN_ROOT


def findings(agent, config="", command=None):
    """The exit status, and each subject's worst grade with its text."""
    asker = Agent(agent.host, command or agent.command)
    (LAB / "host-check.conf").write_text(config)
    words = [*asker.argv("check-config", "--host"), "--config-file", LAB / "host-check.conf"]
    done = sh(agent.host, " ".join(map(str, words)), check=False)
    rows = re.findall(r"(?m)^  (ok|warning|FAILED) +([\w ]+): (.*)", done.stdout.split("This host:")[1])
    rows.sort(key=lambda row: ["ok", "warning", "FAILED"].index(row[0]))
    return done.returncode, {subject: f"{grade} {text}" for grade, subject, text in rows}


@pytest.mark.parametrize("where", ["here", pytest.param("kernel", marks=pytest.mark.kernel)])
def test_a_working_chassis_passes_and_is_left_as_it_was(agent, where):
    state = "ip netns; ip xfrm state; nft list tables"
    before = sh(agent.host, state).stdout
    status, found = findings(agent)
    servers = ["RabbitMQ", "Neutron"] + ([] if LEGACY else ["Open vSwitch", "Southbound"])
    assert all(found[subject].startswith("ok") for subject in ["capabilities", *servers]), found
    assert not found["daemon"].startswith("FAILED") and not found["nft"].startswith("FAILED")
    if (LAB / "userspace-esp").exists():
        assert status == 1 and found["kernel"].startswith("FAILED it takes no ESP SA")
    else:
        assert status == 0 and found["kernel"].startswith("ok"), found
    assert sh(agent.host, state).stdout == before


@pytest.mark.ovn
@pytest.mark.parametrize(
    ("config", "subject", "words"),
    [
        ("[DEFAULT]\nhost = another", "Southbound", 'knows this chassis as "gw1". Set host'),
        ("[DEFAULT]\ntransport_url = rabbit://neutron:wrong@192.0.2.1/", "RabbitMQ", "ACCESS_REFUSED"),
        ("[ovn]\novn_sb_connection = tcp:192.0.2.1:6699", "Southbound", "Check [ovn] ovn_sb_connection"),
        ("[ovs]\novsdb_connection = unix:/run/none.sock", "Open vSwitch", "none.sock"),
    ],
)
def test_each_fault_is_named_with_its_remedy(agent, config, subject, words):
    status, found = findings(agent, config)
    assert status == 1 and found[subject].startswith("FAILED") and words in found[subject], found


@pytest.mark.ovn
@pytest.mark.core
@pytest.mark.not_in_guest("it needs two chassis")
def test_an_ovn_that_drops_arp_requests_is_named_and_no_other(agent, tunnel, tenant):
    def arp_replies():
        return sh("site", f"arping -c3 -w3 -I ext {tenant.address}", check=False).stdout.count("reply from")

    is_named = findings(agent)[1].get("OVN", "").startswith("warning")
    # Otherwise the lab's cure would hide a faulty release that the agent fails to name.
    assert is_named == ovn.drops_arp()
    assert ("drops ARP requests" in agent.ask("diagnose", tunnel.connection.id).stdout) == is_named
    with ovn.gateways_on("gw2"):
        soon(lambda: arp_replies() >= 3, "the port answers, with the cure where one is needed")
        if is_named:
            ovn.remove_empty_gateways(public_network())
            try:
                soon(lambda: arp_replies() == 0, "without the cure the port is silent")
            finally:
                ovn.add_empty_gateways(public_network())


def test_a_missing_capability_is_named(agent, binary):
    _, found = findings(agent, command=unprivileged(binary, ["net_admin", "dac_override"]))
    assert found["capabilities"].startswith("FAILED") and "CAP_NET_RAW" in found["capabilities"]


@pytest.mark.versions
@pytest.mark.parametrize("driver", ["vici", "starter"])
def test_without_ikev1_such_a_connection_is_error_with_the_cure(driver, binary, reconfigure, agent, tenant, vm):
    """strongSwan is built without IKEv1 from 6.1 on."""
    reconfigure(command=f"{IN_ROOT} unstable {binary}")
    assert "without IKEv1" in findings(agent)[1]["daemon"]
    old = [Tunnel(tenant, ike={"ike_version": "v1"}, initiator=who) for who in ("bi-directional", "response-only")]
    established(Tunnel(tenant), vm)
    for tunnel in old:
        soon(lambda tunnel=tunnel: tunnel.status() == "ERROR", "Neutron shows ERROR")
        assert "built without IKEv1; use IKEv2" in agent.shown(tunnel)["detail"]
