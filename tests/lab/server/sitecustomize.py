"""Loaded by the lab's Neutron processes, which otherwise spend much of their time collecting garbage."""

import gc

gc.set_threshold(200_000, 20, 100)
