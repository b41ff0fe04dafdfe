"""Waiting on conditions."""

import os
import time

# Seconds that an agent gets for any one change. Raise it for the Python agent.
PATIENCE = float(os.environ.get("PATIENCE", 15))


def until(condition, seconds, what, pause=0.02):
    """Waits for a true value and returns the seconds that it took."""
    start = time.monotonic()
    while not condition():
        if time.monotonic() - start > seconds:
            raise AssertionError(f"not within {seconds} s: {what}")
        time.sleep(pause)
    return time.monotonic() - start


def throughout(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert condition(), f"did not hold for {seconds} s: {what}"
        time.sleep(0.2)


def soon(condition, what, extra=0):
    return until(condition, PATIENCE + extra, what, pause=0.2)
