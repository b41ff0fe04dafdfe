"""What is shipped works. `tests/packaging/build` makes what the `shipping` scenarios use."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import threading
import time
import urllib.parse
from pathlib import Path

import pytest
import yaml

from lab import LAB, PATIENCE, Pinger, Tunnel, enter, established, kill, lossless, processes, sh, soon, spis

NAME = "neutron-ovn-vpn-agent"
SOURCE = Path(__file__).parents[3]
BUILT = SOURCE / "target" / "shipping"
ENTER = SOURCE / "tests" / "packaging" / "enter"
ALERTS = SOURCE / "etc" / "prometheus" / "alerts.yaml"
DASHBOARD = SOURCE / "etc" / "grafana" / "dashboard.json"
UNIT = SOURCE / "etc" / "systemd" / f"{NAME}.service"
ROOT = LAB / "gw1" / "root"
NOTIFY_SOCKET = LAB / "gw1" / "notify"


def output(command):
    done = sh("gw1", command)
    return (done.stdout + done.stderr).strip()


def test_the_alert_rules_fire_when_they_should():
    output(f"promtool check rules {ALERTS}")
    cases = SOURCE / "tests" / "packaging" / "alerts.yaml"
    assert "SUCCESS" in output(f"promtool test rules {cases}")
    for name in re.findall(r"alert: (\w+)", ALERTS.read_text()):
        assert name in cases.read_text() and name in (SOURCE / "docs" / "metrics.md").read_text()


def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace(f"/usr/bin/{NAME}", "/bin/true"))
    assert output(f"systemd-analyze verify --man=no --recursive-errors=no {unit}") == ""


@pytest.fixture
def prometheus(reconfigure, tmp_path):
    """Asks a real Prometheus, which scrapes the agent."""
    reconfigure("[vpnagent]\nmetrics_listen = 127.0.0.1:9797")
    job = {"job_name": "vpn", "scrape_interval": "1s", "static_configs": [{"targets": ["127.0.0.1:9797"]}]}
    (tmp_path / "config").write_text(json.dumps({"scrape_configs": [job]}))
    flags = [f"--config.file={tmp_path}/config", f"--storage.tsdb.path={tmp_path}/data", "--log.level=error"]
    server = subprocess.Popen([*enter("gw1"), "prometheus", *flags, "--web.listen-address=127.0.0.1:9798"])

    def query(expression):
        url = f"http://127.0.0.1:9798/api/v1/query?query={urllib.parse.quote(expression)}"
        answer = sh("gw1", f"curl -sf --noproxy '*' '{url}'", check=False).stdout
        return json.loads(answer)["data"]["result"] if answer else []

    yield query
    server.kill()
    server.wait()


def test_rules_dashboard_and_manual_name_the_agents_metrics(prometheus, tunnel, tenant):
    Tunnel(tenant, admin_state_up=False)
    variables = {"$instance": ".*", "$project": ".*", "$__rate_interval": "1m"}
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel["targets"]:
            expression = re.sub(r"\$\w+", lambda found: variables[found[0]], target["expr"])
            soon(lambda: prometheus(expression), f"the panel '{panel['title']}' has data", extra=10)

    def families(text):
        return {re.sub("_(bucket|sum|count)$", "", name) for name in re.findall(r"neutron_vpn_\w+", text)}

    served = {}
    for series in prometheus('{__name__=~"neutron_vpn_.+"}'):
        (family,) = families(series["metric"]["__name__"])
        served[family] = set(series["metric"]) - {"__name__", "instance", "job", "le"}
    assert families(ALERTS.read_text() + DASHBOARD.read_text()) <= set(served)
    rows = re.findall(r"^\| `(neutron_vpn_\w+)` \|.*?\|(.*?)\|", (SOURCE / "docs" / "metrics.md").read_text(), re.M)
    assert {name: set(re.findall(r"\w+", labels)) for name, labels in rows} == served


@pytest.mark.shipping
def test_the_binary_from_cargo_install_carries_traffic(reconfigure, agent, tenant, vm):
    agent.wipe()
    reconfigure(command=str(BUILT / "bin" / NAME))
    tunnel = established(Tunnel(tenant), vm)
    assert agent.shown(tunnel)["status"] == "ACTIVE"


@pytest.mark.shipping
def test_the_aarch64_build_runs(tmp_path):
    program = f"qemu-aarch64 -L /usr/aarch64-linux-gnu {BUILT}/aarch64/bin/{NAME}"
    assert output(f"{program} --version").startswith(f"{NAME} ")
    assert "is valid" in output(f"{program} check-config --config-file {LAB}/gw1/agent.conf")
    (tmp_path / "bad").write_text("[DEFAULT]\ndebug = perhaps\n")
    assert "perhaps" in output(f"! {program} check-config --config-file {tmp_path}/bad")
    assert output(f"dpkg-deb --field {BUILT}/aarch64/*.deb Architecture") == "arm64"


@contextlib.contextmanager
def writable_copy(name, agent):
    """Shows a built root at ROOT on gw1, with the lab's configuration in /etc/neutron."""
    lower, changes = BUILT / name / "root", LAB / "gw1" / "changes"
    assert lower.exists(), "run `make test-shipping`, or tests/packaging/build first"
    agent.wipe()
    output(f"""mkdir -p {ROOT} {changes}; mount -t tmpfs changes {changes}; mkdir {changes}/upper {changes}/work
        mount -t overlay root -o lowerdir={lower}/,upperdir={changes}/upper,workdir={changes}/work {ROOT}
        cp {LAB}/gw1/agent.conf {ROOT}/etc/neutron/neutron.conf
        touch {ROOT}/etc/neutron/neutron_vpnaas.conf {ROOT}/etc/neutron/neutron_ovn_vpn_agent.ini""")
    try:
        yield
    finally:
        agent.wipe()
        output(f"umount --lazy {ROOT} {changes}")


