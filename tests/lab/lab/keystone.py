"""A real Keystone, and a second process of Neutron's API that asks it about every request."""

import contextlib
import functools

from keystoneauth1 import session
from keystoneauth1.identity import v3

from .hosts import CLOUD, CONTROL_ADDRESS, LAB, service, sh, start_worker
from .waiting import until

FOLDER = LAB / "keystone"
URL = f"https://{CONTROL_ADDRESS}:5000/v3"
CA_FILE = FOLDER / "ca.pem"
POLICY = CLOUD.parents[2] / "etc/policy/vpn-mover.yaml"
PASSWORD = "hunter2-of-the-lab"
TOKEN_SECONDS = 10


def login(user):
    """The options with which one of the lab's users logs in."""
    domains = {"user_domain_name": "Default", "project_domain_name": "Default"}
    return {"auth_url": URL, "username": user, "password": PASSWORD, "project_name": "admin", **domains}


def section(title, **options):
    return f"[{title}]\n" + "".join(f"{name} = {value}\n" for name, value in options.items())


@functools.cache
def _session(user):
    return session.Session(v3.Password(**login(user)), verify=str(CA_FILE))


def identity(method, path, body=None, user="admin"):
    reply = _session(user).request(f"{URL}/{path}", method, json=body)
    return reply.json() if reply.content else None


def add_user(name, role):
    user = identity("POST", "users", {"user": {"name": name, "password": PASSWORD}})["user"]["id"]
    (role,) = identity("GET", f"roles?name={role}")["roles"]
    identity("PUT", f"projects/{_session('admin').get_project_id()}/users/{user}/roles/{role['id']}")


def application_credential(user):
    path = f"users/{_session(user).get_user_id()}/application_credentials"
    made = identity("POST", path, {"application_credential": {"name": "vpn"}}, user)["application_credential"]
    return {"application_credential_id": made["id"], "application_credential_secret": made["secret"]}


def _install():
    FOLDER.mkdir()
    keys = [
        section(title, key_repository=FOLDER / "keys") for title in ("fernet_tokens", "fernet_receipts", "credential")
    ]
    (FOLDER / "keystone.conf").write_text(
        section("database", connection=f"sqlite:///{FOLDER}/keystone.db")
        + section("token", expiration=TOKEN_SECONDS)
        + section("identity", password_hash_rounds=4)
        + "".join(keys)
    )
    issue = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    manage = "keystone-manage --config-file keystone.conf"
    sh(
        "control",
        f"""cd {FOLDER}
        {issue} -subj /CN=ca -keyout ca.key -out ca.pem
        {issue} -subj /CN=keystone -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{CONTROL_ADDRESS}
        {manage} db_sync
        {manage} fernet_setup --keystone-user root --keystone-group root
        {manage} bootstrap --bootstrap-password {PASSWORD} --bootstrap-region-id lab \
            --bootstrap-public-url {URL} --bootstrap-internal-url {URL}""",
    )
    # Under another host name the two processes of the API do not take each other's place in OVN's hash ring.
    (LAB / "etc/guarded-api.conf").write_text(
        section("DEFAULT", auth_strategy="keystone", host="guarded")
        + section("oslo_policy", policy_file=POLICY)
        + section(
            "keystone_authtoken", auth_type="password", cafile=CA_FILE, www_authenticate_uri=URL, **login("admin")
        )
    )


def _fill():
    network = identity("POST", "services", {"service": {"type": "network"}})["service"]["id"]
    for interface in ("public", "internal"):
        endpoint = {"interface": interface, "region_id": "lab", "url": f"http://{CONTROL_ADDRESS}:9697"}
        identity("POST", "endpoints", {"endpoint": {"service_id": network, **endpoint}})
    add_user("mover", "service")
    add_user("tenant", "member")


def known_hosts():
    """The hosts whose agents the guarded API counts as alive."""
    reply = _session("admin").get(f"http://{CONTROL_ADDRESS}:9697/v2.0/agents?binary=neutron-ovn-vpn-agent")
    return {agent["host"] for agent in reply.json()["agents"] if agent["alive"]}


def introduce(agents):
    """A new process of the API knows an agent only from its next heartbeat."""
    agents[0].wait_for_heartbeat()
    until(lambda: known_hosts() >= {agent.host for agent in agents}, 90, "the guarded API knows the agents", 0.5)


@contextlib.contextmanager
def running():
    is_new = not FOLDER.exists()
    if is_new:
        _install()
    service("start", "keystone")
    if is_new:
        _fill()
    start_worker("guarded-api")
    try:
        yield
    finally:
        service("stop", "guarded-api")
        service("stop", "keystone")
