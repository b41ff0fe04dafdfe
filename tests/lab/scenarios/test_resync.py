"""What nobody announces is found by the periodic fetch, or on SIGHUP."""

import signal

import pytest

from lab import LAB, Tunnel, api, established, lossless, public_network, soon, sql, throughout

pytestmark = pytest.mark.ovn


def test_a_lost_notification_is_made_up_for(reconfigure, agent, tunnel, tenant):
    reconfigure("[vpnagent]\nresync_interval = 10")
    agent.wait_ready()
    sql(f"update vpnservices set admin_state_up = 0 where id = '{tenant.service.id}'")
    soon(lambda: not tunnel.children(), "the change is noticed", extra=15)


def test_sighup_reloads_and_resynchronises_and_drops_no_tunnel(reconfigure, tunnel, tenant, agent, vm):
    second, extra = established(Tunnel(tenant), vm), LAB / agent.host / "extra.conf"
    with lossless(tunnel, vm):
        log = agent.follow_log()
        extra.write_text("[DEFAULT]\ndebug = perhaps\n")
        agent.process.send_signal(signal.SIGHUP)
        soon(lambda: "extra.conf" in log(), "a bad file is named")
        throughout(agent.running, 1, "the agent carries on")

        sql("update ipsec_site_connections set admin_state_up = 0 where id = %s", second.connection.id)
        extra.write_text("[DEFAULT]\ndebug = true\n")
        agent.process.send_signal(signal.SIGHUP)
        soon(lambda: not second.children(), "a change that nobody announced is found")
        soon(lambda: "DEBUG" in log(), "the new log level applies")


def test_a_changed_external_mtu_is_picked_up_by_the_periodic_fetch(reconfigure, new_tenant):
    reconfigure("[vpnagent]\nresync_interval = 5\n")
    tenant = new_tenant()
    established(Tunnel(tenant), tenant.add_vm())
    path, usual = f"networks/{public_network()}", tenant.link("vg")["mtu"]
    api("PUT", path, {"network": {"mtu": 1400}})
    try:
        soon(lambda: tenant.link("vg")["mtu"] == 1400, "the port follows its network", extra=15)
    finally:
        api("PUT", path, {"network": {"mtu": usual}})


def test_without_the_poll_the_daemons_events_keep_the_status_true(reconfigure, tenant, vm):
    reconfigure("[ipsec]\nipsec_status_check_interval = 0\n")
    tunnel = established(Tunnel(tenant), vm)
    tenant.site.forget(tunnel.name)
    soon(lambda: tunnel.status() == "DOWN", "the lost SA is reported")
