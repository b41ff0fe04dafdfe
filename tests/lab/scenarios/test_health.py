"""`health` tells a ready agent from one that is only alive."""

from lab import soon


def test_health_tells_ready_from_alive(agent, outage):
    soon(lambda: agent.ask("health").returncode == 0, "ready")
    outage.begin("rabbit")
    soon(lambda: agent.ask("health").returncode != 0, "not ready without a broker")
    assert agent.ask("health", "--liveness").returncode == 0
    outage.end()
    soon(lambda: agent.ask("health").returncode == 0, "ready again", extra=45)
    agent.stop()
    assert agent.ask("health", "--liveness").returncode != 0
