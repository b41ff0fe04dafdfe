# OpenStack-Ansible's variables for the packaged agent. Add them to /etc/openstack_deploy/user_variables.yml.
# The role writes its own unit, which hides the package's. These give it that unit's settings, whose reasons are there.
neutron_ovn_vpn_agent_init_overrides:
  Unit:
    StartLimitIntervalSec: 0
  Service:
    Type: notify
    ExecStart: >-
      /usr/bin/neutron-ovn-vpn-agent
      --config-file /etc/neutron/neutron.conf --config-file /etc/neutron/neutron_ovn_vpn_agent.ini
    WatchdogSec: 60
    KillMode: process
    OOMPolicy: continue
    TasksMax: infinity
    LimitNOFILE: 65536
    Delegate: cpu pids
    AmbientCapabilities: &vpn_agent_capabilities >-
      CAP_NET_ADMIN CAP_SYS_ADMIN CAP_NET_BIND_SERVICE CAP_NET_RAW CAP_DAC_OVERRIDE CAP_SETPCAP CAP_KILL CAP_SYS_PTRACE
    CapabilityBoundingSet: *vpn_agent_capabilities
    NoNewPrivileges: "yes"
