"""An upgrade from each release costs no packet and loses nothing. `make test-release` builds the releases."""

import json
import os
import re
from pathlib import Path

import pytest

from lab import Tunnel, established, lossless, sh, soon, spis, throughout

pytestmark = pytest.mark.release

SOURCE = Path(__file__).parents[3]
RELEASES = (SOURCE / "tests/release/commits").read_text().split()
# Libreswan needs the guest's kernel, and the others are quicker without it.
DRIVERS = ["libreswan"] if "GUEST" in os.environ else ["vici", "starter"]
OPTIONS = "[vpnagent]\nrestore_from_disk = true\nmetrics_listen = 127.0.0.1:9797\n"
# Nothing listens on this port of the chassis.
WITHOUT_NEUTRON = "[DEFAULT]\ntransport_url = rabbit://127.0.0.1:5672/\n"


@pytest.fixture
def start_release(commit, driver, templates, reconfigure, agent):
    """Gives a function that starts the release. Both agents get options that the first release knew."""
    binary = SOURCE / "target/released" / commit / "bin/neutron-ovn-vpn-agent"
    assert binary.exists(), f"run `make test-release`, or `tests/release/build {commit}` first"
    usual = agent.main_file.read_text()

    def start():
        agent.wipe()
        agent.main_file.write_text(re.sub(r"(?m)^driver = .*\n", "", usual))
        reconfigure(OPTIONS + (templates if driver == "starter" else ""), str(binary))

    yield start
    agent.main_file.write_text(usual)


def fields(value, changing=(), path=""):
    """Flattens JSON to a value for each path. A field named in `changing` gives only its type."""
    if isinstance(value, list) and value:
        value = dict(enumerate(value))
    if not (isinstance(value, dict) and value):
        return {path: type(value) if path.rpartition("/")[2] in changing else value}
    return {key: leaf for name, each in value.items() for key, leaf in fields(each, changing, f"{path}/{name}").items()}


def restore_files(agent):
    return {path: path.read_bytes() for path in (agent.state / "ipsec/restore").glob("*.json")}


def scrape(agent):
    return sh(agent.host, "curl -sf --noproxy '*' http://127.0.0.1:9797/metrics").stdout


def metric_names(agent):
    """Gives each metric's type, and the labels of its series."""
    text = scrape(agent)
    types = {f"{name}/type": kind for name, kind in re.findall(r"(?m)^# TYPE (\w+) (\w+)", text)}
    series = re.findall(r"(?m)^(\w+)(?:\{(.*)\})? ", text)
    return types | {f"{name}/labels": sorted(re.findall(r'(\w+)="', labels)) for name, labels in series}


def public_outputs(agent):
    """Gives all that an operator's tools can read, by path."""
    return fields(
        {
            "status": agent.status(),
            "check-config": json.loads(agent.ask("check-config", "--json").stdout),
            "metrics": metric_names(agent),
            "restore": {path.name: json.loads(content) for path, content in restore_files(agent).items()},
        },
        changing={"since", "last_sync", "heartbeat_lag", "bytes_in", "bytes_out", "confirmed"},
    ) | {"/status/version": type(agent.status()["version"])}


def site_sas(tunnel):
    return {(child["ike"]["initiator-spi"], child["spi-in"], child["spi-out"]) for child in tunnel.children()}


def wait_until_settled(agent, sa_counts, failing):
    agent.wait_ready()
    for tunnel, count in sa_counts.items():
        soon(lambda: (agent.shown(tunnel).get("tunnel") or {}).get("sa_count") == count, "it has all of its SAs")
    soon(lambda: agent.reason(failing) == "disabled", "the disabled connection is shown")
    soon(lambda: 'kind="full"' in scrape(agent), "a full pass has ended")


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("commit", RELEASES)
def test_an_upgrade_keeps_everything(driver, start_release, reconfigure, agent, tenant, vm):
    start_release()
    ikev2 = established(Tunnel(tenant), vm)
    ikev1 = established(Tunnel(tenant, ike={"ike_version": "v1"}, remotes=2), vm)
    disabled = Tunnel(tenant, admin_state_up=False)
    # The Python agent's template has one conn for all subnets, of which IKEv1 negotiates only the first pair.
    lacks_pair = driver == "starter"
    sa_counts = {ikev2: 1, ikev1: 1 if lacks_pair else 2}
    wait_until_settled(agent, sa_counts, disabled)
    soon(lambda: disabled.connection.id.encode() in b"".join(restore_files(agent).values()), "the router is saved")

    def running():
        return agent.daemon_pids(), site_sas(ikev2), site_sas(ikev1)

    before, shown, saved = running(), public_outputs(agent), restore_files(agent)
    programs = {Path(f"/proc/{pid}/comm").read_text().strip() for pid in agent.daemon_pids()}
    assert programs == {"vici": {"charon"}, "starter": {"starter", "charon"}, "libreswan": {"pluto"}}[driver]

    with lossless(ikev2, vm):
        with lossless(ikev1, vm):
            reconfigure(agent.config)
            wait_until_settled(agent, sa_counts, disabled)
            throughout(lambda: running() == before, 3, "the daemons and the SAs stay")
            now = public_outputs(agent)
            if lacks_pair:
                # 0.1.0 did not name that pair.
                assert agent.shown(ikev1)["tunnel"]["missing_pairs"] == [["10.1.0.0/24", ikev1.remote_cidrs[1]]]
                shown = {path: value for path, value in shown.items() if "/missing_pairs" not in path}
            assert {path: now.get(path, "is missing") for path in shown} == shown

        old_key, old_spis = ikev1.site_psk, spis(ikev1)
        ikev1.configure_site(psk="the new key")
        ikev1.edit(psk="the new key")
        soon(lambda: not spis(ikev1) & old_spis and ikev1.carries(vm), "the new key is in use")
    assert running()[:2] == before[:2]

    # Only the release's own files have the old key.
    agent.power_cycle()
    for path, content in saved.items():
        path.write_bytes(content)
    ikev1.configure_site(psk=old_key)
    old_spis = spis(ikev2) | spis(ikev1)
    agent.config += WITHOUT_NEUTRON
    try:
        agent.start()
        for tunnel in (ikev2, ikev1):
            soon(lambda: spis(tunnel) - old_spis and tunnel.carries(vm), "a restored tunnel carries traffic")
        assert agent.status()["last_sync"] is None
    finally:
        agent.stop()
