# Kolla-Ansible's variables for the image of packaging/kolla/Dockerfile. Copy this file into /etc/kolla/globals.d.
neutron_ovn_vpn_agent_image_full: registry.example.org/neutron-ovn-vpn-agent:0.1.0

# Kolla's own check looks for the agent's sockets, and cannot see those of a process with file capabilities.
neutron_ovn_vpn_agent_healthcheck_test:
  - CMD-SHELL
  - >-
    neutron-ovn-vpn-agent health --liveness
    --config-file /etc/neutron/neutron.conf --config-file /etc/neutron/neutron_ovn_vpn_agent.ini
