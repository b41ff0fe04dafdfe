"""Messages past the parsers' limits reach an agent that has little memory."""

import contextlib
import resource
import select
import socket
import threading
import zlib

import kombu
import pytest

from lab import established, lossless, soon, spis
from lab.hosts import CONTROL_ADDRESS

pytestmark = [pytest.mark.slow, pytest.mark.ovn]

MIB = 1 << 20
MEMORY = 256 * MIB
DEEP = b'{"a":' + b"[" * 500_000


@contextlib.contextmanager
def unharmed(agent, tunnel, vm):
    """Limits the agent's memory, and fails if the block costs a packet or an SA, or the agent then misses an edit."""
    resource.prlimit(agent.process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
    before = spis(tunnel)
    with lossless(tunnel, vm):
        yield agent.follow_log()
    assert agent.running() and spis(tunnel) == before
    tunnel.edit(admin_state_up=False)
    soon(lambda: not tunnel.children(), "an edit is applied")
    agent.stop()


def bomb():
    packer = zlib.compressobj()
    return b"".join(packer.compress(bytes(MIB)) for _ in range(512)) + packer.flush()


def test_amqp_messages(reconfigure, agent, tunnel, vm):
    messages = [
        (b" " * (100 * MIB), {}, "it is larger than 32 MiB"),
        (bomb(), {"compression": "application/x-gzip"}, "it is larger than 32 MiB"),
        (b'{"method":"' + b"a" * 2 * MIB + b'"}', {}, "it is a request larger than 1 MiB"),
        (DEEP + b"]" * 500_000 + b"}", {}, "it is nested more than 32 deep"),
    ]
    with kombu.Connection(f"amqp://neutron:lab@{CONTROL_ADDRESS}//") as broker, unharmed(agent, tunnel, vm):
        for body, headers, refusal in messages:
            log = agent.follow_log()
            broker.Producer().publish(
                body, routing_key="ipsec_agent.gw1.gw1", headers=headers, content_type="application/json"
            )
            soon(lambda: refusal in log(), f"it says that {refusal}")


class Proxy:
    """Passes connections on to the Southbound database, one at a time, and can put its own bytes in their place."""

    def __init__(self):
        self.listener = socket.create_server((CONTROL_ADDRESS, 0))
        self.address = f"tcp:{CONTROL_ADDRESS}:{self.listener.getsockname()[1]}"
        self.client = None
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                self.client = self.listener.accept()[0]
                with self.client, socket.create_connection((CONTROL_ADDRESS, 6642)) as database:
                    self.copy({self.client: database, database: self.client})

    @staticmethod
    def copy(ends):
        with contextlib.suppress(ConnectionError):
            while data := (source := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[source].sendall(data)

    def send(self, message):
        """The agent hangs up before the end."""
        with contextlib.suppress(OSError):
            self.client.sendall(message)


def test_ovsdb_messages(reconfigure, agent, tunnel, vm):
    def is_registered():
        return agent.link("southbound")["up"]

    proxy = Proxy()
    with proxy.listener:
        reconfigure(f"[ovn]\novn_sb_connection = {proxy.address}")
        established(tunnel, vm)
        with unharmed(agent, tunnel, vm) as log:
            for message, refusal in [
                (b'{"id":"' + b"a" * (300 * MIB), "a message is longer than 16777216 bytes"),
                (DEEP, "a message nests deeper than 32 levels"),
            ]:
                soon(is_registered, "it is registered")
                proxy.send(message)
                soon(lambda: refusal in log(), f"it says that {refusal}")
            soon(is_registered, "it is registered again")
