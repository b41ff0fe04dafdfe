"""The agent's main job, against the real Neutron server."""

import json
import uuid

import pytest

from lab import Tunnel, established, sh, soon, throughout

CHASSIS_NAMESPACE = uuid.UUID("e1ce3b12-b1e0-4c81-ba27-07c0fec9c12b")


def own_key(name):
    script = f"ovn-sbctl --if-exists get Chassis_Private gw1 'external_ids:\"neutron:ovn-vpnagent-{name}\"'"
    return sh("control", script).stdout.strip().strip('"')


def test_registers_under_the_id_neutron_expects(agent):
    assert agent.record()["id"] == str(uuid.uuid5(uuid.uuid5(CHASSIS_NAMESPACE, "gw1"), "vpn_agent"))


def test_acknowledges_nb_cfg(agent):
    agent.wait_for_heartbeat()


def test_a_vm_reaches_the_site_through_the_tunnel(tunnel, tenant):
    assert int(tunnel.children()[0]["packets-in"]) > 0
    assert tenant.service.status() == "ACTIVE"


def test_namespace_looks_as_operators_know_it(tunnel, tenant):
    links = json.loads(sh("gw1", f"ip -n {tenant.namespace} -j -4 addr").stdout)
    addresses = {link["ifname"][:2]: f"{a['local']}/{a['prefixlen']}" for link in links for a in link["addr_info"]}
    assert (addresses["vg"], addresses["vr"]) == (f"{tenant.address}/16", "169.254.0.2/28")
    routes = {route["dst"]: route for route in json.loads(sh("gw1", f"ip -n {tenant.namespace} -j route").stdout)}
    assert routes["default"]["gateway"] == "198.18.0.1"
    assert [routes["10.1.0.0/24"][key] for key in ("gateway", "protocol", "metric")] == ["169.254.0.1", "static", 100]


def test_deleting_the_last_connection_leaves_nothing(tunnel, tenant, agent):
    ports = [link["ifname"] for link in json.loads(sh("gw1", f"ip -n {tenant.namespace} -j link").stdout)]
    pids = agent.daemon_pids(tenant.namespace)
    assert pids
    tunnel.delete()
    soon(lambda: tenant.namespace not in agent.namespaces(), "the namespace goes")
    soon(
        lambda: not any(sh("control", f"grep -sv ') Z' /proc/{pid}/stat", check=False).stdout for pid in pids),
        "its daemon ends",
    )
    plugged = " ".join(agent.ports())
    assert not [port for port in ports if port[:2] in ("vg", "vr") and port[2:] in plugged]
    soon(lambda: not list(agent.state.rglob(f"*{tenant.router.id}*")), "its files go")


def test_service_admin_state(tunnel, tenant, vm):
    tenant.service.set(admin_state_up=False)
    soon(lambda: not tunnel.children(), "the SA goes")
    soon(lambda: tunnel.status() == "DOWN", "the connection is DOWN")
    soon(lambda: tenant.service.status() == "DOWN", "the service is DOWN")
    tenant.service.set(admin_state_up=True)
    established(tunnel, vm)


def test_a_wrong_key_is_down_not_pending(tenant):
    tunnel = Tunnel(tenant, site_psk="another key")
    soon(lambda: tunnel.status() == "DOWN", "the connection leaves PENDING_CREATE")
    throughout(lambda: not tunnel.children(), 2, "no SA")


def test_two_subnets_on_each_side(new_tenant):
    tenant = new_tenant("10.1.0.0/24", "10.2.0.0/24")
    vms = [tenant.add_vm(0), tenant.add_vm(1)]
    tunnel = established(Tunnel(tenant, subnets=(0, 1), remotes=2))
    for vm in vms:
        for remote in (0, 1):
            soon(lambda: tunnel.carries(vm, remote), f"{vm} reaches remote subnet {remote}")


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"ike": {"ike_version": "v1"}}, id="ikev1"),
        pytest.param(
            {
                "ike": {"encryption_algorithm": "aes-256-gcm-16", "auth_algorithm": "sha384", "pfs": "group20"},
                "esp": {"encryption_algorithm": "aes-256-gcm-16", "pfs": "group20"},
                "proposal": "aes256gcm16-prfsha384-ecp384",
                "esp_proposal": "aes256gcm16-ecp384",
            },
            id="gcm",
        ),
        pytest.param({"peer_id": "branch.example.org", "local_id": "cloud.example.org"}, id="fqdn-ids"),
        pytest.param({"psk": 'a "quoted" #key, $with\\ {ünïcode}'}, id="awkward-key"),
    ],
)
def test_common_settings(tenant, vm, settings):
    established(Tunnel(tenant, **settings), vm)


def test_veth_ports(reconfigure, tenant, vm):
    reconfigure("[DEFAULT]\novs_use_veth = true")
    established(Tunnel(tenant), vm)
    veths = json.loads(sh("gw1", f"ip -n {tenant.namespace} -j link show type veth").stdout)
    assert sorted(link["ifname"][:2] for link in veths if link) == ["vg", "vr"]


def test_a_leftover_namespace_goes_at_start(agent):
    agent.stop()
    sh("gw1", f"ip netns add qvpn-{(router := uuid.uuid4())}; ip netns add other-{router}")
    agent.start()
    soon(lambda: f"qvpn-{router}" not in agent.namespaces(), "the leftover goes", extra=45)
    sh("gw1", f"ip netns del other-{router}")


def test_registers_again_when_its_row_is_recreated(agent):
    wanted = own_key("id")
    sh("control", "ovn-sbctl destroy Chassis_Private gw1")
    soon(lambda: own_key("id") == wanted and own_key("sb-cfg"), "both keys are back")
