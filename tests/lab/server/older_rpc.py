"""Neutron's RPC server, made to send two things that Neutron 29 raises an error on.

Older releases send 3DES and SHA-1, and a peer's name as it is stored.
"""

import sys
from importlib.metadata import entry_points

import sqlalchemy


def main():
    (script,) = entry_points(group="console_scripts", name="neutron-rpc-server")
    serve = script.load()
    from neutron_vpnaas.services.vpn.service_drivers.base_ipsec import BaseIPsecVPNDriver

    sqlalchemy.Enum._object_value_for_elem = lambda self, value: self._object_lookup.get(value, value)
    BaseIPsecVPNDriver.get_external_ip_based_on_peer = lambda self, service, connection: service.external_v4_ip
    return serve()


if __name__ == "__main__":
    sys.exit(main())
