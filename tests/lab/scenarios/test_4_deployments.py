"""The agent as real deployments run it."""

import shutil
import signal
import stat
from pathlib import Path

import pytest

from lab import LAB, Agent, Tunnel, established, kill, lossless, sh, soon, spis, sql, throughout
from lab.agent import CAPABILITIES, UID, unprivileged


def test_it_works_without_root(binary, reconfigure, agent, tenant, vm):
    agent.wipe()
    reconfigure(command=unprivileged(binary))
    tunnel = established(Tunnel(tenant), vm)
    daemons = agent.daemon_pids(tenant.namespace)
    for pid in {agent.process.pid, *daemons}:
        assert f"Uid:\t{UID}\t{UID}" in Path(f"/proc/{pid}/status").read_text()

    with lossless(tunnel, vm):
        agent.stop()
        agent.start().wait_ready()
    before = spis(tunnel)
    kill(daemons)
    soon(lambda: spis(tunnel) - before and tunnel.carries(vm), "it replaces a dead daemon")
    tunnel.delete()
    soon(lambda: not agent.namespaces() and not agent.ports(), "it cleans up")


def test_a_missing_capability_is_named(binary, agent):
    agent.stop()
    for missing in CAPABILITIES:
        done = Agent(command=unprivileged(binary, set(CAPABILITIES) - {missing})).ask()
        assert done.returncode == 1
        assert missing in (done.stdout + done.stderr).lower()


def test_a_read_only_proc_sys_does_not_stop_forwarding(reconfigure, tenant, vm):
    sh("gw1", "mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys")
    try:
        reconfigure()
        established(Tunnel(tenant), vm)
    finally:
        sh("gw1", "umount --lazy /proc/sys")


def test_no_other_user_can_read_a_key_or_reach_a_socket(reconfigure, agent, tunnel):
    reconfigure("[vpnagent]\nrestore_from_disk = true")

    def key_files():
        files = (path for path in agent.state.rglob("*") if path.is_file())
        return [path for path in files if tunnel.fields["psk"].encode() in path.read_bytes()]

    soon(key_files, "the router is saved")
    assert {stat.S_IMODE(path.stat().st_mode) for path in key_files()} == {0o600}
    sockets = [path for path in agent.state.rglob("*") if path.is_socket()]
    assert sockets
    for path in sockets:
        probe = f"setpriv --reuid 65534 --regid 65534 --clear-groups test -w {path}"
        assert sh("gw1", probe, check=False).returncode == 1, path


def test_a_second_instance_is_kept_out(tunnel, agent, vm):
    with lossless(tunnel, vm):
        second = agent.ask()
    assert second.returncode == 1
    assert "lock" in (second.stdout + second.stderr).lower()
    assert agent.shown(tunnel)["status"] == "ACTIVE"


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


QUORUM = "rabbit_quorum_queue = true\nrabbit_transient_quorum_queue = true\nuse_queue_manager = true\n"
# [oslo_messaging_rabbit], and the type and durability of the agent's topic queue.
LAYOUTS = {
    "openstack-helm": (
        "rabbit_quorum_queues = true\nrabbit_transient_quorum_queue = true\namqp_durable_queues = true\n"
        "use_queue_manager = true",
        "classic true",
    ),
    "atmosphere": ("rabbit_ha_queues = true", "classic false"),
    "kolla": (QUORUM + "rabbit_stream_fanout = true\nrabbit_qos_prefetch_count = 50", "quorum true"),
    "openstack-ansible": (
        QUORUM + "rabbit_stream_fanout = true\nrabbit_qos_prefetch_count = 10\nrabbit_quorum_delivery_limit = 0\n"
        "rabbit_quorum_max_memory_bytes = 0",
        "quorum true",
    ),
}


@pytest.fixture(params=LAYOUTS)
def layout(request, reconfigure, agent, outage):
    """Gives the server and the agent a deployment's options, on an empty broker."""
    options, topic_queue = LAYOUTS[request.param]
    server = LAB / "etc" / "neutron.conf"
    usual = server.read_text()

    def switch(section):
        agent.stop()
        outage.begin("api", "rpc", "rabbit")
        shutil.rmtree(LAB / "rabbit" / "rabbit@localhost")
        server.write_text(usual + section)
        outage.end()
        reconfigure(section)

    switch(f"[oslo_messaging_rabbit]\n{options}\n")
    agent.wait_ready(extra=60)
    yield topic_queue
    switch("")


@pytest.mark.slow
def test_a_deployments_queues(layout, tunnel, agent, vm):
    script = f"HOME={LAB}/rabbit /usr/lib/rabbitmq/bin/rabbitmqctl -q list_queues name type durable"
    queues = dict(line.replace("\t", " ").split(" ", 1) for line in sh("control", script).stdout.splitlines())
    assert queues["ipsec_agent.gw1.gw1"] == layout
    # The queues and what waits in them outlive the agent.
    agent.stop()
    tunnel.edit(admin_state_up=False)
    agent.start()
    soon(lambda: not tunnel.children() and tunnel.status() == "DOWN", "the change arrives after a restart")
    tunnel.edit(admin_state_up=True)
    established(tunnel, vm)


@pytest.mark.slow
def test_strongswan_6(binary, reconfigure, agent, tenant, vm):
    agent.wipe()
    reconfigure(command=f"{Path(__file__).parents[1] / 'debian13'} {binary}")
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
