"""The Debian package and its systemd unit. `tests/packaging/build` makes the package."""

import os
import re
import shlex
import socket
import subprocess
import threading

import pytest
import yaml

from lab import LAB, Tunnel, enter, established, lossless, sh, soon, spis
from lab.agent import only_capabilities
from lab.shipping import (
    BUILT,
    ENTER,
    NAME,
    ROOT,
    SOURCE,
    children,
    inside,
    output,
    stand_in_for_systemd,
    user_of,
    writable_copy,
)

# What is shipped pins no driver.
pytestmark = pytest.mark.driver("auto")

UNIT = SOURCE / "etc" / "systemd" / f"{NAME}.service"
CHARON_HOLD = f"/etc/systemd/system/strongswan-starter.service.d/{NAME}.conf"
NOTIFY_SOCKET = LAB / "gw1" / "notify"


@pytest.mark.parametrize("name", [UNIT.name, "neutron-l3-vpn-agent.service"])
def test_systemd_accepts_the_unit(tmp_path, name):
    unit = tmp_path / name
    unit.write_text(UNIT.with_name(name).read_text().replace(f"/usr/bin/{NAME}", "/bin/true"))
    assert output(f"systemd-analyze verify --man=no --recursive-errors=no {unit}") == ""


def test_openstack_ansibles_unit_gets_the_settings_of_ours():
    variables = yaml.safe_load((SOURCE / "etc/openstack-ansible/user_variables.yml").read_text())
    sections = variables["neutron_ovn_vpn_agent_init_overrides"].values()
    unit = dict(re.findall(r"^(\w+)=(.*)", UNIT.read_text(), re.M))
    roles_own = "Description Documentation After ExecReload Restart RestartSec TimeoutStopSec User Group WantedBy"
    assert {key: str(value) for section in sections for key, value in section.items()} == {
        key: value for key, value in unit.items() if key not in roles_own.split()
    }


@pytest.fixture
def installed(agent):
    """A Debian 13 with the package. Gives what its scripts ask of systemd about the agent, since the last call."""
    with writable_copy("deb", agent):
        output(f"cp {BUILT}/deb/*.deb {ROOT}/agent.deb")
        yield stand_in_for_systemd("/usr/local/bin")


def as_the_unit_says(**environment):
    """The command that systemd would run for the installed unit."""
    unit = dict(re.findall(r"^(\w+)=(.*)", inside(f"cat /usr/lib/systemd/system/{UNIT.name}"), re.M))
    assert (unit["Type"], unit["KillMode"], unit["NoNewPrivileges"]) == ("notify", "process", "yes")

    def only(key):
        return only_capabilities(unit[key].split())

    return shlex.join(
        [str(ENTER), str(ROOT), "env", *(f"{name}={value}" for name, value in environment.items())]
        + ["setpriv", "--reuid", unit["User"], "--regid", unit["Group"], "--init-groups", "--no-new-privs"]
        + [f"--inh-caps={only('AmbientCapabilities')}", f"--ambient-caps={only('AmbientCapabilities')}"]
        + [f"--bounding-set={only('CapabilityBoundingSet')}"]
        + ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "-", *unit["ExecStart"].split()]
    )


@pytest.fixture
def notifications():
    """What arrives at NOTIFY_SOCKET. It is read all the time, since a full socket would block the agent."""
    received = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        NOTIFY_SOCKET.unlink(missing_ok=True)
        channel.bind(str(NOTIFY_SOCKET))

        def read():
            while message := channel.recv(4096):
                received.append(message.decode().strip())

        reader = threading.Thread(target=read)
        reader.start()
        yield received
        channel.shutdown(socket.SHUT_RD)
        reader.join()


@pytest.mark.shipping
def test_the_package_is_complete_and_enables_nothing(installed):
    assert inside(f"dpkg --verify {NAME}-rs") == ""
    assert inside(f"find /etc/systemd -name {UNIT.name}") == ""
    assert output(f"{ENTER} {ROOT} systemd-analyze verify {UNIT.name}") == ""
    assert inside("stat -c '%U:%G %a' /var/lib/neutron /etc/neutron/neutron_ovn_vpn_agent.ini").splitlines() == [
        "neutron:neutron 750",
        "root:neutron 640",
    ]
    pages = re.findall(rf"({NAME}-[\w-]+)\(1\)", inside(f"MANWIDTH=200 man {NAME}"))
    assert f"{NAME}-status" in pages
    inside(f"man --where {' '.join(set(pages) - {f'{NAME}-help'})}")
    complete = f"""source /usr/share/bash-completion/completions/{NAME}
        COMP_WORDS=({NAME} sta) COMP_CWORD=1; $(complete -p {NAME} | grep -oP -- '-F \\K\\S+') {NAME} sta {NAME}
        echo $COMPREPLY"""
    assert inside(f"bash -c {shlex.quote(complete)}") == "status"


@pytest.mark.shipping
def test_the_packaged_service_notifies_and_is_upgraded_without_loss(
    reconfigure, installed, notifications, agent, tenant, vm
):
    reconfigure(command=as_the_unit_says(NOTIFY_SOCKET=NOTIFY_SOCKET, WATCHDOG_USEC=1_000_000))
    soon(lambda: notifications[:4] == ["READY=1", *["WATCHDOG=1"] * 3], "it is ready, and feeds the watchdog")
    tunnel = established(Tunnel(tenant), vm)
    daemons, before = agent.daemon_pids(tenant.namespace), spis(tunnel)
    assert {user_of(pid) for pid in {agent.process.pid, *daemons}} == {int(inside("id -u neutron"))}

    with lossless(tunnel, vm):
        inside("dpkg --install /agent.deb")
        assert installed() == [f"try-restart {UNIT.name} neutron-l3-vpn-agent.service"]
        agent.stop()
        soon(lambda: "STOPPING=1" in notifications, "it says that it stops")
        agent.start().wait_ready()
        soon(lambda: agent.shown(tunnel).get("status") == "ACTIVE", "the new agent adopts the tunnel")
    assert (agent.daemon_pids(tenant.namespace), spis(tunnel)) == (daemons, before)


