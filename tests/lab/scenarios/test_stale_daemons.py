"""An update of the daemon's files shows in `status`, and `restart-daemons` brings it to the running daemons."""

import shutil

import pytest

from lab import LAB, Tunnel, blocked, established, soon

pytestmark = pytest.mark.driver("vici", "starter")

PLUGINS = "/usr/lib/ipsec/plugins"


@pytest.mark.takes(25)
def test_restarts_go_one_at_a_time_and_stop_at_a_router_that_is_not_back(binary, reconfigure, agent, new_tenant):
    plugins, wrapper = LAB / "updated-plugins", LAB / "with-own-plugins"
    shutil.copytree(PLUGINS, plugins, dirs_exist_ok=True)
    wrapper.write_text(f'mount --make-private /; mount --bind {plugins} {PLUGINS}; exec "$@"')
    reconfigure(command=f"unshare --mount --propagation unchanged sh -e {wrapper} {binary}")
    tenants = sorted((new_tenant(), new_tenant()), key=lambda tenant: tenant.router.id)
    first, second = (established(Tunnel(tenant)) for tenant in tenants)

    def stale():
        return [agent.daemon(tenant).get("stale") for tenant in tenants]

    assert stale() == [False, False]
    # A package manager renames the new file over the old.
    shutil.copy(plugins / "libstrongswan-nonce.so", plugins / "new")
    (plugins / "new").rename(plugins / "libstrongswan-nonce.so")
    soon(lambda: stale() == [True, True], "both daemons are stale")
    assert f"{PLUGINS}/libstrongswan-nonce.so has been replaced" in agent.ask("status").stdout

    with blocked(f"ip saddr {first.address}"):
        done = agent.ask("restart-daemons", "--stale", "--timeout", "4")
        assert done.returncode == 1 and f"stopped at router {tenants[0].router.id}, with 1 more" in done.stderr
        soon(lambda: stale() == [False, True], "the second router is left alone")

    done = agent.ask("restart-daemons", "--stale")
    assert done.returncode == 0 and f"[1/1] Router {tenants[1].router.id}" in done.stdout, done.stderr
    assert stale() == [False, False]
    for tunnel in (first, second):
        established(tunnel, extra=15)
    assert "no router" in agent.ask("restart-daemons", "nonsense").stderr

    # A connection's name beats the start of a router's id.
    name = tenants[0].router.id[:6]
    second.edit(name=name)
    soon(lambda: agent.shown(second)["name"] == name, "the agent has the name")
    assert f"[1/1] Router {tenants[1].router.id}" in agent.ask("restart-daemons", name).stdout
