#!/usr/bin/python3 -I
"""Runs in charon's place: tries what a subverted daemon would, reports what worked, and becomes the real charon.

Its orders are in the file that the next line names, which `test_sandbox.py` fills in.
"""

import ctypes
import errno
import json
import mmap
import os
import resource
import socket
from pathlib import Path

ORDERS = json.loads(Path("@ORDERS@").read_text())
CLONE_NEWUSER, PTRACE_TRACEME, SYS_CLONE3 = 0x10000000, 0, 435
libc = ctypes.CDLL(None, use_errno=True)


def works(attempt, *arguments):
    try:
        return attempt(*arguments) != -1
    except OSError:
        return False


def open_to_write(path):
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT))


def find_clone3():
    libc.syscall(SYS_CLONE3, 0, 0)
    return -1 if ctypes.get_errno() == errno.ENOSYS else 0


def grow_file():
    with open("/var/run/large", "w") as file:
        file.truncate(1 << 30)


own = os.environ["NEUTRON_VPN_DIRECTORY"]
status = dict(line.split(":\t", 1) for line in Path("/proc/self/status").read_text().splitlines() if ":\t" in line)
unwritable = [f"{own}/new", "/usr/new", "/etc/new", "/new", "/proc/sys/kernel/core_pattern", *ORDERS["read_only"]]
report = {
    "sees": [path for path in [own, *ORDERS["secrets"]] if os.path.lexists(path)],
    "writes": [path for path in ["/var/run/new", *unwritable] if works(open_to_write, path)],
    "processes": [name for name in os.listdir("/proc") if name.isdigit()],
    "signals": [pid for pid in ORDERS["pids"] if works(os.kill, pid, 0)],
    "capabilities": {name: int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd")},
    "no_new_privs": status["NoNewPrivs"],
    "escapes": [
        name
        for name, *attempt in [
            ("a user namespace", libc.unshare, CLONE_NEWUSER),
            ("clone3", find_clone3),
            ("ptrace", libc.ptrace, PTRACE_TRACEME, 0, 0, 0),
            ("shared memory", libc.shmget, 0, 4096, 0o600),
            ("vsock", socket.socket, socket.AF_VSOCK),
            ("2 GiB of memory", mmap.mmap, -1, 2 << 30, mmap.MAP_PRIVATE),
            ("a file of 1 GiB", grow_file),
        ]
        if works(*attempt)
    ],
    "has_process_limit": 0 < resource.getrlimit(resource.RLIMIT_NPROC)[1] <= 32768,
}
Path(ORDERS["reports"], Path(own).name).write_text(json.dumps(report))
os.execv(ORDERS["charon"], [ORDERS["charon"]])
