# For OpenStack-Helm's neutron chart, after its own values_overrides/neutron/ovn_vpn.yaml.
---
images:
  tags:
    # Replace this with the name under which you pushed the image.
    neutron_ovn_vpn: neutron-ovn-vpn-agent:latest

manifests:
  # ovn_vpn.yaml turns it off, which leaves nobody to answer the agent's calls.
  deployment_rpc_server: true

conf:
  ovn_vpn_agent:
    vpnagent:
      # OvnLibreSwanDriver for an image built with IPSEC=libreswan.
      vpn_device_driver: neutron_vpnaas.services.vpn.device_drivers.ovn_ipsec.OvnStrongSwanDriver

pod:
  probes:
    ovn_vpn_agent:
      ovn_vpn_agent:
        # The chart merges `params` over its own probes, which need Python.
        readiness:
          enabled: true
          params:
            exec:
              command:
                - neutron-ovn-vpn-agent
                - health
                - --config-file=/etc/neutron/neutron.conf
                - --config-file=/etc/neutron/neutron_vpnaas.conf
                - --config-file=/etc/neutron/neutron_ovn_vpn_agent.ini
            initialDelaySeconds: 2
            periodSeconds: 10
            timeoutSeconds: 10
        # It passes while the control plane is down. A restart drops every tunnel, so it is patient.
        liveness:
          enabled: true
          params:
            exec:
              command:
                - neutron-ovn-vpn-agent
                - health
                - --liveness
                - --config-file=/etc/neutron/neutron.conf
                - --config-file=/etc/neutron/neutron_vpnaas.conf
                - --config-file=/etc/neutron/neutron_ovn_vpn_agent.ini
            initialDelaySeconds: 10
            periodSeconds: 30
            timeoutSeconds: 15
            failureThreshold: 4
