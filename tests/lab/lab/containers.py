"""Does a container engine's part for the images that `tests/packaging/build` makes."""

import json
import shlex
import signal

from .agent import kill, only_capabilities
from .hosts import sh
from .shipping import BUILT, ENTER, ROOT, children
from .waiting import PATIENCE


class Image:
    """Starts programs in a container with the host's network. Without `capabilities` it is a privileged one."""

    def __init__(self, name, capabilities=()):
        self.config = json.loads((BUILT / name / "image.json").read_text())["OCIv1"]["config"]
        self.capabilities = capabilities

    def command(self, words):
        user = ["setpriv", "--reuid", self.config["User"], "--regid", "neutron", "--clear-groups"]
        if self.capabilities:
            user.append(f"--bounding-set={only_capabilities(self.capabilities)}")
        own_pids = ["unshare", "--pid", "--fork", "--kill-child"]
        return shlex.join([*own_pids, str(ENTER), str(ROOT), "env", "-i", *self.config["Env"], *user, *words])

    def run(self, words):
        return sh("gw1", self.command(words), check=False)


def end_container(agent):
    """The agent is the container's first process, so all others end with it."""
    kill(children(agent.process), signal.SIGTERM)
    assert agent.process.wait(PATIENCE) == 0
    agent.stop()
