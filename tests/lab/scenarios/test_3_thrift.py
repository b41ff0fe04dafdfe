"""Work that would change nothing is left out, and work that is needed never is."""

import signal
import time

import pytest

from lab import Tunnel, established, soon, spis


def holdings(agent, tenant):
    with agent.charon(tenant) as charon:
        return set(charon.get_conns()["conns"]), set(charon.get_shared()["keys"])


def dpd_delays(agent, tenant):
    with agent.charon(tenant) as charon:
        return [each.get("dpd_delay") for listed in charon.list_conns() for each in listed.values()]


def test_a_restart_loads_a_connection_again_only_if_it_differs(reconfigure, agent, tenant, vm):
    tunnel = established(Tunnel(tenant), vm)
    before, (name,) = spis(tunnel), holdings(agent, tenant)[0]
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
    before = holdings(agent, tenant)
    with agent.charon(tenant) as charon:
        getattr(charon, command)({field: min(before[0])})
    agent.process.send_signal(signal.SIGHUP)
    soon(lambda: holdings(agent, tenant) == before, "charon has all that it had")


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
