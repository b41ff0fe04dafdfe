"""Far ends that are not strongSwan. Each takes the place of the site's charon for one tunnel, and needs kernel ESP."""

import dataclasses
import os
import shutil
import signal
import subprocess

from .hosts import CLOUD, LAB, TOOLS, enter, sh
from .waiting import soon


@dataclasses.dataclass
class FarEnd:
    """The gateway's side of a tunnel. `ike` and `esp` name AES's key size.

    ESP has SHA-512, because OpenIKED on Linux cannot do SHA-256 there.
    """

    version: str
    address: str
    identity: str
    cloud: str
    key: str
    own_subnets: list[str]
    cloud_subnet: str
    initiates: bool = False
    ike: str = "aes128"
    esp: str = "aes128"
    # Seconds after which the gateway renews each kind of SA.
    lifetime: int = 7200


class Gateway:
    name = None

    def __init__(self):
        self.folder, self.process, self.far_end = LAB / "site" / self.name, None, None

    def start(self, far_end):
        self.far_end = far_end
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        with (LAB / "log" / f"{self.name}.log").open("a") as log:
            command = [*enter("site"), *self.prepare()]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        self.activate()

    def prepare(self):
        """Writes the gateway's files, and returns its command."""
        raise NotImplementedError

    def activate(self):
        """Returns when the gateway answers."""
        raise NotImplementedError

    def lose_power(self):
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None
        soon(lambda: ":500 " not in sh("site", "ss -uln").stdout, "the IKE port is free")
        sh("site", "ip xfrm state flush; ip xfrm policy flush")

    def write(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o600)
        return self.folder / name


class Libreswan(Gateway):
    name = "libreswan"
    PROGRAMS = "/usr/libexec/ipsec"

    def prepare(self):
        end = self.far_end
        sh("site", f"{CLOUD.with_name('libreswan')} --mount; certutil -N -d sql:{self.folder} --empty-password")
        secrets = self.write("ipsec.secrets", f'{end.identity} {end.cloud} : PSK "{end.key}"\n')
        settings = {
            "auto": "start" if end.initiates else "add",
            "authby": "secret",
            "ikev2": "insist" if end.version == "v2" else "never",
            "left": end.address,
            "leftid": end.identity,
            "leftupdown": "%disabled",
            "leftsubnets": f"{{ {' '.join(end.own_subnets)} }}",
            "right": end.cloud,
            "rightsubnets": f"{{ {end.cloud_subnet} }}",
            "ike": f"{end.ike}-sha256;modp2048",
            "phase2alg": f"{end.esp}-sha2_512;modp2048",
            "ikelifetime": f"{end.lifetime + 40}s",
            "salifetime": f"{end.lifetime + 30}s",
            "rekeymargin": "30s",
            "rekeyfuzz": "0%",
        }
        conn = "".join(f"    {name}={value}\n" for name, value in settings.items())
        self.write("ipsec.conf", f"conn cloud\n{conn}")
        setup = self.write("pluto.conf", "config setup\n    ikev1-policy=accept\n    dnssec-enable=no\n")
        folders = [f"--{kind}={self.folder}" for kind in ("rundir", "nssdir", "ipsecdir", "dumpdir")]
        files = [f"--config={setup}", f"--secretsfile={secrets}"]
        return [f"{self.PROGRAMS}/pluto", "--nofork", *files, *folders, "--stderrlog", "--nhelpers=0"]

    def activate(self):
        socket = f"--ctlsocket {self.folder}/pluto.ctl"
        whack = f"{self.PROGRAMS}/whack {socket}"
        soon(lambda: sh("site", f"{whack} --listen", check=False).returncode == 0, "pluto answers")
        sh("site", f"{self.PROGRAMS}/addconn --config {self.folder}/ipsec.conf {socket} cloud")
        if self.far_end.initiates:
            sh("site", f"{whack} --name cloud --asynchronous --initiate")


class OpenIked(Gateway):
    name = "openiked"

    def prepare(self):
        end = self.far_end
        # These change only the guest.
        sh("site", "modprobe af_key; id _iked || useradd --system --home-dir /run _iked")
        sh("site", "mkdir -p /etc/iked/private /etc/iked/ca /etc/iked/crls /etc/iked/certs")
        sh("site", "openssl ecparam -genkey -name prime256v1 -noout -out /etc/iked/private/local.key")
        # On Linux iked leaves the source address to the route, and unlike a real gateway the site has several.
        sh("site", f"ip route replace {end.cloud} dev ext src {end.address}")
        flows = " ".join(f"from {subnet} to {end.cloud_subnet}" for subnet in end.own_subnets)
        ike, esp = (cipher.replace("aes", "aes-") for cipher in (end.ike, end.esp))
        policy = f"""ikev2 "cloud" {"active" if end.initiates else "passive"} esp {flows}
            local {end.address} peer {end.cloud}
            ikesa auth hmac-sha2-256 enc {ike} prf hmac-sha2-256 group modp2048
            childsa auth hmac-sha2-512 enc {esp} group modp2048 noesn
            srcid {end.identity} dstid {end.cloud}
            ikelifetime {end.lifetime + 10} lifetime {end.lifetime}
            psk "{end.key}" """
        path = self.write("iked.conf", " ".join(policy.split("\n")) + "\n")
        return [f"{TOOLS}/openiked/usr/sbin/iked", "-dv", "-f", path, "-s", self.folder / "iked.sock"]

    def activate(self):
        soon(lambda: ":4500 " in sh("site", "ss -uln").stdout, "iked listens")

    def lose_power(self):
        if self.process:
            sh("site", f"ip route flush exact {self.far_end.cloud}/32")
        super().lose_power()
