# packaging/build-rpm lays the files out, and defines agent_version and agent_files.
%global units neutron-ovn-vpn-agent.service neutron-l3-vpn-agent.service
# The binary is already stripped, and may be for another processor.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
# A host in FIPS mode refuses MD5.
%global _binary_filedigest_algorithm 8

Name: neutron-ovn-vpn-agent-rs
Version: %{agent_version}
Release: 1
Summary: OpenStack Neutron OVN VPN agent
License: Apache-2.0
Requires: nftables
Requires: (libreswan or strongswan)
Requires(pre): coreutils shadow-utils
Recommends: ca-certificates
# RDO's package has a program of the same name. With Obsoletes, any dnf upgrade would swap the agents.
Conflicts: openstack-neutron-vpnaas-ovn-vpn-agent

%description
Turns Neutron's VPNaaS objects into site-to-site IPsec tunnels on an OVN
gateway chassis, with strongSwan or Libreswan. It reads the Python agent's
configuration files.

%install
cp -a '%{agent_files}/.' '%{buildroot}'

%pre
getent group neutron >/dev/null || groupadd --system neutron
getent passwd neutron >/dev/null ||
    useradd --system --gid neutron --home-dir /var/lib/neutron --shell /sbin/nologin neutron
# Neutron's own packages may own these, and rpm refuses a second owner with another mode.
[ -e /var/lib/neutron ] || install -d -o neutron -g neutron -m 0750 /var/lib/neutron
[ -e /etc/neutron ] || install -d -g neutron -m 0750 /etc/neutron

%preun
# The agent stops on removal, and not for an upgrade. Its tunnels stay up either way.
[ "$1" -ne 0 ] || systemctl disable --now %{units} || :

%postun
# On an upgrade, the new agent adopts the running daemons.
if [ "$1" -ne 0 ] && [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    systemctl try-restart %{units} || :
fi

%files
/usr/bin/neutron-ovn-vpn-agent
/usr/lib/systemd/system/*.service
/usr/share/neutron-ovn-vpn-agent
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/%{name}
%doc /usr/share/man/man1/*
%license /usr/share/licenses/%{name}
# RDO's package owns this too, so the operator's file stays in place through a swap.
%config(noreplace) %attr(0640, root, neutron) /etc/neutron/neutron_ovn_vpn_agent.ini
