"""The versions of what the lab runs."""

import os
import subprocess
from pathlib import Path

from .hosts import TOOLS

PACKAGES = ("ovn-host", "openvswitch-switch", "rabbitmq-server", "strongswan-charon")


def _installed(root: Path) -> dict[str, str]:
    query = ["dpkg-query", f"--admindir={root}/var/lib/dpkg", "--show", *PACKAGES]
    rows = map(str.split, subprocess.run(query, capture_output=True, text=True).stdout.splitlines())
    return dict(row for row in rows if len(row) == 2)


def versions() -> dict[str, str]:
    """A package of $SUITE's root takes the place of this host's."""
    suite = os.environ.get("SUITE")
    neutron = next(Path(os.environ["SERVER"]).glob("lib/*/site-packages/neutron-*-info"))
    found = {"neutron": neutron.stem.removeprefix("neutron-"), **_installed(Path("/"))}
    return found | (_installed(TOOLS / suite) if suite else {})
