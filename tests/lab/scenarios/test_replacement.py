"""The kernel's SAs carry on while a daemon, or the agent's whole container, is replaced. `--rounds` repeats each."""

import shlex
import shutil
import signal
import subprocess

import pytest

from lab import LAB, PATIENCE, Pinger, Tunnel, enter, established, kill, lossless, sh, soon, throughout, withheld
from lab.agent import IN_DEBIAN13
from lab.hosts import follow
from lab.replacement import answering, kernel_spis

pytestmark = pytest.mark.kernel
each_driver = pytest.mark.parametrize("driver", ["vici", "starter", "libreswan"])


@pytest.fixture
def holder(agent):
    """Stands for the longer-lived container of the Helm values."""
    with subprocess.Popen([*enter(agent.host), *shlex.split(agent.command), "hold-nat-ports"]) as process:
        yield process
        process.terminate()
        assert process.wait(PATIENCE) == 0


def end_processes(agent):
    agent.stop()
    kill(agent.daemon_pids())


@each_driver
def test_a_killed_daemon_costs_no_packet(driver, agent, tenant, tunnels, rounds):
    log = agent.follow_log()
    with tunnels.lossless():
        for _ in rounds:
            with tunnels.replacement():
                kill([agent.daemon(tenant)["pid"]])
    assert "connection is DOWN" not in log()


@each_driver
def test_a_replaced_container_costs_no_packet(driver, holder, tunnels, rounds):
    tunnels.outlive_container(end_processes, holder.pid, rounds)


@each_driver
def test_a_retry_leaves_the_inherited_sa_with_an_ikev1_peer(driver, agent, tenant, vm):
    """The site moves that SA to the next IKE SA, and would delete it with that."""
    tunnel = established(Tunnel(tenant, ike={"ike_version": "v1"}), vm)
    old = kernel_spis(tenant)
    child = tunnel.far_end["children"][tunnel.name]
    tunnel.far_end["children"][tunnel.name] = child | {"esp_proposals": ["camellia256-sha512"]}
    tunnel.configure_site()
    log = follow(LAB / "log/site.log")
    with lossless(tunnel, vm):
        kill(agent.daemon_pids(tenant.namespace))
        # pluto ignores the refusal, and retransmits for a minute.
        soon(lambda: log().count("no matching proposal found") > 1, "there is a retry", extra=65)
        tunnel.far_end["children"][tunnel.name] = child
        tunnel.configure_site()
        soon(lambda: not kernel_spis(tenant) & old, "the inherited SA goes", extra=65)


@pytest.mark.driver("vici")
def test_packets_that_wait_for_a_new_sa_outlast_a_reload_of_the_firewall(agent, tenant, vm):
    """Two answers to IKE_AUTH are lost, so the site uses the new SA for 3 s before the daemon has it.

    The agent reloads the firewall meanwhile, because something has changed the rule set.
    """
    tunnel = established(Tunnel(tenant), vm)
    old = kernel_spis(tenant)
    queue = f"ip netns exec {tenant.namespace} cat /proc/net/netfilter/nfnetlink_queue"
    ike_auth = "udp dport 500 @th,208,8 35", "udp dport 4500 @th,64,32 0 @th,240,8 35"
    first_answers = [withheld(f"{match} limit rate 1/hour burst 2 packets") for match in ike_auth]
    with lossless(tunnel, vm), first_answers[0], first_answers[1]:
        kill(agent.daemon_pids(tenant.namespace))
        soon(lambda: sh("gw1", queue, check=False).stdout.split()[2:3] not in ([], ["0"]), "a packet waits")
        sh("gw1", f"ip netns exec {tenant.namespace} nft 'add table inet lab; delete table inet lab'")
        agent.process.send_signal(signal.SIGHUP)
        soon(lambda: not kernel_spis(tenant) & old, "the inherited SA goes")


