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
        # It passes while the control plane is down. No tunnel is rekeyed during a restart, so it is patient.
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

# The kernel carries the tunnels while the agent's pod is replaced.
# Those through NAT also need a socket, which this holds.
extraObjects:
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata:
      name: neutron-ovn-vpn-nat-ports
    spec:
      # An upgrade must not replace this pod and the agent's at the same time.
      updateStrategy:
        type: OnDelete
      selector:
        matchLabels: &labels
          application: neutron
          component: ovn-vpn-nat-ports
      template:
        metadata:
          labels: *labels
        spec:
          nodeSelector:
            "{{ .Values.labels.ovs.node_selector_key }}": "{{ .Values.labels.ovs.node_selector_value }}"
          tolerations:
            - operator: Exists
          automountServiceAccountToken: false
          containers:
            - name: nat-ports
              image: "{{ .Values.images.tags.neutron_ovn_vpn }}"
              imagePullPolicy: "{{ .Values.images.pull_policy }}"
              command: [neutron-ovn-vpn-agent, hold-nat-ports]
              securityContext:
                privileged: true
                readOnlyRootFilesystem: true
              volumeMounts:
                - name: host-run-netns
                  mountPath: /run/netns
                  mountPropagation: HostToContainer
          volumes:
            - name: host-run-netns
              hostPath:
                path: /run/netns
                type: DirectoryOrCreate
