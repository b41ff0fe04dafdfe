"""strongSwan through ipsec.conf: operators' own templates, and a charon without VICI."""

import shutil
import signal
from pathlib import Path

import pytest

from lab import (
    LAB,
    Tunnel,
    blocked,
    established,
    kill,
    lossless,
    soon,
    spis,
)
from lab.agent import UID, unprivileged


@pytest.fixture
def without_vici(binary, reconfigure, agent):
    """Hides the plugin from an agent that is not root and from its daemons, as in Kolla's image."""
    plugins, wrapper = LAB / "plugins", LAB / "without-vici"
    shutil.copytree("/usr/lib/ipsec/plugins", plugins, ignore=shutil.ignore_patterns("*vici*"), dirs_exist_ok=True)
    wrapper.write_text(f'mount --make-private /; mount --bind {plugins} /usr/lib/ipsec/plugins; exec "$@"')
    agent.wipe()
    reconfigure(command=f"unshare --mount --propagation unchanged sh -e {wrapper} {unprivileged(binary)}")


@pytest.mark.driver("auto")
def test_an_operators_template_is_used_and_a_broken_one_harms_nothing(templates, reconfigure, agent, tenant, vm):
    """With `driver = auto`, the template alone selects the starter."""
    template = LAB / "templates/ipsec.conf.template"
    good = template.read_text().replace("    type=", "    # {{ipsec_site_connection.description}}\n    type=")
    template.write_text(good)
    reconfigure(templates)
    first = established(Tunnel(tenant, description="ours\n\tleftupdown=id"), vm)
    assert "# ours__leftupdown_id\n" in (agent.state / "ipsec" / tenant.router.id / "etc/ipsec.conf").read_text()

    with lossless(first, vm):
        template.write_text(good + "{% if %}")
        second = Tunnel(tenant)
        soon(lambda: f"{template}:" in (agent.shown(second).get("detail") or ""), "the fault is named")
        template.write_text(good.replace("auto=route", "auto=perhaps"))
        first.notify()
        soon(lambda: "perhaps" in agent.shown(second)["detail"], "what the starter cannot read is named")
        assert agent.shown(first)["status"] == "ACTIVE"

        template.write_text(good)
        first.notify()
        established(second, vm)
        template.unlink()
        second.edit(admin_state_up=False)
        soon(lambda: not second.children(), "a connection can be disabled without a template")


@pytest.mark.driver("starter")
def test_templates_work_without_root(templates, binary, reconfigure, agent, tenant, vm):
    agent.wipe()
    reconfigure(templates, unprivileged(binary))
    tunnel = established(Tunnel(tenant), vm)
    daemons = agent.daemon_pids(tenant.namespace)
    assert len(daemons) == 2
    for pid in daemons:
        status = Path(f"/proc/{pid}/status").read_text()
        assert f"Uid:\t{UID}\t{UID}\t{UID}" in status
        # At most CAP_NET_BIND_SERVICE, CAP_NET_ADMIN and CAP_NET_RAW.
        assert int(status.split("CapPrm:")[1].split()[0], 16) & ~0x3400 == 0
    with lossless(tunnel, vm):
        agent.stop()
        agent.start().wait_ready()
        established(Tunnel(tenant), vm)
    assert agent.daemon_pids(tenant.namespace) == daemons


@pytest.mark.slow
@pytest.mark.driver("auto")
@pytest.mark.takes(120)
def test_a_charon_without_vici_takes_changes_and_recovers(without_vici, agent, tenant, vm):
    first = established(Tunnel(tenant, ike={"ike_version": "v1"}, remotes=2), vm)
    soon(lambda: first.carries(vm, remote=1), "IKEv1 carries each pair")
    assert agent.shown(first)["tunnel"]["follows_policy"]
    before = spis(first)
    with lossless(first, vm):
        second = Tunnel(tenant, site_id="R&D #1", dpd={"action": "hold", "interval": 2, "timeout": 6})
        second.store_unchecked(peer_id="R&D #1")
        established(second, vm)
        second.edit(psk="the new key")
        soon(lambda: agent.reason(second) == "authentication-failed", "the new key is tried")
        assert "AUTHENTICATION_FAILED" in agent.ask("logs", second.connection.id).stdout
        second.configure_site(psk="the new key")
        established(second, vm)
        agent.stop()
        agent.start().wait_ready()
        soon(lambda: (agent.shown(first).get("tunnel") or {}).get("bytes_in"), "the new agent sees the traffic")
    assert spis(first) == before

    first.delete(site_too=False)
    soon(lambda: not first.children(), "a deleted connection loses its SAs")
    for how, extra in ((signal.SIGKILL, 0), (signal.SIGSTOP, 65)):
        before = spis(second)
        kill(agent.daemon_pids(tenant.namespace), how)
        soon(lambda old=before: spis(second) - old and second.carries(vm), "the daemon is replaced", extra)
    with blocked(f"ip daddr {second.peer_address}"):
        soon(lambda: agent.reason(second) == "dead-peer", "a silent peer is found dead")
