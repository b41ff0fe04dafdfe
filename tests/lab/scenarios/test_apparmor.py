"""strongSwan works under Debian's own AppArmor profiles, unchanged and enforced."""

import re
from pathlib import Path

import pytest

from lab import TOOLS, Tunnel, established, lossless, sh, soon

pytestmark = [pytest.mark.versions, pytest.mark.kernel]

UNPACKED = TOOLS / "apparmor"
PROFILES = "/etc/apparmor.d/usr.lib.ipsec.charon /etc/apparmor.d/usr.lib.ipsec.stroke"


@pytest.fixture
def denials(agent, site):
    """Enforces the profiles on what starts from now on, and gives a function that lists what they have refused."""
    parser = f"{UNPACKED}/sbin/apparmor_parser --skip-cache --Include {UNPACKED}/etc/apparmor.d"
    mount = "mountpoint -q /sys/kernel/security || mount -t securityfs security /sys/kernel/security"
    agent.wipe()
    sh("gw1", f"{mount}; sysctl kernel.printk_ratelimit=0; {parser} --add {PROFILES}; dmesg --clear")
    yield lambda: re.findall(r'apparmor="DENIED".*', sh("gw1", "dmesg").stdout)
    agent.wipe()
    sh("gw1", f"{parser} --remove {PROFILES}")


@pytest.mark.parametrize("sandbox", [True, False])
@pytest.mark.parametrize("driver", ["vici", "starter"])
def test_nothing_is_refused(driver, sandbox, denials, reconfigure, agent, tenant, vm):
    reconfigure(f"[vpnagent]\nsandbox = {sandbox}\n[strongswan]\ndefault_config_area = /etc/strongswan.d")
    tunnel = established(Tunnel(tenant), vm)
    labels = [Path(f"/proc/{pid}/attr/current").read_text() for pid in agent.daemon_pids()]
    assert "/usr/lib/ipsec/charon (enforce)\n" in labels
    with lossless(tunnel, vm):
        second = Tunnel(tenant, site_psk="another key")
        soon(lambda: agent.reason(second) == "authentication-failed", "the daemon's log is read")
    assert "AppArmor" in agent.ask("check-config", "--host").stdout
    assert denials() == []
