"""Makes two VPN connections through Neutron's API, one with a wrong key, and shows what became of them."""

from lab import Agent, Site, Tenant, Tunnel, established, sh, soon


def step(text):
    print(f"\n== demo: {text}")


def main():
    step("starting the agent on gw1, and strongSwan on the remote site")
    site, agent = Site().start(), Agent().start().wait_alive()
    step("creating a router, a network, a VM and a VPN service")
    tenant = Tenant(site)
    vm = tenant.add_vm()
    step("creating two connections; the site has another key for the second")
    working = Tunnel(tenant, name="head-office")
    failing = Tunnel(tenant, name="branch", site_psk="another key")
    established(working, vm, extra=30)
    soon(lambda: agent.reason(failing) == "authentication-failed" and failing.status() == "DOWN", "the second fails")

    step(f"the VM at {tenant.vm_address(vm)} pings the site")
    print(sh("gw1", f"ip netns exec {vm} ping -c3 -i0.3 {working.remote_hosts[0]}").stdout)
    print(f"The site decrypted {int(working.children()[0]['packets-in'])} packets.")
    step("the connections in Neutron")
    for tunnel in (working, failing):
        print(f"{tunnel.connection.id}  {tunnel.connection['name']:12} {tunnel.status()}")
    step("neutron-ovn-vpn-agent status")
    status = agent.ask("status")
    print(status.stdout + status.stderr, end="")
    return status.returncode


if __name__ == "__main__":
    raise SystemExit(main())
