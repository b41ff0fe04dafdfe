"""Drives the lab from its control host.

Tenants are made through the Neutron API, the agent is a black box, and the remote site is a real strongSwan.
"""

from .agent import Agent, kill
from .hosts import (
    LAB,
    LEGACY,
    NAT_ADDRESS,
    SITE_ADDRESS,
    TOOLS,
    Outage,
    enter,
    name_host,
    processes,
    pss_mib,
    service,
    sh,
    start_worker,
)
from .legacy import L3Agent, L3Tenant
from .neutron import PROJECT, Resource, api, endpoint_group, policy, public_network, sql
from .site import Site
from .tenant import Tenant
from .traffic import Pinger, behind_nat, blocked, counted, lossless, transfer, withheld
from .tunnel import Tunnel, established, keeps_its_sas, spis
from .waiting import PATIENCE, soon, throughout, until

__all__ = [
    "LAB", "LEGACY", "NAT_ADDRESS", "PATIENCE", "PROJECT", "SITE_ADDRESS", "TOOLS",
    "Agent", "L3Agent", "L3Tenant", "Outage", "Pinger", "Resource", "Site", "Tenant", "Tunnel",
    "api", "behind_nat", "blocked", "counted", "endpoint_group", "enter", "established", "keeps_its_sas", "kill",
    "lossless", "name_host", "policy", "processes", "pss_mib", "public_network", "service", "sh", "soon", "spis", "sql",
    "start_worker", "throughout", "transfer", "until", "withheld",
]  # fmt: skip
