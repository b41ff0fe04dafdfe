"""The agent shares RabbitMQ with a server that is set up as each deployment tool does it."""

import shutil

import pytest

from lab import LAB, established, sh, soon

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
@pytest.mark.takes(90)
def test_a_deployments_queues(layout, tunnel, agent, vm):
    """LP 1953351 and 2131652 (oslo.messaging 1fd46164, 8961eedc): an exchange of other durability stopped the service,
    and the fix hid other errors.
    """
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
