"""The real oslo.messaging, driven by one JSON command a line.

usage: peer.py URL OPTIONS, where OPTIONS is a JSON object for [oslo_messaging_rabbit].
"""

import json
import logging
import os
import sys
import tempfile
import threading
from pathlib import Path

import oslo_messaging
from oslo_concurrency import lockutils
from oslo_config import cfg

RECORDED = json.loads((Path(__file__).parent.parent / "recordings/neutron-29.json").read_text())


class Driver:
    """Neutron's endpoint, with its argument names, answering from the recordings."""

    def __init__(self):
        self.received = []
        self.scripts = {}

    def answer(self, method, context, **args):
        self.received.append({"method": method, "args": args, "is_admin": context.get("is_admin")})
        script = self.scripts.get(method, {})
        if "together" in script:
            script["together"].wait()
        if "raise" in script:
            raise ValueError(script["raise"])
        return script.get("result", RECORDED[method]["result"])

    def get_vpn_services_on_host(self, context, host):
        return self.answer("get_vpn_services_on_host", context, host=host)

    def get_vpn_transit_network_details(self, context, router_id):
        return self.answer("get_vpn_transit_network_details", context, router_id=router_id)

    def get_subnet_info(self, context, subnet_id):
        return self.answer("get_subnet_info", context, subnet_id=subnet_id)

    def update_status(self, context, status):
        return self.answer("update_status", context, status=status)


class Peer:
    def __init__(self, url, options, lock_path):
        cfg.CONF([])
        lockutils.set_defaults(lock_path)
        oslo_messaging.set_transport_defaults("neutron")
        query = "&".join(f"{name}={value}" for name, value in options.items())
        self.transport = oslo_messaging.get_rpc_transport(cfg.CONF, f"{url}?{query}")
        self.driver = Driver()

    def listen(self, topic, server):
        target = oslo_messaging.Target(topic=topic, server=server)
        oslo_messaging.get_rpc_server(self.transport, target, [self.driver]).start()

    def script(self, method, script):
        if "together" in script:
            script["together"] = threading.Barrier(script["together"])
        self.driver.scripts[method] = script

    def received(self):
        return self.driver.received

    def send(self, how, method, args, target):
        client = oslo_messaging.get_rpc_client(self.transport, oslo_messaging.Target(**target), timeout=120)
        try:
            return getattr(client, how)({"auth_token": "secret"}, method, **args)
        except Exception as error:
            return {"raised": getattr(error, "exc_type", type(error).__name__), "text": str(error)}


def main():
    logging.basicConfig(level=logging.CRITICAL)
    with tempfile.TemporaryDirectory() as lock_path:
        options = json.loads(sys.argv[2])
        peer = Peer(sys.argv[1], options, lock_path)
        try:
            for line in sys.stdin:
                command, *args = json.loads(line)
                print(json.dumps(getattr(peer, command)(*args)), flush=True)
        except Exception:
            logging.critical("the peer failed", exc_info=True)
        if "processname" in options:
            Path(f"/dev/shm/{options['hostname']}_{options['processname']}_qmanager").unlink(missing_ok=True)
    # The library's threads would keep the process alive.
    os._exit(0)


main()
