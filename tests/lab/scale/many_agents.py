"""Measures what a large cloud's agents cost its real servers.

The agents are real too. Each has a chassis that exists only in the databases, and no router. What a router and a
connection add to a call is measured on gw1.
"""

import argparse
import collections
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import oslo_messaging

from lab import LAB, Agent, Site, Tenant, Tunnel, sh, until
from lab.hosts import cpu_by_group

from .server import connect

SERVERS = {
    "API": ("uwsgi",),
    "RPC server": ("neutron-rpc", "neutron-server"),
    "MariaDB": ("mariadbd",),
    "RabbitMQ": ("beam",),
    "northd": ("ovn-northd",),
}
KEY = "neutron:ovn-vpnagent-sb-cfg"
Costs = dict[str, float]


def cpu_by_server() -> collections.Counter[str]:
    return cpu_by_group(SERVERS, {int((LAB / "run/sb.pid").read_text()): "Southbound"})


def wait_for_rest() -> None:
    while True:
        before = cpu_by_server()
        time.sleep(2)
        if (cpu_by_server() - before).total() < 0.4:
            return


def cost(name: str, work: Callable[[], object], each_second_at_rest: Costs) -> Costs:
    """Returns the CPU seconds that `work` adds for each server, until all are at rest again."""
    wait_for_rest()
    before, began = cpu_by_server(), time.monotonic()
    work()
    wait_for_rest()
    used, took = cpu_by_server() - before, time.monotonic() - began
    costs = {server: round(used[server] - each_second_at_rest.get(server, 0) * took, 2) for server in sorted(used)}
    print(f"== servers: {name}, {took:.0f} s: {costs}", file=sys.stderr)
    return costs


def resting_costs() -> Costs:
    wait_for_rest()
    before = cpu_by_server()
    time.sleep(30)
    return {server: round(used / 30, 4) for server, used in (cpu_by_server() - before).items()}


def add_chassis(number: int) -> list[str]:
    """Returns the command for its agent."""
    name, folder = f"sim{number}", LAB / f"sim{number}"
    folder.mkdir()
    sh(
        "control",
        f"""ovsdb-tool create {folder}/conf.db /usr/share/openvswitch/vswitch.ovsschema
        ovsdb-server {folder}/conf.db --remote=punix:{folder}/db.sock --unixctl={folder}/ctl --detach --no-chdir
        ovs-vsctl --db=unix:{folder}/db.sock --no-wait init -- set open . external_ids:system-id={name}
        ovn-sbctl --id=@e create Encap type=geneve ip=100.64.{number // 250}.{1 + number % 250} chassis_name={name} \
            -- --id=@c create Chassis name={name} hostname={name} encaps=@e \
            -- create Chassis_Private name={name} chassis=@c""",
    )
    settings = f"[DEFAULT]\nhost = {name}\nstate_path = {folder}\n[ovs]\novsdb_connection = unix:{folder}/db.sock\n"
    (folder / "agent.conf").write_text(settings)
    return [Agent().command, f"--config-file={Agent().main_file}", f"--config-file={folder}/agent.conf"]


def heartbeat(agents: int) -> None:
    wanted = int(sh("control", "ovn-nbctl get NB_Global . nb_cfg").stdout) + 1
    sh("control", f"ovn-nbctl set NB_Global . nb_cfg={wanted}")
    # The agents spread their answers over 3 s, and asking costs the database too.
    time.sleep(3.5)
    query = f"""ovn-sbctl --bare --columns=name find Chassis_Private 'external_ids:"{KEY}">="{wanted}"'"""
    until(lambda: len(sh("control", query).stdout.split()) >= agents, 120, "all have answered", pause=1)


def many_agents(commands: list[list[str]]) -> dict[str, Costs]:
    log = (LAB / "log/simulated-agents.log").open("w")

    def start() -> None:
        for command in commands:
            subprocess.Popen(command, stdout=log, stderr=log)
        # An agent with no router asks once more after 40 s.
        time.sleep(45)

    def reconnect() -> None:
        """Each agent then fetches, and announces itself for a while."""
        sh("control", f"HOME={LAB}/rabbit /usr/lib/rabbitmq/bin/rabbitmqctl close_all_connections outage")
        time.sleep(45)

    results = {"all agents start": cost("start", start, {})}
    resting = results["a second at rest"] = resting_costs()
    results["a heartbeat of all"] = cost("heartbeat", lambda: heartbeat(len(commands)), resting)
    results["all reconnect to RabbitMQ"] = cost("reconnect", reconnect, resting)
    return results


def calls(tenants: list[Tenant]) -> dict[str, float]:
    """Returns the milliseconds that the server takes, one call at a time."""
    client = oslo_messaging.get_rpc_client(connect(), oslo_messaging.Target(topic="ipsec_driver"))

    def timed(method: str, **arguments: object) -> tuple[float, Any]:
        wait_for_rest()
        took = []
        for _ in range(15):
            began = time.monotonic()
            answer = client.call({"is_admin": True}, method, **arguments)
            took.append(1000 * (time.monotonic() - began))
        return round(statistics.median(took), 1), answer

    figures = {}
    for each in (0, 1, 10):
        for tenant in tenants:
            while len(tenant.tunnels) < each:
                Tunnel(tenant)
        took, services = timed("get_vpn_services_on_host", host="gw1")
        connections = sum(len(service["ipsec_site_connections"]) for service in services)
        figures[f"a fetch of {len(services)} routers with {connections} connections"] = took
    figures["a router's ports"], _ = timed("get_vpn_transit_network_details", router_id=tenants[0].router.id)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=200)
    parser.add_argument("--routers", type=int, default=10)
    arguments = parser.parse_args()
    # Neutron goes through all routers for each new chassis, so the chassis come first.
    commands = [add_chassis(number) for number in range(arguments.agents)]
    # The routers are bound to gw1 first, or the other agents' fetches would take them.
    first, site = Agent().start().wait_alive(), Site().start()
    tenants = [Tenant(site) for _ in range(arguments.routers)]
    for tenant in tenants:
        tenant.settle_on(first)
    results = {"CPU seconds": many_agents(commands), "calls, ms": calls(tenants)}
    logs = "".join((LAB / "log" / name).read_text() for name in ("api.log", "rpc.log"))
    results["Neutron's reconnects to the Southbound database"] = logs.count(":6642: connection closed by peer")
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
    # oslo.messaging's threads would keep the process alive.
    os._exit(0)
