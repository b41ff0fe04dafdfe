"""The container images, which `tests/packaging/build` makes, as OpenStack-Helm runs them."""

import os
import shlex
import shutil
import signal
import subprocess
import time

import pytest
import yaml

from lab import PATIENCE, Pinger, Tunnel, enter, established, kill, processes, soon, spis
from lab.containers import Image, end_container
from lab.shipping import BUILT, ENTER, NAME, ROOT, SOURCE, children, inside, output, user_of, writable_copy

# What is shipped pins no driver.
pytestmark = pytest.mark.driver("auto")
VALUES = yaml.safe_load((SOURCE / "etc" / "helm" / "values.yaml").read_text())


def passes(image, probe):
    words = VALUES["pod"]["probes"]["ovn_vpn_agent"]["ovn_vpn_agent"][probe]["params"]["exec"]["command"]
    return image.run(words).returncode == 0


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
        if "GUEST" in os.environ:
            # The guest's view of this machine's files leaves out their capabilities.
            program, capabilities = (BUILT / "strongswan" / "capabilities").read_text().split()
            output(f"setcap {capabilities} {ROOT}/{program}")
        yield Image("strongswan")


@pytest.mark.shipping
def test_traffic_returns_when_the_container_is_replaced(reconfigure, image, agent, tenant, vm, outage):
    assert not passes(image, "liveness")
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
    assert passes(image, "readiness") and passes(image, "liveness")
    assert agent.daemon(tenant)["missing_walls"] == ["cgroup"]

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
    soon(lambda: not passes(image, "readiness"), "it is not ready without a broker")
    assert passes(image, "liveness")
    end_container(agent)


@pytest.fixture
def holder(image):
    """The container that the Helm values keep beside the agent's."""
    (daemon_set,) = VALUES["extraObjects"]
    (container,) = daemon_set["spec"]["template"]["spec"]["containers"]
    with subprocess.Popen([*enter("gw1"), *shlex.split(image.command(container["command"]))]) as process:
        yield process
        kill(children(process), signal.SIGTERM)
        assert process.wait(PATIENCE) == 0


@pytest.fixture
def contained(reconfigure, image):
    reconfigure(command=image.command(image.config["Cmd"]))


@pytest.mark.shipping
def test_under_a_real_kernel_a_replaced_container_costs_no_packet(contained, holder, tunnels, rounds):
    def end_with_daemons(agent):
        end_container(agent)
        assert not agent.daemon_pids()

    soon(lambda: children(holder), "the holder has started")
    tunnels.outlive_container(end_with_daemons, children(holder)[0], rounds)
