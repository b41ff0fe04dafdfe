"""Fixtures of the scenarios, and their sharing between labs."""

import collections
import os
import shutil
import signal
from datetime import datetime
from pathlib import Path

import jinja2
import pytest

from lab import LAB, LEGACY, Agent, L3Agent, L3Tenant, Outage, Site, Tenant, Tunnel, behind_nat, established, soon
from lab.hosts import IN_ROOT
from lab.legacy import hide_the_sites_hosts, wait_for_agents
from lab.replacement import Tunnels
from lab.versions import versions

STOCK_TEMPLATES = Path(jinja2.__file__).parents[1] / "neutron_vpnaas/services/vpn/device_drivers/template/strongswan"
TEMPLATE_OPTIONS = {
    "ipsec_config_template": "ipsec.conf.template",
    "ipsec_secret_template": "ipsec.secret.template",
    "strongswan_config_template": "strongswan.conf.template",
}


# The guest has one chassis, and the servers run outside it.
NOT_IN_GUEST = {"outage": "it stops servers", "other": "it needs two chassis"}


def pytest_addoption(parser):
    parser.addoption("--rounds", type=int, default=2, help="how often each replacement of a daemon is repeated")


def pytest_report_header():
    return "versions: " + ", ".join(f"{name} {version}" for name, version in versions().items())


def why_not_in_guest(item):
    if marker := item.get_closest_marker("not_in_guest"):
        return marker.args[0]
    return next((reason for fixture, reason in NOT_IN_GUEST.items() if fixture in item.fixturenames), None)


def expected_seconds(item):
    marker = item.get_closest_marker("takes")
    return marker.args[0] if marker else 0


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    other_profile = [item for item in items if item.get_closest_marker("ovn" if LEGACY else "legacy")]
    config.hook.pytest_deselected(items=other_profile)
    items[:] = [item for item in items if item not in other_profile]
    if "GUEST" in os.environ:
        for item in items:
            if reason := why_not_in_guest(item):
                item.add_marker(pytest.mark.skip(reason=f"not in the guest: {reason}"))
    # Labs that share the scenarios finish together if the short ones come last.
    if "LAB_CLAIMS" in os.environ:
        items.sort(key=expected_seconds, reverse=True)


def pytest_runtestloop(session):
    """Runs only the scenarios that this lab is the first to claim."""
    claims = os.environ.get("LAB_CLAIMS")
    if not claims or session.testsfailed or session.config.option.collectonly:
        return None

    def claimed():
        for number, item in enumerate(session.items):
            try:
                Path(claims, str(number)).mkdir()
            except FileExistsError:
                continue
            yield item

    mine = claimed()
    item = next(mine, None)
    while item:
        following = next(mine, None)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        item = following
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and hasattr(item, "agent_log"):
        report.sections.append(("the agent's log", "\n".join(item.agent_log().splitlines()[-40:])))
    return report


def pytest_runtest_logreport(report):
    """A suite can take half an hour, so each failure is written down at once."""
    if report.failed:
        with (LAB / "log" / "failures.log").open("a") as log:
            print(f"== {report.nodeid}\n{report.longreprtext}\n", file=log)


@pytest.fixture(scope="session")
def _site():
    if LEGACY:
        hide_the_sites_hosts()
    site = Site().start()
    yield site
    site.stop(signal.SIGKILL)


@pytest.fixture
def site(_site):
    yield _site
    if _site.process.poll() is not None:
        _site.start()
    for name in list(_site.connections):
        _site.forget(name)


@pytest.fixture
def driver(request):
    """Gives $DRIVER, unless the scenario's `driver` marker leaves it out: then the first that the marker names.

    A scenario that must run once for each of several drivers has "driver" as a parameter, which replaces this.
    """
    marker = request.node.get_closest_marker("driver")
    if marker and os.environ["DRIVER"] not in marker.args:
        return marker.args[0]
    return os.environ["DRIVER"]


def copy_of_agent(name):
    copy = LAB / name
    copy.unlink(missing_ok=True)
    return str(shutil.copy(Agent().command, copy))


@pytest.fixture(scope="session")
def _agent():
    if LEGACY:
        wait_for_agents()
    agent = Agent()
    if root := os.environ.get("SUITE") or (os.environ.get("DEBIAN13") and "debian13"):
        agent.command = f"{IN_ROOT} {root} {copy_of_agent(f'agent-for-{root}')}"
    yield agent
    agent.wipe()


@pytest.fixture
def agent(_agent, driver, request):
    request.node.agent_log = _agent.follow_log()
    _agent.use_driver(driver)
    if not _agent.running():
        _agent.start()
    yield _agent.wait_alive()
    assert not _agent.process or _agent.running(), f"the agent ended by itself: {_agent.process.returncode}"


