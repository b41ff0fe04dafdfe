"""The binaries that `tests/packaging/build` makes with `cargo install` and for aarch64 work."""

import pytest

from lab import LAB, Tunnel, established
from lab.shipping import BUILT, NAME, output


@pytest.mark.shipping
def test_the_binary_from_cargo_install_carries_traffic(reconfigure, agent, tenant, vm):
    agent.wipe()
    reconfigure(command=str(BUILT / "bin" / NAME))
    tunnel = established(Tunnel(tenant), vm)
    assert agent.shown(tunnel)["status"] == "ACTIVE"


@pytest.mark.shipping
def test_the_aarch64_build_runs(tmp_path):
    program = f"qemu-aarch64 -L /usr/aarch64-linux-gnu {BUILT}/aarch64/bin/{NAME}"
    assert output(f"{program} --version").startswith(f"{NAME} ")
    assert "is valid" in output(f"{program} check-config --config-file {LAB}/gw1/agent.conf")
    (tmp_path / "bad").write_text("[DEFAULT]\ndebug = perhaps\n")
    assert "perhaps" in output(f"! {program} check-config --config-file {tmp_path}/bad")
    assert output(f"dpkg-deb --field {BUILT}/aarch64/*.deb Architecture") == "arm64"
