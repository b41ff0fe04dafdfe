"""A cluster of three brokers with quorum queues loses each node in turn."""

import pytest

from lab import Tunnel, established, lossless, service, soon

pytestmark = pytest.mark.brokers


@pytest.mark.parametrize("node", ["rabbit", "rabbit2", "rabbit3"])
def test_edits_and_reports_pass_without_a_node(node, agent, tunnel, tenant, vm):
    with lossless(tunnel, vm):
        service("stop", node)
        try:
            second = established(Tunnel(tenant), vm, extra=120)
            second.edit(admin_state_up=False)
            soon(lambda: not second.children() and second.status() == "DOWN", "an edit is applied and reported")
        finally:
            service("start", node)
