"""The binaries of `packaging/build-static` need no glibc, and carry traffic on both processors."""

import os
import shutil
import signal
import subprocess

import pytest

from lab import LAB, Agent, Tenant, Tunnel, established, sh, soon, until
from lab.hosts import CLOUD, IN_ROOT, follow
from lab.shipping import BUILT, NAME, output

pytestmark = pytest.mark.shipping


def static(machine):
    return BUILT / "static" / machine / NAME


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_it_needs_no_library(machine):
    headers = output(f"readelf --program-headers --dynamic {static(machine)}")
    assert "LOAD" in headers and "INTERP" not in headers and "NEEDED" not in headers


def test_it_carries_traffic_where_glibc_is_too_old_for_the_usual_build(reconfigure, agent, tenant, vm):
    agent.wipe()
    binary = shutil.copy(static("x86_64"), LAB / "static-agent")
    reconfigure(command=f"{IN_ROOT} debian11 {binary}")
    tunnel = established(Tunnel(tenant), vm)
    soon(lambda: agent.daemon(tenant).get("version") == "5.9.1", "Debian 11's charon runs")
    assert agent.shown(tunnel)["status"] == "ACTIVE"


@pytest.fixture
def arm_chassis():
    path = LAB / "log" / "gw3-agent.log"
    log, chassis = follow(path), Agent("gw3")
    with path.open("a") as file:
        command = [CLOUD.with_name("arm-chassis"), static("aarch64")]
        guest = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True)
    try:
        until(lambda: "running on aarch64" in log() or guest.poll() is not None, 600, "the guest boots", pause=1)
        assert guest.poll() is None, log()
        yield chassis.wait_alive()
    finally:
        os.killpg(guest.pid, signal.SIGKILL)
        guest.wait()
        sh("control", "ovn-sbctl --if-exists chassis-del gw3")


def test_an_aarch64_chassis_carries_traffic(arm_chassis, site):
    tenant = Tenant(site)
    tenant.settle_on(arm_chassis)
    established(Tunnel(tenant), tenant.add_vm(), extra=180)
    assert tenant.hosting_agent()["host"] == "gw3"
    tenant.delete()