@pytest.fixture
def systemd(agent):
    """Boots the Debian 13 with the package to a systemd with no services, and runs scripts there."""
    with writable_copy("deb", agent):
        output(f"cp {BUILT}/deb/*.deb {ROOT}/agent.deb")
        inside(f"""rm -r /usr/sbin/policy-rc.d /etc/systemd/system/*.wants /usr/lib/systemd/system/*.wants
            ln -s /dev/null /etc/systemd/system/tmp.mount
            mkdir /etc/systemd/system/{UNIT.name}.d
            printf '[Service]\\nWatchdogSec=20\\nStandardOutput=append:{agent.log}\\n' \\
                >/etc/systemd/system/{UNIT.name}.d/lab.conf""")
        cgroup = LAB / "gw1" / "cgroup"
        boot = "mount -t cgroup2 none /sys/fs/cgroup; container=lab exec /usr/lib/systemd/systemd --unit=basic.target"
        # systemd can hand out controllers only if it is alone in its group, so unshare stays outside.
        join = f"echo 0 >{cgroup}/lab/cgroup.procs; exec unshare --cgroup {ENTER} {ROOT} sh -ec '{boot}'"
        script = f"""mkdir -p {cgroup}; mount -t cgroup2 none {cgroup}; mkdir {cgroup}/lab
            echo +cpu +pids >{cgroup}/cgroup.subtree_control
            exec unshare --pid --fork --kill-child sh -ec {shlex.quote(join)}"""
        machine = subprocess.Popen([*enter("gw1"), "sh", "-ec", script], stdin=subprocess.DEVNULL)

        def run(script):
            there = f"nsenter --target {children(machine)[0]} --mount --pid --cgroup --root --wd"
            return output(f"{there} sh -ec {shlex.quote(script)}")

        try:
            soon(lambda: sh("gw1", "test -S /run/systemd/private", check=False).returncode == 0, "systemd is up")
            yield run
        finally:
            machine.kill()
            machine.wait()


@pytest.mark.shipping
def test_a_strongswan_that_came_first_is_left_alone(installed):
    def is_held():
        return inside(f"test -e {CHARON_HOLD} && echo held || :") == "held"

    assert is_held()
    inside(f"dpkg --purge {NAME}-rs")
    assert not is_held()
    inside("dpkg --install /agent.deb")
    assert not is_held()


@pytest.mark.shipping
@pytest.mark.skipif(os.environ["DATAPATH"] != "system", reason="systemd takes over cgroups, so it needs KERNEL=1")
def test_under_a_real_systemd_no_restart_costs_a_packet_and_the_host_gets_no_charon(systemd, agent, tenant, vm):
    def main_pid():
        return systemd(f"systemctl show --value --property MainPID {NAME}")

    systemd(f"systemctl start {NAME}")
    tunnel = established(Tunnel(tenant), vm)
    before = agent.daemon_pids(), spis(tunnel)
    assert {user_of(pid) for pid in before[0]} == {int(systemd("id -u neutron"))}
    assert agent.daemon(tenant)["missing_walls"] == []
    with lossless(tunnel, vm):
        log, first = agent.follow_log(), main_pid()
        systemd(f"systemctl reload {NAME}")
        soon(lambda: "reloaded the configuration" in log(), "it reloads")
        assert main_pid() == first
        for cause in (f"systemctl restart {NAME}", "dpkg --install /agent.deb", "kill -KILL {}", "kill -STOP {}"):
            old = main_pid()
            systemd(cause.format(old))
            soon(lambda: main_pid() not in ("0", old), f"a new agent after {cause}")
            soon(lambda: agent.shown(tunnel).get("status") == "ACTIVE", "it adopts the tunnel")
        systemd(f"dpkg --remove {NAME}-rs")
        assert main_pid() == "0"
    assert (agent.daemon_pids(), spis(tunnel)) == before

    # The package came to this root with apt, and brought strongSwan in.
    start = "systemctl start strongswan-starter; systemctl show --value --property ActiveState strongswan-starter"
    assert systemd(start) == "inactive"
    assert systemd(f"rm {CHARON_HOLD}; systemctl daemon-reload; {start}") == "active"


@pytest.mark.shipping
@pytest.mark.parametrize("lib", ["lib", "usr/lib"])
def test_the_package_stands_in_for_the_python_agents_until_it_is_removed(installed, lib):
    program, unit = f"/usr/bin/{NAME}", f"/{lib}/systemd/system/{UNIT.name}"
    control = "Package: python-agent\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a stand-in"
    inside(f"""mkdir -p /python/DEBIAN /python/usr/bin /python/{lib}/systemd/system
        echo '{control}' >/python/DEBIAN/control
        echo program >/python{program}; echo unit >/python{unit}
        dpkg-deb --build /python /python.deb; dpkg --purge {NAME}-rs; dpkg --install /python.deb""")
    assert installed() == [f"stop {UNIT.name} neutron-l3-vpn-agent.service"]

    for package in ("/agent.deb", "/python.deb"):
        inside(f"dpkg --install {package}")
        assert inside(f"dpkg --verify {NAME}-rs") == ""
    assert installed() == []
    inside(f"dpkg --purge {NAME}-rs")
    assert inside(f"cat {program} {unit}; dpkg-divert --list '*{NAME}*'").split() == ["program", "unit"]
