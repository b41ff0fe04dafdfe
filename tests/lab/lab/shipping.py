"""Runs things in the roots that `tests/packaging/build` makes."""

import contextlib
import re
import shlex
from pathlib import Path

from .hosts import LAB, processes, sh

NAME = "neutron-ovn-vpn-agent"
SOURCE = Path(__file__).parents[3]
BUILT = SOURCE / "target" / "shipping"
ENTER = SOURCE / "tests" / "packaging" / "enter"
ROOT = LAB / "gw1" / "root"


def output(command):
    done = sh("gw1", command)
    return (done.stdout + done.stderr).strip()


@contextlib.contextmanager
def writable_copy(name, agent):
    """Shows a built root at ROOT on gw1, with the lab's configuration in /etc/neutron."""
    lower, changes = BUILT / name / "root", LAB / "gw1" / "changes"
    assert lower.exists(), "run `make test-shipping`, or tests/packaging/build first"
    agent.wipe()
    output(f"""mkdir -p {ROOT} {changes}; mount -t tmpfs changes {changes}; mkdir {changes}/upper {changes}/work
        mount -t overlay root -o lowerdir={lower}/,upperdir={changes}/upper,workdir={changes}/work {ROOT}
        cp {LAB}/gw1/agent.conf {ROOT}/etc/neutron/neutron.conf
        touch {ROOT}/etc/neutron/neutron_vpnaas.conf {ROOT}/etc/neutron/neutron_ovn_vpn_agent.ini""")
    try:
        yield
    finally:
        agent.wipe()
        output(f"umount --lazy {ROOT} {changes}")


def inside(script):
    """Runs a script as root in ROOT, which sees nothing of the host."""
    return output(f"unshare --mount --pid --fork --net --root {ROOT} sh -ec {shlex.quote(script)}")


def stand_in_for_systemd(folder):
    """Returns a function that gives what scripts have asked of systemd about the agent, since its last call."""
    inside(f"""mkdir -p /run/systemd/system; touch /asked
        for tool in systemctl deb-systemd-invoke; do
            printf '#!/bin/sh\\necho "$*" >>/asked\\n' >{folder}/$tool
            chmod +x {folder}/$tool
        done""")
    return lambda: inside(f"grep {NAME} /asked || :; : >/asked").splitlines()


def user_of(pid):
    return int(re.search(r"^Uid:\t\d+\t(\d+)", Path(f"/proc/{pid}/status").read_text(), re.M)[1])


def children(process):
    return [pid for pid, parent, *_ in processes() if parent == process.pid]
