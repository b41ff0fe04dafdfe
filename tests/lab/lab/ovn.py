"""Where OVN keeps routers' gateways, and the manual's cure for the releases that drop ARP requests elsewhere."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from .hosts import IN_ROOT, LEGACY, sh
from .reader import shell_blocks
from .versions import versions
from .waiting import soon

TROUBLESHOOTING = Path(__file__).parents[3] / "docs" / "guides" / "troubleshooting.md"
CURE_HEADING = "OVN 26.03.0 and 26.03.1"
# These options make `ovn-nbctl` wait until every chassis has the change.
APPLIED = "--wait=hv --timeout=60"


def _listed(program: str, column: str, query: str) -> list[str]:
    return sh("control", f"{program} --bare --columns {column} {query}").stdout.split()


def drops_arp() -> bool:
    return not LEGACY and versions()["ovn-host"].startswith(("26.03.0-", "26.03.1-"))


def _empty_routers(network: str) -> dict[str, str]:
    return {chassis: f"arp-{chassis}-{network}" for chassis in _listed("ovn-sbctl", "name", "list chassis")}


def add_empty_gateways(network: str) -> None:
    """Runs the manual's command. This host's `ovn-nbctl` is too old for it."""
    [cure] = shell_blocks(TROUBLESHOOTING)[CURE_HEADING]
    for chassis, name in _empty_routers(network).items():
        mac = f"02:{secrets.token_bytes(5).hex(':')}"
        values = {"NAME": name, "CHASSIS": chassis, "NETWORK_ID": network, "02:00:00:00:00:01": mac}
        command = cure
        for placeholder, value in values.items():
            command = command.replace(placeholder, value)
        sh("control", f"{IN_ROOT} {os.environ['SUITE']} {command}")
    sh("control", f"ovn-nbctl {APPLIED} sync")


def remove_empty_gateways(network: str) -> None:
    for name in _empty_routers(network).values():
        sh("control", f"ovn-nbctl {APPLIED} lr-del {name} -- lsp-del {name}-port")


@contextlib.contextmanager
def gateways_on(host: str) -> Iterator[None]:
    """Moves the gateway of each of Neutron's routers. Its releases rank the chassis in one of two tables."""
    priorities = {
        (table, row): sh("control", f"ovn-nbctl get {table} {row} priority").stdout.strip()
        for table in ("ha_chassis", "gateway_chassis")
        for row in _listed("ovn-nbctl", "_uuid", f"find {table} chassis_name={host}")
    }
    [chassis] = _listed("ovn-sbctl", "_uuid", f"find chassis name={host}")

    def have_moved() -> bool:
        elsewhere = _listed("ovn-sbctl", "logical_port", f"find port_binding 'chassis!={chassis}' 'chassis!=[]'")
        return not any(port.startswith("cr-lrp-") for port in elsewhere)

    try:
        for table, row in priorities:
            sh("control", f"ovn-nbctl set {table} {row} priority=100")
        soon(have_moved, f"{host} has the gateways")
        sh("control", f"ovn-nbctl {APPLIED} sync")
        yield
    finally:
        for (table, row), priority in priorities.items():
            sh("control", f"ovn-nbctl --if-exists set {table} {row} priority={priority}")
        sh("control", f"ovn-nbctl {APPLIED} sync")
