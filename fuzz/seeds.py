"""Writes a few valid inputs for each target into corpus/, for the fuzzer to start from."""

import bz2
import json
import zlib
from pathlib import Path

HERE = Path(__file__).parent
RECORDINGS = HERE / "../tests/recordings"


def recorded(pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(RECORDINGS.glob(pattern))]


def pieces(texts: list[bytes], length: int) -> list[bytes]:
    """Cuts texts into runs of so many lines, since the fuzzer is quickest with short inputs."""
    files = [text.splitlines(keepends=True) for text in texts]
    return [b"".join(lines[at : at + length]) for lines in files for at in range(0, len(lines), length)]


def statuses() -> list[bytes]:
    """Most of pluto's status is its settings, which no parser reads."""
    words = (b"#", b"===", b"algorithm", b"version", b"Total IPsec", b"SAs:", b"list:")
    lines = [text.splitlines(keepends=True) for text in recorded("*/status.txt")]
    short = [b"".join(line for line in each if any(word in line for word in words)) for each in lines]
    with_traffic = [status + traffic for status, traffic in zip(short, recorded("*/traffic.txt"), strict=True)]
    return with_traffic + recorded("*/statusall.txt")


def vici_section(items: dict) -> bytes:
    def element(name: str, value: dict | list[str] | str) -> bytes:
        def text(value: str) -> bytes:
            return len(value).to_bytes(2, "big") + value.encode()

        label = bytes([len(name)]) + name.encode()
        if isinstance(value, dict):
            return b"\x01" + label + vici_section(value) + b"\x02"
        if isinstance(value, list):
            return b"\x04" + label + b"".join(b"\x05" + text(item) for item in value) + b"\x06"
        return b"\x03" + label + text(value)

    return b"".join(element(name, value) for name, value in items.items())


def listed_sa() -> bytes:
    suite = {"encr-alg": "AES_CBC", "encr-keysize": "128", "integ-alg": "HMAC_SHA2_256_128", "dh-group": "MODP_2048"}
    child = suite | {
        "name": "c91b62e7-4042-472f-8560-c612c9aac383_0123456789abcdef",
        "uniqueid": "2",
        "state": "INSTALLED",
        "mode": "TUNNEL",
        "bytes-in": "84",
        "install-time": "5",
        "local-ts": ["10.1.0.0/24"],
        "remote-ts": ["10.8.0.1..10.8.0.9[tcp/22]"],
    }
    ike = suite | {"uniqueid": "1", "version": "2", "state": "ESTABLISHED", "remote-host": "198.18.0.1"}
    return vici_section({"ike_0123456789abcdef": ike | {"child-sas": {"child-2": child}}})


def rpc_messages() -> list[bytes]:
    replies = json.loads((RECORDINGS / "neutron-29.json").read_text())
    service = replies["get_vpn_services_on_host"]["result"][1] | {"subnet": {"cidr": "10.1.0.0/24"}}
    call = {
        "method": "vpnservice_added_to_agent",
        "args": {"router_ids": [service["router_id"]]},
        "version": "1.0",
        "_msg_id": "1",
        "_reply_q": "reply_1",
    }
    messages = [call, {"_msg_id": "1", "ending": True, "result": [service]}, *replies.values()]
    sealed = json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(call)}).encode()
    return [sealed, zlib.compress(sealed), bz2.compress(sealed), *(json.dumps(each).encode() for each in messages)]


SEEDS = {
    "daemon_log": pieces(recorded("*/log.txt") + recorded("*/attempts.txt"), 2),
    "daemon_status": statuses(),
    "identity": [b"@gw.example.org", b"@ops@example.org", b"@fd00::1", b"@C=DE, CN=a b", b"@@#0a0b", b"10.0.0.1"],
    "ipsec_conf": pieces(recorded("*/*/etc/ipsec.*"), 12),
    "restore": recorded("restore-*.json") + recorded("*/restore/*.json"),
    "ini": [b"# comment\r\n[DEFAULT]\nhost = gw1\n\n[Agent]\nkey: 'quoted'\nlist = a,\n  b\n"],
    "ovsdb": [
        rb'{"id":"echo","method":"echo","params":[]} {"id":1,"result":[{"count":1}],"error":null}',
        rb'{"id":null,"method":"update2","params":["m",{"T":{"u":{"modify":{"k":["map",[["\"}","\\"]]]}}}}]}',
        rb'{"id":2,"error":{"error":"syntax error","details":"x"}}',
    ],
    "rpc": rpc_messages(),
    "transport_url": [b"rabbit://u:p%40@a:5672,v:q@[fe80::1%eth0]:1,::2/%2F?ssl=1&a=b+c&a=#d", b"rabbit://"],
    "vici": [b"\x03\x01k\x00\x01v\x01\x01s\x04\x01l\x05\x00\x01a\x05\x00\x00\x06\x02", listed_sa()],
}

for target, seeds in SEEDS.items():
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
