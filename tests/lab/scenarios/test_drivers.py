"""`[vpnagent] driver` decides which daemon runs."""

import pytest

from lab import Tunnel, processes, soon

DAEMONS = {"auto": ["charon"], "vici": ["charon"], "starter": ["charon", "starter"], "libreswan": ["pluto"]}


@pytest.mark.driver(*DAEMONS)
@pytest.mark.parametrize("driver", DAEMONS)
def test_each_driver_negotiates_with_its_own_daemon(driver, agent, tenant):
    tunnel = Tunnel(tenant, site_psk="another key")
    soon(lambda: agent.reason(tunnel) == "authentication-failed", "the daemon negotiates")
    pids = agent.daemon_pids(tenant.namespace)
    assert sorted(name for pid, _, name, _ in processes() if pid in pids) == DAEMONS[driver]
