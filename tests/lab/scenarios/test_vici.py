"""The VICI driver leaves out work that would change nothing, and drives strongSwan 5 and 6."""

import signal
import time

import pytest

from lab import (
    Tunnel,
    established,
    kill,
    lossless,
    soon,
    spis,
)
from lab.agent import IN_DEBIAN13

pytestmark = pytest.mark.driver("vici")


def loaded_names(agent, tenant):
    with agent.charon(tenant) as charon:
        return set(charon.get_conns()["conns"]), set(charon.get_shared()["keys"])


def dpd_delays(agent, tenant):
    with agent.charon(tenant) as charon:
        return [each.get("dpd_delay") for listed in charon.list_conns() for each in listed.values()]


def test_a_restart_loads_a_connection_again_only_if_it_differs(reconfigure, agent, tenant, vm):
    tunnel = established(Tunnel(tenant), vm)
    before, (name,) = spis(tunnel), loaded_names(agent, tenant)[0]
    # A stand-in under the same name shows whether the agent has loaded over it.
    ends = {"local": {"auth": "psk"}, "remote": {"auth": "psk"}}
    with agent.charon(tenant) as charon:
        charon.load_conn({name.decode(): {"dpd_delay": "777", **ends}})

    reconfigure()
    soon(lambda: agent.shown(tunnel).get("status") == "ACTIVE", "the daemon is adopted")
    assert dpd_delays(agent, tenant) == [b"777"]

    reconfigure("[vpnagent]\nstrict_proposals = true")
    soon(lambda: dpd_delays(agent, tenant) == [b"30"], "the connection is loaded with the new option")
    assert spis(tunnel) == before


@pytest.mark.parametrize("command, field", [("unload_conn", "name"), ("unload_shared", "id")])
def test_what_is_unloaded_from_charon_is_loaded_again(tunnel, tenant, agent, command, field):
    before = loaded_names(agent, tenant)
    with agent.charon(tenant) as charon:
        getattr(charon, command)({field: min(before[0])})
    agent.process.send_signal(signal.SIGHUP)
    soon(lambda: loaded_names(agent, tenant) == before, "charon has all that it had")


@pytest.mark.takes(35)
def test_a_quiet_daemon_is_not_polled_until_it_does_something(reconfigure, agent, tenant, vm):
    reconfigure("[DEFAULT]\ndebug = true\n[ipsec]\nipsec_status_check_interval = 1")
    tunnel = established(Tunnel(tenant), vm)

    def is_left_alone():
        logged = agent.follow_log()
        time.sleep(4)
        return "finished a pass" not in logged()

    soon(is_left_alone, "the polls stop", extra=45)
    logged = agent.follow_log()
    tunnel.rekey_from_site()
    soon(lambda: logged().count("finished a pass") >= 5, "the polls resume")


@pytest.mark.slow
def test_strongswan_6(binary, reconfigure, agent, tenant, vm):
    """New Libreswan releases broke the Python driver (LP 2146535, 1938571, 2146308). So could strongSwan's."""
    agent.wipe()
    reconfigure(command=f"{IN_DEBIAN13} {binary}")
    tunnels = [Tunnel(tenant), Tunnel(tenant, ike={"ike_version": "v1"})]
    for tunnel in tunnels:
        established(tunnel, vm)
    with agent.charon(tenant) as charon:
        assert charon.version()["version"].startswith(b"6.")
        assert any(key.startswith(b"loaded_") for key in charon.get_shared()["keys"])

    with lossless(tunnels[1], vm):
        tunnels[0].edit(psk="the new key")
        soon(lambda: agent.reason(tunnels[0]) == "authentication-failed", "the new key is tried")
        agent.stop()
        agent.start().wait_ready()
    before = spis(tunnels[1])
    kill(agent.daemon_pids(tenant.namespace))
    soon(lambda: spis(tunnels[1]) - before and tunnels[1].carries(vm), "a dead daemon is replaced")