@pytest.mark.driver("vici")
def test_without_a_holder_a_tunnel_through_nat_is_back_before_neutron_answers(reconfigure, agent, tunnels, vm):
    end_processes(agent)
    shutil.rmtree(agent.state)
    assert not tunnels.initiating[-1].carries(vm)
    agent.config = "[DEFAULT]\ntransport_url = rabbit://nobody@127.0.0.1:1/"
    agent.start()
    soon(lambda: tunnels.initiating[-1].carries(vm), "the agent takes ESP out of UDP")
    assert not agent.daemon_pids()
    reconfigure()
    soon(agent.daemon_pids, "a daemon starts once Neutron has answered")


@pytest.mark.driver("vici")
def test_strongswan_is_upgraded_and_downgraded_without_loss(binary, reconfigure, agent, tenant, tunnels, rounds):
    with tunnels.lossless():
        for _ in rounds:
            for command, version in [(f"{IN_DEBIAN13} {binary}", "6."), (binary, "5.9.")]:
                reconfigure(command=command)
                soon(lambda: agent.daemon(tenant).get("stale"), "the adopted daemon is stale")
                with tunnels.replacement():
                    done = agent.ask("restart-daemons", "--stale", "--timeout", str(int(PATIENCE)), tenant.router.id)
                    assert done.returncode == 0, done.stderr
                daemon = agent.daemon(tenant)
                assert daemon["version"].startswith(version) and not daemon["stale"]


@pytest.mark.driver("vici")
def test_a_hung_daemon_and_a_change_of_driver_cost_no_packet(agent, tenant, tunnels):
    with tunnels.lossless():
        with tunnels.replacement():
            kill(agent.daemon_pids(tenant.namespace), signal.SIGSTOP)
        for driver in ("starter", "vici", "libreswan", "vici"):
            with tunnels.replacement():
                agent.stop()
                agent.use_driver(driver, wipe=False).start()


@pytest.mark.driver("vici")
def test_with_the_files_gone_an_edit_still_ends_the_inherited_sa(agent, tenant, vm):
    """Only their peers can negotiate these, so nothing but the kernel's notes can tell that the key is another."""
    kept, rekeyed, moved, disabled, deleted = (answering(tenant, vm) for _ in range(5))
    with lossless(kept, vm):
        end_processes(agent)
        shutil.rmtree(agent.state)
        rekeyed.edit(psk="the new key")
        moved.edit(peer_ep_group_id=Tunnel(tenant, create=False).fields["peer_ep_group_id"])
        disabled.edit(admin_state_up=False)
        deleted.delete(site_too=False)
        assert rekeyed.carries(vm)
        agent.start()
        soon(lambda: len(kernel_spis(tenant)) == 2, "only the unchanged connection's SAs stay")
        soon(lambda: rekeyed.status() == "DOWN", "the edited connection is down")
    assert kept.status() == "ACTIVE" and not rekeyed.carries(vm)


@pytest.mark.driver("vici")
def test_a_response_only_connection_carries_until_its_peer_negotiates_again(agent, tenant, vm):
    tunnel = answering(tenant, vm, dpd={"action": "hold", "interval": 2, "timeout": 20})
    old = kernel_spis(tenant)
    kill(agent.daemon_pids(tenant.namespace))
    soon(lambda: agent.reason(tunnel) == "waiting-for-peer", "a peer that is silent for the DPD timeout is not up", 20)
    with Pinger(tunnel, vm):
        soon(lambda: tunnel.status() == "ACTIVE", "traffic shows that the SA still carries")
    with lossless(tunnel, vm):
        throughout(lambda: agent.shown(tunnel)["inherited"] == "waiting-for-peer", 25, "it stays up with traffic")
        # Another DPD delay keeps the site from using the IKE SA that has lost its other end.
        tunnel.far_end["dpd_delay"] = "600"
        tunnel.configure_site()
        tunnel.initiate_from_site()
        soon(lambda: not kernel_spis(tenant) & old, "the inherited SA goes")
    assert agent.shown(tunnel)["inherited"] is None
