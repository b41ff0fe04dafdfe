"""The RPM's files and scripts. Debian's rpm installs it in a Debian root, so its dependencies are only read."""

import shlex

import pytest

from lab.shipping import BUILT, NAME, ROOT, inside, output, stand_in_for_systemd, writable_copy

pytestmark = pytest.mark.shipping

PACKAGE = f"{NAME}-rs"
UNITS = f"{NAME}.service neutron-l3-vpn-agent.service"
CONFIG = "/etc/neutron/neutron_ovn_vpn_agent.ini"
DATABASE = "/var/lib/rpm"
RPM = f"rpm --root {ROOT} --dbpath {DATABASE}"
RDO = "openstack-neutron-vpnaas-ovn-vpn-agent"
RDO_SPEC = f"""Name: {RDO}
Version: 1
Release: 1
Summary: A stand-in
License: none
BuildArch: noarch
%description
%install
install -D /dev/null %{{buildroot}}/usr/bin/{NAME}
install -D /dev/null %{{buildroot}}{CONFIG}
%files
/usr/bin/{NAME}
%config(noreplace) %attr(0640, root, neutron) {CONFIG}
"""
# `dnf swap` makes one transaction of an erasure and an installation, which the rpm command cannot.
SWAP = f"""import os, rpm, sys
rpm.addMacro("_dbpath", "{DATABASE}")
transaction, file = rpm.TransactionSet("{ROOT}"), sys.argv[1]
transaction.addErase("{RDO}")
transaction.addInstall(file, file, "i")
transaction.order()
sys.exit(transaction.run(lambda event, *_: os.open(file, 0) if event == rpm.RPMCALLBACK_INST_OPEN_FILE else None, 0))
"""


@pytest.fixture
def package():
    (file,) = (BUILT / "rpm").glob("*.rpm")
    return file


@pytest.fixture
def asked(agent):
    """A root with no trace of Neutron. Gives what the scripts ask of systemd."""
    with writable_copy("deb", agent):
        inside(f"dpkg --purge {PACKAGE}; userdel neutron; rm -r /etc/neutron /var/lib/neutron")
        # rpm sets the scripts' PATH itself.
        yield stand_in_for_systemd("/usr/sbin")


def test_it_asks_for_nothing_that_el9_lacks(asked, package):
    needs = output(f"{RPM} --query --package --requires {package}").splitlines()
    glibcs = [need.split("GLIBC_")[1].split(")")[0] for need in needs if "GLIBC_" in need]
    assert max(tuple(map(int, glibc.split("."))) for glibc in glibcs) <= (2, 34)
    assert {need.split("(")[0] for need in needs if ".so." in need} == {"libc.so.6", "libgcc_s.so.1", "libm.so.6"}
    assert {"nftables", "(libreswan or strongswan)"} <= set(needs)


def test_it_is_installed_upgraded_and_removed(asked, package):
    output(f"{RPM} --install --nodeps {package}")
    assert asked() == []
    assert output(f"{RPM} --verify --nodeps {PACKAGE}") == ""
    assert inside(f"stat -c '%U:%G %a' /var/lib/neutron {CONFIG}").splitlines() == [
        "neutron:neutron 750",
        "root:neutron 640",
    ]
    assert inside(f"/usr/bin/{NAME} --version").startswith(NAME)
    inside(f"ls /usr/share/licenses/{PACKAGE}/LICENSE /usr/share/zsh/site-functions/_{NAME}")

    inside(f"echo '# edited' >{CONFIG}")
    output(f"{RPM} --reinstall --nodeps {package}")
    assert asked() == [f"try-restart {UNITS}"]
    assert inside(f"cat {CONFIG}") == "# edited"

    output(f"{RPM} --erase {PACKAGE}")
    assert asked() == [f"disable --now {UNITS}"]
    assert inside(f"test ! -e /usr/bin/{NAME}; cat {CONFIG}.rpmsave") == "# edited"


def test_a_swap_with_rdos_package_keeps_the_operators_file(asked, package, tmp_path):
    (tmp_path / "spec").write_text(RDO_SPEC)
    output(f"rpmbuild -bb --define '_topdir {tmp_path}' --define '_dbpath {tmp_path}/db' {tmp_path}/spec")
    inside("groupadd neutron")
    output(f"{RPM} --install --nodeps {tmp_path}/RPMS/noarch/*.rpm")
    inside(f"echo '# edited' >{CONFIG}")
    assert f"{RDO} conflicts with {PACKAGE}" in output(f"! {RPM} --install {package}")

    output(f"/usr/bin/python3 -c {shlex.quote(SWAP)} {package}")
    assert output(f"{RPM} --query --all --queryformat '%{{NAME}} '") == PACKAGE
    assert inside(f"cat {CONFIG}") == "# edited"
    assert inside(f"/usr/bin/{NAME} --version").startswith(NAME)
