"""The far end of every tunnel."""

import contextlib
import signal
import socket
import subprocess

import vici

from .hosts import LAB, enter
from .waiting import soon


class Site:
    """The customer's gateway. It only responds, unless told to initiate.

    With a `namespace` it is a plain strongSwan there, on gw1.
    """

    def __init__(self, namespace=None):
        host = "gw1" if namespace else "site"
        self.enter = [*enter(host), *(["ip", "netns", "exec", namespace, "env"] if namespace else [])]
        self.socket, self.connections, self.process = LAB / host / "vici.sock", {}, None
        self.settings = LAB / host / "strongswan.conf"
        self.settings.write_text(f"""charon {{
            load_modular = yes
            i_dont_care_about_security_and_use_aggressive_mode_psk = yes
            dos_protection = no
            filelog {{ lab {{
                path = {LAB}/log/{namespace or host}.log
                time_format = %T
                flush_line = yes
            }} }}
            plugins {{
                include {LAB}/etc/strongswan.d/charon/*.conf
                vici {{ socket = unix://{self.socket} }}
            }}
        }}""")

    def start(self):
        self.socket.unlink(missing_ok=True)
        self.process = subprocess.Popen(
            [
                *self.enter,
                f"STRONGSWAN_CONF={self.settings}",
                "sh",
                "-c",
                "rm -f /run/charon.pid; exec /usr/lib/ipsec/charon",
            ],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        soon(self.answers, "the site's charon starts", extra=15)
        for name, (connection, secret) in list(self.connections.items()):
            self.load(name, connection, secret)
        return self

    def answers(self):
        try:
            return self.ask(lambda s: s.version())
        except OSError:
            return False

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait()

    def ask(self, question):
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(str(self.socket))
            return question(vici.Session(channel))

    def load(self, name, connection, secret):
        self.connections[name] = connection, secret
        self.ask(lambda s: (s.load_shared({"id": name, "type": "IKE", **secret}), s.load_conn({name: connection})))

    def forget(self, name):
        if not self.connections.pop(name, None):
            return
        self.ask(lambda s: (s.unload_conn({"name": name}), s.unload_shared({"id": name})))
        self.hang_up(name)

    def hang_up(self, name):
        # The daemon refuses if the connection has no SA.
        with contextlib.suppress(vici.exception.CommandException):
            self.ask(lambda s: list(s.terminate({"ike": name, "force": "yes", "timeout": "-1"})))

    def sas(self, name=None):
        """The IKE SAs, each with the name of its connection."""
        listed = self.ask(lambda s: list(s.list_sas({"noblock": "yes", **({"ike": name} if name else {})})))
        return [{**sa, "connection": key} for entry in listed for key, sa in entry.items()]

    def children(self, name=None):
        """The installed CHILD_SAs, each with the name of its connection."""
        return [
            {**child, "connection": sa["connection"], "ike": sa}
            for sa in self.sas(name)
            for child in sa["child-sas"].values()
            if child["state"] == b"INSTALLED"
        ]
