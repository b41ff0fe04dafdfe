"""Records what a release stores, for tests/recordings/COMMIT: see the README there.

AGENT=$(tests/release/build COMMIT) tests/lab/with-lab python ../release/record.py FOLDER
"""

import json
import shutil
import signal
import sys
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "lab"))

from lab import Agent, Site, Tenant, Tunnel, established, sh, soon  # noqa: E402

RESTORE = "[vpnagent]\nrestore_from_disk = true\n"
TEMPLATE = TESTS.parent / "etc/templates/strongswan/ipsec.conf.j2"


def connect(tenant):
    """Makes the connections, of which the first three come up with strongSwan."""
    return [
        Tunnel(tenant, name="ikev2", remotes=2, psk="first key"),
        Tunnel(tenant, name="ikev1", remotes=2, psk="second key", ike={"ike_version": "v1"}),
        Tunnel(
            tenant,
            name="named",
            psk="third key ü",
            local_id="cloud.example.org",
            peer_id="site.example.org",
            mtu=1400,
            dpd={"action": "restart", "interval": 10, "timeout": 40},
            esp={"encryption_algorithm": "aes-256-gcm-16"},
            esp_proposal="aes256gcm16-modp2048",
        ),
        Tunnel(tenant, name="responder", psk="fourth key", initiator="response-only"),
        Tunnel(tenant, name="disabled", psk="fifth key", admin_state_up=False),
    ]


def copy(source, folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, folder / name)


def sa_names(agent, tenant):
    """Returns the name of each IKE SA in charon, with the names of its children."""
    with agent.charon(tenant) as charon:
        sas = [pair for entry in charon.list_sas() for pair in entry.items()]
    return {name: sorted(child["name"].decode() for child in sa["child-sas"].values()) for name, sa in sas}


def loaded_names(agent, tenant):
    """Returns the names of charon's connections with those of their children, and the names of its keys."""
    with agent.charon(tenant) as charon:
        connections = {name: sorted(each["children"]) for entry in charon.list_conns() for name, each in entry.items()}
        return {"connections": connections, "keys": sorted(key.decode() for key in charon.get_shared()["keys"])}


def write_json(path, value):
    path.write_text(json.dumps(value, indent=2, sort_keys=True) + "\n")


def record(folder, agent, tenant):
    tunnels = connect(tenant)
    base = agent.state / "ipsec"
    router = base / tenant.router.id

    def wait_until_up():
        for tunnel in tunnels[:3]:
            established(tunnel)
        soon(lambda: (agent.shown(tunnels[1]).get("tunnel") or {}).get("sa_count") == 2, "IKEv1 has both SAs")
        soon(lambda: agent.reason(tunnels[3]) == "waiting-for-peer", "the responder is loaded")

    def start_afresh(driver, config=""):
        agent.use_driver(driver)
        for tunnel in tunnels:
            tenant.site.hang_up(tunnel.name)
        agent.config = config
        agent.start().wait_ready()

    wait_until_up()
    copy(router, folder / "vici", "strongswan.json")
    write_json(folder / "vici/names.json", {"sas": sa_names(agent, tenant), **loaded_names(agent, tenant)})
    copy(base, folder, f"restore/{tenant.router.id}.json")
    (folder / "status.json").write_text(agent.ask("status", "--json").stdout)
    lo = json.loads(sh(agent.host, f"ip -n {tenant.namespace} -j link show lo").stdout)[0]
    (folder / "lo-alias.txt").write_text(lo["ifalias"] + "\n")

    start_afresh("starter", f"[strongswan]\nipsec_config_template = {TEMPLATE}\n")
    wait_until_up()
    copy(router, folder / "starter", "files.json", "etc/ipsec.conf", "etc/ipsec.secrets", "etc/strongswan.conf")
    write_json(folder / "starter/names.json", {"sas": sa_names(agent, tenant)})

    start_afresh("libreswan")
    soon(lambda: agent.reason(tunnels[3]) == "waiting-for-peer", "pluto has loaded the connections")
    copy(router, folder / "libreswan", "files.json", "etc/ipsec.conf", "etc/ipsec.secrets")


def main():
    site = Site().start()
    agent = Agent(config=RESTORE).use_driver("vici").start().wait_alive()
    tenant = Tenant(site)
    try:
        record(Path(sys.argv[1]), agent, tenant)
    finally:
        tenant.delete()
        agent.wipe()
        site.stop(signal.SIGKILL)


if __name__ == "__main__":
    main()
