"""Loaded by the lab's Neutron processes, which otherwise spend much of their time collecting garbage."""

import gc
import os

# That release's API leaves database connections to the collector, and would run out of them.
if os.environ.get("OPENSTACK") != "2024.1":
    gc.set_threshold(200_000, 20, 100)
