"""Tunnels that must carry on while their daemon is replaced. They need the kernel's ESP."""

import contextlib
import re
import shutil
import time

from .failures import shown_router
from .hosts import NAT_ADDRESS, sh
from .traffic import lossless
from .tunnel import Tunnel, established
from .waiting import soon


def kernel_spis(tenant):
    return set(re.findall(r"spi (0x\w+)", sh("gw1", f"ip -n {tenant.namespace} xfrm state").stdout))


def answering(tenant, vm, **settings):
    """A response-only connection, which the site has brought up."""
    tunnel = Tunnel(tenant, initiator="response-only", **settings)
    soon(lambda: tunnel.status() == "DOWN", "the connection waits for its peer")
    tunnel.initiate_from_site()
    return established(tunnel, vm)


class Tunnels:
    """One connection of each kind that a replacement treats differently."""

    def __init__(self, agent, tenant, vm, private_address):
        self.agent, self.tenant, self.vm = agent, tenant, vm
        through_nat = Tunnel(tenant, peer=NAT_ADDRESS, create=False)
        through_nat.far_end["local_addrs"] = [private_address]
        through_nat.configure_site()
        self.initiating = [Tunnel(tenant), Tunnel(tenant, ike={"ike_version": "v1"}), through_nat.create()]
        self.all = [*(established(tunnel, vm) for tunnel in self.initiating), answering(tenant, vm)]
        assert agent.shown(through_nat)["tunnel"]["nat_traversal"]
        soon(lambda: agent.daemon(tenant), "status shows the daemon")

    @contextlib.contextmanager
    def lossless(self):
        with contextlib.ExitStack() as stack:
            for tunnel in self.all:
                stack.enter_context(lossless(tunnel, self.vm))
            yield

    @contextlib.contextmanager
    def replacement(self):
        """Ends when a new daemon has replaced every SA that it can, and the kernel has no others."""
        # The pid that `status` shows is no guide: each container numbers its processes alike.
        old_pids, old_spis = self.agent.daemon_pids(self.tenant.namespace), kernel_spis(self.tenant)
        yield
        inherited = {tunnel.connection.id: None for tunnel in self.initiating}
        inherited[self.all[-1].connection.id] = "waiting-for-peer"
        expected = {"shows a daemon": True, "inherited": inherited, "old SAs": 2, "new SAs": 2 * len(self.initiating)}
        seen = {}

        def is_over():
            router = shown_router(self.agent, self.tenant)
            up = {each["id"]: each["inherited"] for each in router.get("connections", []) if each["tunnel"]}
            spis = kernel_spis(self.tenant)
            seen.update({"shows a daemon": bool(router.get("daemon")), "inherited": up})
            seen.update({"old SAs": len(spis & old_spis), "new SAs": len(spis - old_spis)})
            return seen == expected

        try:
            soon(is_over, "the new daemon has its own SAs", extra=65)
        except AssertionError as error:
            raise AssertionError(f"{error}; last seen: {seen}") from None
        assert not self.agent.daemon_pids(self.tenant.namespace) & old_pids

    def outlive_container(self, end_processes, holder_pid, rounds):
        """In each round, the agent, its daemons and its files are gone for 10 s."""
        sockets = f"ip netns exec {self.tenant.namespace} ss -uanp"
        soon(lambda: f"pid={holder_pid}," in sh("gw1", sockets).stdout, "the holder has found the router")
        with self.lossless():
            for _ in rounds:
                with self.replacement():
                    end_processes(self.agent)
                    shutil.rmtree(self.agent.state)
                    time.sleep(10)
                    assert not self.agent.daemon_pids()
                    self.agent.start()
