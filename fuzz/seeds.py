"""Writes a few valid inputs for each target into corpus/, for the fuzzer to start from."""

import bz2
import json
import zlib
from pathlib import Path

HERE = Path(__file__).parent


def rpc_messages() -> list[bytes]:
    recorded = json.loads((HERE / "../tests/recordings/neutron-29.json").read_text())
    service = recorded["get_vpn_services_on_host"]["result"][1] | {"subnet": {"cidr": "10.1.0.0/24"}}
    call = {
        "method": "vpnservice_added_to_agent",
        "args": {"router_ids": [service["router_id"]]},
        "version": "1.0",
        "_msg_id": "1",
        "_reply_q": "reply_1",
    }
    messages = [call, {"_msg_id": "1", "ending": True, "result": [service]}, *recorded.values()]
    sealed = json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(call)}).encode()
    return [sealed, zlib.compress(sealed), bz2.compress(sealed), *(json.dumps(each).encode() for each in messages)]


SEEDS = {
    "ini": [b"# comment\r\n[DEFAULT]\nhost = gw1\n\n[Agent]\nkey: 'quoted'\nlist = a,\n  b\n"],
    "ovsdb": [
        rb'{"id":"echo","method":"echo","params":[]} {"id":1,"result":[{"count":1}],"error":null}',
        rb'{"id":null,"method":"update2","params":["m",{"T":{"u":{"modify":{"k":["map",[["\"}","\\"]]]}}}}]}',
        rb'{"id":2,"error":{"error":"syntax error","details":"x"}}',
    ],
    "rpc": rpc_messages(),
    "transport_url": [b"rabbit://u:p%40@a:5672,v:q@[fe80::1%eth0]:1,::2/%2F?ssl=1&a=b+c&a=#d", b"rabbit://"],
    "vici": [b"\x03\x01k\x00\x01v\x01\x01s\x04\x01l\x05\x00\x01a\x05\x00\x00\x06\x02"],
}

for target, seeds in SEEDS.items():
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
