"""Runs the commands of a page of the manual as they are written."""

import os
import re
import shlex
import subprocess

from .hosts import CONTROL_ADDRESS, enter


def shell_blocks(page):
    """The page's `sh` blocks, by heading."""
    sections = (section.split("\n", 1) for section in page.read_text().split("\n## ")[1:])
    return {heading: re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S) for heading, text in sections}


class Reader:
    """Types commands on the lab's hosts, and carries variables, functions and files from one to the next."""

    def __init__(self, folder, agent, site):
        self.folder = folder
        for name in ("bin", "etc", "etc/neutron", "swanctl"):
            (folder / name).mkdir()
        (folder / "variables").touch()
        (folder / "etc/neutron/neutron.conf").symlink_to(agent.main_file)
        (folder / "etc/neutron/neutron_ovn_vpn_agent.ini").touch()
        (folder / "bin/neutron-ovn-vpn-agent").symlink_to(os.environ["AGENT"])
        # These mounts are private to each command, and put the lab's files where the page has them.
        self.preparation = {
            "gw1": f"mount -t overlay etc -o lowerdir={folder}/etc:/etc /etc",
            "site": f"mount --bind {folder}/swanctl /etc/swanctl/conf.d; ln -sf {site.socket} /run/charon.vici",
        }

    def run(self, host, block, namespace=None):
        script = f"""{self.preparation.get(host, "")}
            source variables; set -a
            {block}
            {{ export -p; declare -f; }} >variables"""
        place = [] if host == "control" else enter(host)
        if namespace:
            place += ["ip", "netns", "exec", namespace]
        # The lab's Neutron has no Keystone.
        client = {"OS_AUTH_TYPE": "none", "OS_ENDPOINT": f"http://{CONTROL_ADDRESS}:9696", "no_proxy": "*"}
        done = subprocess.run(
            [*place, "unshare", "--mount", "bash", "-ec", f"cd {shlex.quote(str(self.folder))}; {script}"],
            env={**os.environ, **client, "PATH": f"{self.folder}/bin:{os.environ['PATH']}"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{block}\n{done.stdout}{done.stderr}"
        return done.stdout

    def value(self, name):
        return self.run("control", f'echo "${name}"').strip()