def inside(script):
    """Runs a script as root in ROOT, which sees nothing of the host."""
    return output(f"unshare --mount --pid --fork --net --root {ROOT} sh -ec {shlex.quote(script)}")


@pytest.fixture
def installed(agent):
    """A Debian 13 with the package. Gives what its scripts ask of systemd about the agent, since the last call."""
    with writable_copy("deb", agent):
        output(f"cp {BUILT}/deb/*.deb {ROOT}/agent.deb")
        inside("""mkdir -p /run/systemd/system; touch /asked
            for tool in systemctl deb-systemd-invoke; do
                printf '#!/bin/sh\\necho "$*" >>/asked\\n' >/usr/local/bin/$tool
                chmod +x /usr/local/bin/$tool
            done""")
        yield lambda: inside(f"grep {NAME} /asked || :; : >/asked").splitlines()


def as_the_unit_says(**environment):
    """The command that systemd would run for the installed unit."""
    unit = dict(re.findall(r"^(\w+)=(.*)", inside(f"cat /usr/lib/systemd/system/{UNIT.name}"), re.M))
    assert (unit["Type"], unit["KillMode"], unit["NoNewPrivileges"]) == ("notify", "process", "yes")

    def only(key):
        return ",".join(["-all", *unit[key].lower().replace("cap_", "+").split()])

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