@pytest.fixture
def binary():
    """A copy that any user can reach."""
    return copy_of_agent("neutron-ovn-vpn-agent")


@pytest.fixture
def reconfigure(agent):
    """Restarts the agent with more configuration, or with another command, for one test."""
    usual = agent.command

    def restart(config="", command=usual):
        agent.stop()
        agent.config, agent.command = config, command
        agent.start().wait_alive()

    yield restart
    agent.wipe()
    agent.config, agent.command = "", usual


@pytest.fixture
def outage(agent):
    outage = Outage()
    yield outage
    outage.end()
    if agent.running() and agent.command != agent.PYTHON:
        # A call that the outage swallowed would hold up the next scenario until it timed out.
        agent.stop()
        agent.start().wait_ready(extra=90)


@pytest.fixture(scope="session")
def _idle_tenants():
    return collections.defaultdict(list)


@pytest.fixture
def new_tenant(agent, site, driver, request, _idle_tenants):
    """Gives tenants on gw1 with no connection. One costs Neutron seconds of CPU, so they are used again."""
    is_for_libreswan = request.node.get_closest_marker("driver") is not None
    if driver == "libreswan" and not is_for_libreswan and (LAB / "userspace-esp").exists():
        pytest.skip("Libreswan carries traffic only where the kernel has ESP: set KERNEL=1")
    taken = []

    def take(*cidrs, dual_stack=False):
        kind = (cidrs or ("10.1.0.0/24",), dual_stack)
        tenant = _idle_tenants[kind].pop() if _idle_tenants[kind] else (L3Tenant if LEGACY else Tenant)(site, *kind)
        taken.append((kind, tenant))
        tenant.settle_on(agent)
        tenant.renew()
        return tenant

    yield take
    if site.process.poll() is not None:
        site.start()
    for _, tenant in taken:
        tenant.disconnect()
    if not agent.running():
        agent.wipe()
    # After a lost cast, the agent takes a while to believe that it has no router.
    soon(lambda: not {tenant.namespace for _, tenant in taken} & agent.namespaces(), "clean-up", extra=60)
    for kind, tenant in taken:
        _idle_tenants[kind].append(tenant)


@pytest.fixture
def tenant(new_tenant):
    return new_tenant()


@pytest.fixture
def vm(tenant):
    return tenant.add_vm()


@pytest.fixture
def tunnel(tenant, vm):
    """A connection that is up and carries the VM's traffic."""
    return established(Tunnel(tenant), vm)


@pytest.fixture
def tunnels(agent, tenant, vm):
    with behind_nat() as private_address:
        yield Tunnels(agent, tenant, vm, private_address)


@pytest.fixture
def rounds(request):
    return range(request.config.getoption("rounds"))


def further_agent(host, agent, driver):
    other = Agent(host, agent.command, agent.config).use_driver(driver).start().wait_alive().wait_ready()

    def has_asked_twice():
        status = other.status()
        first, last = map(datetime.fromisoformat, (status["links"]["neutron"]["since"], status["last_sync"]))
        return (last - first).total_seconds() > 0.5 or status["routers"] or LEGACY

    # It checks its first empty answer, and a fetch in the middle of a move would take the router without its ports.
    soon(has_asked_twice, f"{host} has settled")
    yield other
    other.wipe()


@pytest.fixture
def other(agent, driver):
    """An agent on the second chassis."""
    yield from further_agent("gw2", agent, driver)


@pytest.fixture
def third(agent, driver):
    yield from further_agent("gw3", agent, driver)


@pytest.fixture
def templates():
    """Copies of the Python agent's, as an operator starts from, and the options that select them."""
    folder = shutil.copytree(STOCK_TEMPLATES, LAB / "templates", dirs_exist_ok=True)
    return "[strongswan]\n" + "".join(f"{option} = {folder / name}\n" for option, name in TEMPLATE_OPTIONS.items())


@pytest.fixture
def l3_tenant(agent, site):
    """Gives tenants of their own, with these fields for the router. An HA router is on both chassis."""
    made = []

    def make(*cidrs, **router):
        made.append(tenant := L3Tenant(site, cidrs or ("10.1.0.0/24",), **router))
        if router.get("ha"):
            for host in ("gw1", "gw2"):
                tenant.prepare(host)
            tenant.primary()
        else:
            tenant.settle_on(agent)
        return tenant

    yield make
    for tenant in made:
        tenant.dismantle()


@pytest.fixture
def l3_agent():
    """gw1's L3 agent, which is as usual again afterwards."""
    l3_agent = L3Agent()
    yield l3_agent
    if not l3_agent.is_as_usual:
        l3_agent.restart()
