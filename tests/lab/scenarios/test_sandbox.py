"""Each daemon is confined to its own router, and the agent trusts nothing that a daemon leaves in its folder."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from lab import LAB, Tunnel, established, keeps_its_sas, sh, soon
from lab.agent import CAPABILITIES, unprivileged

pytestmark = pytest.mark.driver("vici")

CHARON = "/usr/lib/ipsec/charon"
# CAP_NET_BIND_SERVICE, CAP_NET_ADMIN and CAP_NET_RAW.
THREE_CAPABILITIES = 0x3400


@pytest.mark.takes(20)
@pytest.mark.parametrize("is_root", [True, False], ids=["root", "neutron"])
def test_a_probe_in_the_daemons_place_meets_every_wall(is_root, binary, reconfigure, agent, new_tenant):
    shown, reports = LAB / "shown", LAB / "reports"
    for folder in (shown, reports):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
    reports.chmod(0o777)
    probe = shown / "probe"
    probe.write_text((Path(__file__).parents[1] / "probe.py").read_text().replace("@ORDERS@", str(shown / "orders")))
    probe.chmod(0o755)
    charon = shutil.copy(CHARON, shown)

    def order(secrets=(), pids=()):
        orders = {"secrets": [*map(str, secrets)], "pids": [*pids], "read_only": [f"{shown}/new"]}
        (shown / "orders").write_text(json.dumps({**orders, "reports": str(reports), "charon": charon}))

    order()
    wrapper = LAB / "with-probe"
    wrapper.write_text(f'mount --make-private /; mount --bind {probe} {CHARON}; exec "$@"')
    command = binary if is_root else unprivileged(binary, [*CAPABILITIES, "setpcap"])
    agent.wipe()
    reconfigure(
        f"[vpnagent]\nsandbox_read_only_paths = {shown}\nsandbox_writable_paths = {reports}",
        f"unshare --mount --propagation unchanged sh -e {wrapper} {command}",
    )
    neighbour, tenant = new_tenant(), new_tenant()
    established(Tunnel(neighbour))
    base = agent.state / "ipsec"
    secrets = [base / neighbour.router.id, base / "agent.sock", agent.main_file, LAB / "gw1/db.sock", "/etc/shadow"]
    assert all(map(Path.exists, map(Path, secrets)))
    order([*secrets, "/run/netns", "/sys/kernel"], [agent.process.pid, *agent.daemon_pids()])
    established(Tunnel(tenant), tenant.add_vm())

    assert json.loads((reports / tenant.router.id).read_text()) == {
        "sees": [str(base / tenant.router.id)],
        "writes": ["/var/run/new"],
        "processes": ["1"],
        "signals": [],
        "capabilities": dict.fromkeys(["CapEff", "CapPrm", "CapBnd"], THREE_CAPABILITIES),
        "no_new_privs": "1",
        "escapes": [],
        "has_process_limit": True,
    }
    assert agent.daemon(tenant)["missing_walls"] == ["cgroup"]


def test_status_names_the_walls_that_cannot_be_had(binary, reconfigure, agent, tenant, vm):
    agent.wipe()
    reconfigure(command=unprivileged(binary))
    established(Tunnel(tenant), vm)
    assert "in a sandbox that lacks: bounding-set, cgroup" in agent.ask("status").stdout


@pytest.mark.kernel
def test_a_daemon_gets_a_cgroup_that_goes_with_its_router(reconfigure, agent, tenant, vm):
    sh("gw1", "mount -t cgroup2 cgroup /sys/fs/cgroup")
    try:
        reconfigure()
        tunnel, group = established(Tunnel(tenant), vm), f"/sys/fs/cgroup/{tenant.namespace}"
        daemon = agent.daemon(tenant)
        assert daemon["missing_walls"] == []
        assert Path(f"/proc/{daemon['pid']}/cgroup").read_text() == f"0::/{tenant.namespace}\n"
        assert sh("gw1", f"cat {group}/cpu.max {group}/pids.max").stdout.split() == ["100000", "100000", "256"]
        tunnel.delete()
        soon(lambda: sh("gw1", f"test -e {group}", check=False).returncode, "the cgroup goes")
    finally:
        sh("gw1", "umount /sys/fs/cgroup")


def test_a_link_to_another_daemons_socket_is_not_followed(agent, new_tenant):
    victim, intruder = (established(Tunnel(new_tenant())) for _ in range(2))
    sockets = [agent.state / "ipsec" / each.tenant.router.id / "var/run/charon.vici" for each in (victim, intruder)]
    old = agent.daemon_pids(intruder.tenant.namespace)
    sockets[1].unlink()
    sockets[1].symlink_to(sockets[0])
    agent.process.send_signal(signal.SIGHUP)
    soon(lambda: agent.daemon_pids(intruder.tenant.namespace) - old, "the daemon without a socket is replaced")
    keeps_its_sas(victim, 1, "the other daemon is left alone")


FLOOD = """
import socket, sys, time
IKE_SA_INIT = bytes(8) + bytes([33, 32, 34, 8, 0, 0, 0, 0, 0, 0, 0, 28])
channel = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
channel.bind((sys.argv[1], 0))
for n in range(20_000):
    channel.sendto(n.to_bytes(8, "big") + IKE_SA_INIT, (sys.argv[2], 500))
    if n % 50 == 0:
        time.sleep(0.005)
"""


def test_a_flood_of_ike_is_dropped_before_the_daemon(agent, tunnel, tenant, vm):
    def count(name):
        counters = sh("gw1", f"ip netns exec {tenant.namespace} nstat -asz {name}").stdout
        return int(re.search(rf"{name}\s+(\d+)", counters)[1])

    (LAB / "flood.py").write_text(FLOOD)
    before = count("IpInReceives"), count("UdpInDatagrams")
    sh(
        "site",
        f"ip addr replace 198.18.0.252/16 dev ext; {sys.executable} {LAB}/flood.py 198.18.0.252 {tunnel.address}",
    )
    arrived, delivered = count("IpInReceives") - before[0], count("UdpInDatagrams") - before[1]
    assert 0 < delivered < arrived / 2
    established(Tunnel(tenant), vm)


def test_a_daemon_outside_the_sandbox_is_stale_until_it_is_restarted(reconfigure, agent, tenant, vm):
    reconfigure("[vpnagent]\nsandbox = false")
    tunnel = established(Tunnel(tenant), vm)
    old = agent.daemon(tenant)
    assert not old["sandboxed"] and not old["stale"]

    reconfigure()
    soon(lambda: agent.daemon(tenant) == {**old, "stale": True}, "the daemon is adopted as it is")
    done = agent.ask("restart-daemons", "--stale")
    assert done.returncode == 0 and f"[1/1] Router {tenant.router.id}: charon 5." in done.stdout, done.stderr
    assert agent.daemon(tenant)["sandboxed"] and not agent.daemon(tenant)["stale"]
    soon(lambda: tunnel.carries(vm), "the new daemon carries traffic")
    assert agent.ask("restart-daemons", "--stale").stdout == "Routers done: 0.\n"