def user_of(pid):
    return int(re.search(r"^Uid:\t\d+\t(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1])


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
        assert installed() == [f"try-restart {UNIT.name}"]
        agent.stop()
        soon(lambda: "STOPPING=1" in notifications, "it says that it stops")
        agent.start().wait_ready()
        soon(lambda: agent.shown(tunnel).get("status") == "ACTIVE", "the new agent adopts the tunnel")
    assert (agent.daemon_pids(tenant.namespace), spis(tunnel)) == (daemons, before)


def children(process):
    return [pid for pid, parent, *_ in processes() if parent == process.pid]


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
        script = f"""mkdir -p {cgroup}; mount -t cgroup2 none {cgroup}; mkdir {cgroup}/lab
            echo $$ >{cgroup}/lab/cgroup.procs
            exec unshare --cgroup --pid --fork --kill-child {ENTER} {ROOT} sh -ec '{boot}'"""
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
@pytest.mark.skipif(os.environ["DATAPATH"] != "system", reason="systemd takes over cgroups, so it needs KERNEL=1")
def test_under_a_real_systemd_no_restart_costs_a_packet(systemd, agent, tenant, vm):
    def main_pid():
        return systemd(f"systemctl show --value --property MainPID {NAME}")

    systemd(f"systemctl start {NAME}")
    tunnel = established(Tunnel(tenant), vm)
    before = agent.daemon_pids(), spis(tunnel)
    assert {user_of(pid) for pid in before[0]} == {int(systemd("id -u neutron"))}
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


@pytest.mark.shipping
@pytest.mark.parametrize("lib", ["lib", "usr/lib"])
def test_the_package_stands_in_for_the_python_agents_until_it_is_removed(installed, lib):
    program, unit = f"/usr/bin/{NAME}", f"/{lib}/systemd/system/{UNIT.name}"
    control = "Package: python-agent\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a stand-in"
    inside(f"""mkdir -p /python/DEBIAN /python/usr/bin /python/{lib}/systemd/system
        echo '{control}' >/python/DEBIAN/control
        echo program >/python{program}; echo unit >/python{unit}
        dpkg-deb --build /python /python.deb; dpkg --purge {NAME}-rs; dpkg --install /python.deb""")
    assert installed() == [f"stop {UNIT.name}"]

    for package in ("/agent.deb", "/python.deb"):
        inside(f"dpkg --install {package}")
        assert inside(f"dpkg --verify {NAME}-rs") == ""
    assert installed() == []
    inside(f"dpkg --purge {NAME}-rs")
    assert inside(f"cat {program} {unit}; dpkg-divert --list '*{NAME}*'").split() == ["program", "unit"]


class Image:
    """Starts programs as an engine would for a privileged container with the host's network."""

    def __init__(self, name):
        self.config = json.loads((BUILT / name / "image.json").read_text())["OCIv1"]["config"]

    def command(self, words):
        user = ["setpriv", "--reuid", self.config["User"], "--regid", "neutron", "--clear-groups"]
        own_pids = ["unshare", "--pid", "--fork", "--kill-child"]
        return shlex.join([*own_pids, str(ENTER), str(ROOT), "env", "-i", *self.config["Env"], *user, *words])

    def passes(self, probe):
        values = yaml.safe_load((SOURCE / "etc" / "helm" / "values.yaml").read_text())
        words = values["pod"]["probes"]["ovn_vpn_agent"]["ovn_vpn_agent"][probe]["params"]["exec"]["command"]
        return sh("gw1", self.command(words), check=False).returncode == 0


def end_container(agent):
    """The agent is the container's first process, so all others end with it."""
    kill(children(agent.process), signal.SIGTERM)
    assert agent.process.wait(PATIENCE) == 0
    agent.stop()


@pytest.mark.shipping
@pytest.mark.parametrize("name", ["strongswan", "libreswan"])
def test_an_image_has_what_openstack_helm_runs(agent, name):
    daemon = {"strongswan": "/usr/lib/ipsec/charon", "libreswan": "ipsec pluto"}[name]
    with writable_copy(name, agent):
        image = Image(name)
        assert output(image.command(["id", "-u", "neutron"])) == image.config["User"] == "42424"
        assert output(image.command([NAME, "--version"])).startswith(NAME)
        assert name in output(f"{ENTER} {ROOT} {daemon} --version").lower()
        inside("echo 127.0.0.1 gw1.example.org gw1 >/etc/hosts")
        init = "mkdir -p /tmp/pod-shared; chown 42424 /tmp/pod-shared; hostname --fqdn | tee /tmp/pod-shared/host"
        assert inside(f"/bin/bash -ec '{init}'") == "gw1.example.org"


@pytest.fixture
def image(agent):
    with writable_copy("strongswan", agent):
        # Debian's strongSwan depends on iproute2. The agent does not.
        inside("rm -f /usr/bin/ip /usr/sbin/ip")
        yield Image("strongswan")


@pytest.mark.shipping
def test_traffic_returns_when_the_container_is_replaced(reconfigure, image, agent, tenant, vm, outage):
    assert not image.passes("liveness")
    reconfigure(command=image.command(image.config["Cmd"]))
    # The algorithms that Debian keeps in its package of extra plugins.
    tunnel = Tunnel(
        tenant,
        ike={"encryption_algorithm": "aes-128-ccm-16", "auth_algorithm": "aes-cmac", "pfs": "group14"},
        esp={"encryption_algorithm": "aes-128", "auth_algorithm": "aes-xcbc", "pfs": "group14"},
        proposal="aes128ccm16-prfaescmac-modp2048",
        esp_proposal="aes128-aesxcbc-modp2048",
    )
    established(tunnel, vm)
    assert {user_of(pid) for pid in agent.daemon_pids(tenant.namespace)} == {42424}
    assert image.passes("readiness") and image.passes("liveness")

    for _ in range(3):
        before = spis(tunnel)
        with Pinger(tunnel, vm) as pinger:
            pinger.wait_for_answers()
            start = time.monotonic()
            end_container(agent)
            assert not agent.daemon_pids() and agent.namespaces() == {tenant.namespace}
            # The chart's state_path is an emptyDir.
            shutil.rmtree(agent.state)
            answered = len(pinger.answered())
            agent.start()
            soon(lambda: len(pinger.answered()) > answered, "traffic is back")
            print(f"traffic was back {time.monotonic() - start:.1f} s after the container was told to stop")
        assert spis(tunnel) - before

    daemons = agent.daemon_pids()
    tunnel.delete()
    soon(lambda: not agent.namespaces() and not daemons & {pid for pid, *_ in processes()}, "it cleans up")

    outage.begin("rabbit")
    soon(lambda: not image.passes("readiness"), "it is not ready without a broker")
    assert image.passes("liveness")
    end_container(agent)
