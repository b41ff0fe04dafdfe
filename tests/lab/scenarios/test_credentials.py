"""Moving routers through a real Keystone, whose tokens last ten seconds."""

import json

import pytest

from lab import LAB, Tunnel, established, keystone, lossless, soon, throughout
from lab.failures import EVERYTHING, await_bfd, cut, is_on
from lab.keystone import CA_FILE, PASSWORD, login, section

pytestmark = [pytest.mark.failover, pytest.mark.driver("vici"), pytest.mark.usefixtures("_keystone")]


@pytest.fixture(scope="module")
def _keystone():
    with keystone.running():
        yield


def credentials(user="mover", **changes):
    return section("neutron", **{"auth_type": "password", "cafile": CA_FILE, **login(user), **changes})


def test_the_commands_take_credentials_from_each_usual_place(reconfigure, agent, other, tunnel, tenant):
    keystone.introduce([agent, other])

    def move(host, *words, **variables):
        done = agent.ask("move", tenant.router.id, "--to", host, *words, **variables)
        assert done.returncode == 0 and is_on(tenant, host), done.stdout + done.stderr

    refused = agent.ask("rebalance")
    assert refused.returncode == 1 and "no credentials" in refused.stderr
    move("gw2", OS_CACERT=CA_FILE, **{f"OS_{name.upper()}": value for name, value in login("admin").items()})

    auth = {"auth_url": keystone.URL, **keystone.application_credential("mover")}
    cloud = {"auth_type": "v3applicationcredential", "auth": auth, "cacert": str(CA_FILE), "region_name": "lab"}
    (LAB / "clouds.yaml").write_text(json.dumps({"clouds": {"lab": cloud}}))
    move("gw1", "--os-cloud", "lab", OS_CLIENT_CONFIG_FILE=LAB / "clouds.yaml")

    reconfigure(credentials())
    assert agent.wait_ready().ask("check-config").returncode == 0
    move("gw2")
    established(tunnel)


def test_wrong_credentials_are_named_and_cost_no_tunnel(reconfigure, agent, tunnel, vm):
    cases = [
        (credentials(password="hunter2-wrong"), "refuses the credentials"),
        (credentials("tenant"), "they need the admin role"),
        (credentials(cafile=""), "invalid peer certificate"),
        (credentials(region_name="elsewhere"), "no network endpoint"),
        (credentials(auth_url=keystone.URL.replace("5000", "5001")), "cannot reach Keystone"),
        (credentials(project_name=""), "project_name is missing"),
        ("", "automatic_failover needs credentials"),
    ]
    with lossless(tunnel, vm):
        for config, cause in cases:
            log = agent.follow_log()
            reconfigure(f"{config}[vpnagent]\nautomatic_failover = true\n")
            soon(lambda: cause in log(), f"the agent says: {cause}")  # noqa: B023
            checked = agent.wait_ready().ask("check-config")
            assert checked.returncode == 1 and cause in checked.stderr, checked.stderr
            assert "hunter2" not in log() + checked.stdout + checked.stderr


def test_a_failover_works_after_the_first_token_has_expired(reconfigure, agent, tenant, request):
    log = agent.follow_log()
    reconfigure(f"{credentials()}[vpnagent]\nautomatic_failover = true\n")
    other = request.getfixturevalue("other")
    tunnel, vm = established(Tunnel(tenant)), tenant.add_vm(host="gw3")
    keystone.introduce([agent, other])
    await_bfd("gw1", "gw2")
    throughout(lambda: is_on(tenant, "gw1"), keystone.TOKEN_SECONDS + 2, "the tokens expire")
    with cut("gw1", *EVERYTHING):
        soon(lambda: is_on(tenant, "gw2") and tunnel.carries(vm, host="gw3"), "gw2 takes over", extra=15)
    soon(lambda: not agent.namespaces(), "gw1 lets go", extra=75)
    assert PASSWORD not in log() + other.log.read_text()
