"""`health` tells a ready agent from one that is only alive, and no file makes a live one look dead."""

import contextlib
import os
import signal

import pytest

from lab import LAB, Agent, Tunnel, established, lossless, soon


@pytest.mark.takes(25)
def test_health_tells_ready_from_alive(agent, outage):
    soon(lambda: agent.ask("health").returncode == 0, "ready")
    outage.begin("rabbit")
    soon(lambda: agent.ask("health").returncode != 0, "not ready without a broker")
    assert agent.ask("health", "--liveness").returncode == 0
    outage.end()
    soon(lambda: agent.ask("health").returncode == 0, "ready again", extra=45)
    agent.stop()
    assert agent.ask("health", "--liveness").returncode != 0


def test_a_mistake_in_the_files_does_not_hide_a_running_agent(agent):
    # An agent that has only just been started may not have read its files yet.
    agent.wait_ready()
    extra = LAB / agent.host / "extra.conf"
    extra.write_text("[vpnagent]\nresync_interval = soon\n")
    try:
        assert agent.ask("check-config").returncode == 1
        assert agent.ask("health", "--liveness").returncode == 0
        assert agent.ask("status").returncode == 0
    finally:
        extra.write_text(agent.config)


@contextlib.contextmanager
def stalled(path, agent):
    """Puts a FIFO in place of a file, so that reading it hangs as on a dead network mount.

    Gives a function that tells whether the agent has come to it, and either hangs there or has refused it.
    """
    text, log, writers = path.read_bytes(), agent.follow_log(), []
    path.unlink()
    os.mkfifo(path)

    def is_reached():
        # This succeeds only while there is a reader, who then waits for as long as the writer is silent.
        with contextlib.suppress(OSError):
            writers.append(os.open(path, os.O_WRONLY | os.O_NONBLOCK))
        return bool(writers) or str(path) in log()

    try:
        yield is_reached
    finally:
        is_reached()
        path.unlink()
        path.write_bytes(text)
        for writer in writers[:1]:
            with contextlib.suppress(BrokenPipeError):
                os.write(writer, text)
        for writer in writers:
            os.close(writer)


def assert_responsive(agent, tunnel):
    agent.wait_for_heartbeat()
    # This has only the chassis's usual files, as a probe would.
    probe = Agent()
    assert probe.ask("health", "--liveness").returncode == 0
    assert probe.shown(tunnel)["status"] == "ACTIVE"


@pytest.mark.driver("starter")
@pytest.mark.ovn
def test_a_stalled_template_stops_no_heartbeat_or_probe(templates, reconfigure, agent, tenant, vm):
    reconfigure(templates)
    first = established(Tunnel(tenant), vm)
    with lossless(first, vm):
        with stalled(LAB / "templates/ipsec.conf.template", agent) as is_reached:
            second = Tunnel(tenant)
            soon(is_reached, "the agent comes to the template")
            assert_responsive(agent, first)
        first.notify()
        established(second, vm, extra=30)


@pytest.mark.ovn
def test_a_file_that_stalls_a_reload_stops_no_heartbeat_or_probe(reconfigure, agent, tenant, vm):
    path = LAB / agent.host / "more.conf"
    path.write_text("[DEFAULT]\ndebug = false\n")
    reconfigure(command=f"{agent.command} --config-file {path}")
    tunnel = established(Tunnel(tenant), vm)
    with stalled(path, agent) as is_reached:
        agent.process.send_signal(signal.SIGHUP)
        soon(is_reached, "the agent comes to the file")
        assert_responsive(agent, tunnel)

    log = agent.follow_log()
    path.write_text("[DEFAULT]\ndebug = true\n")
    agent.process.send_signal(signal.SIGHUP)
    soon(lambda: "DEBUG" in log(), "a later reload works")
