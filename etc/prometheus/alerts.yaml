# Alert rules for neutron-ovn-vpn-agent. They work under any job name.
groups:
  - name: neutron-vpn-agent
    rules:
      - alert: NeutronVpnAgentDown
        expr: up == 0 and on (job, instance) last_over_time(neutron_vpn_ready[1d])
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The VPN agent on {{ $labels.instance }} does not answer.
          action: Start it. Until then nothing repairs its tunnels or applies changes.

      - alert: NeutronVpnAgentNotReady
        expr: neutron_vpn_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The VPN agent on {{ $labels.instance }} is not ready.
          action: Run `neutron-ovn-vpn-agent health` there for the cause.

      - alert: NeutronVpnLinkDown
        expr: neutron_vpn_link_up == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The VPN agent on {{ $labels.instance }} cannot reach {{ $labels.link }}.
          action: Run `neutron-ovn-vpn-agent status` there for the error.

      # Neutron lets an agent be one step behind.
      - alert: NeutronVpnHeartbeatLate
        expr: neutron_vpn_heartbeat_lag > 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Neutron may count the VPN agent on {{ $labels.instance }} as dead.
          action: Check that the Southbound database has a leader and takes the agent's writes.

      # Four times the default [vpnagent] resync_interval. Drop this rule if that is 0.
      - alert: NeutronVpnSyncStale
        expr: neutron_vpn_last_sync_age_seconds > 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The VPN agent on {{ $labels.instance }} has not heard from Neutron for an hour.
          action: Check Neutron's RPC server and RabbitMQ.

      # The wait is longer than the window, so that one error alone never fires these two.
      - alert: NeutronVpnCallsFailing
        expr: increase(neutron_vpn_rpc_errors_total[15m]) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.call }} call from {{ $labels.instance }} to Neutron keeps failing.
          action: Read the logs of the agent and of Neutron's RPC server.

      - alert: NeutronVpnPassesFailing
        expr: increase(neutron_vpn_pass_errors_total[15m]) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: The VPN agent on {{ $labels.instance }} keeps failing to configure a router.
          action: Its log names the router and the step.

  - name: neutron-vpn-ownership
    rules:
      - alert: NeutronVpnRouterFenced
        expr: neutron_vpn_router_fenced or increase(neutron_vpn_ownership_changes_total{kind="fence"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The VPN agent on {{ $labels.instance }} has silenced a router that may have moved.
          action: Check that chassis's networks. `neutron-ovn-vpn-agent status` there gives the cause.

      - alert: NeutronVpnFailedOver
        expr: increase(neutron_vpn_ownership_changes_total{kind=~"failover|mend"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The VPN agent on {{ $labels.instance }} has taken over routers that had no working chassis.
          action: Its log names them. Once the other chassis is mended, run `neutron-ovn-vpn-agent rebalance`.

      - alert: NeutronVpnRoutersMoved
        expr: increase(neutron_vpn_routers_arrived_total[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: Routers have moved to {{ $labels.instance }}.
          action: None if that was planned. The agent's log names them.

      - alert: NeutronVpnStillDrained
        expr: neutron_vpn_drained == 1
        for: 6h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} is drained, and cannot take over from another chassis."
          action: Run `neutron-ovn-vpn-agent undrain` there when the work is done.

  # The reason is dropped from the labels: each change of it would restart the wait.
  - name: neutron-vpn-connections
    rules:
      # Often the tenant's or the peer's to mend.
      - alert: NeutronVpnConnectionDown
        expr: max without (status, reason) (neutron_vpn_connection_state{reason!~"none|disabled|waiting-for-peer"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: VPN connection {{ $labels.connection }} of project {{ $labels.project }} is down.
          action: Run `neutron-ovn-vpn-agent status {{ $labels.connection }}` on {{ $labels.instance }}.

      # `increase` misses the drop with which a series begins, so a series that is new counts whole.
      - alert: NeutronVpnConnectionFlapping
        expr: |
          sum without (reason) (
            neutron_vpn_connection_drops_total{reason!~"reset|edited|disabled"}
              unless neutron_vpn_connection_drops_total offset 1h
              and ignoring (reason) neutron_vpn_connection_up offset 1h
            or increase(neutron_vpn_connection_drops_total{reason!~"reset|edited|disabled"}[1h])
          ) >= 3
        labels:
          severity: warning
        annotations:
          summary: VPN connection {{ $labels.connection }} of project {{ $labels.project }} keeps dropping.
          action: Run `neutron-ovn-vpn-agent history {{ $labels.connection }}` on {{ $labels.instance }}.

      # Always the operator's to mend.
      - alert: NeutronVpnRouterBroken
        expr: count without (connection, status, reason) (neutron_vpn_connection_state{reason=~"local-failure|port-not-bound"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: A fault on {{ $labels.instance }} keeps the VPN of router {{ $labels.router }} down.
          action: Run `neutron-ovn-vpn-agent status {{ $labels.router }}` there.

      - alert: NeutronVpnTrafficInTheClear
        expr: neutron_vpn_connection_warning{kind="in-the-clear"}
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Some traffic for VPN connection {{ $labels.connection }} leaves in the clear.
          action: Run `neutron-ovn-vpn-agent status {{ $labels.connection }}` on {{ $labels.instance }} for the subnet.

      # The delay leaves time for a planned restart after an update.
      - alert: NeutronVpnDaemonStale
        expr: count without (router, program, version) (neutron_vpn_daemon_stale == 1)
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} IPsec daemons on {{ $labels.instance }} run replaced files, or outside the sandbox."
          action: Run `neutron-ovn-vpn-agent restart-daemons --stale` there.

      - alert: NeutronVpnConnectionDegraded
        expr: neutron_vpn_connection_warning{kind=~"missing-pair|narrowed|outside-policy"}
        for: 15m
        labels:
          severity: info
        annotations:
          summary: VPN connection {{ $labels.connection }} is up, with the warning {{ $labels.kind }}.
          action: Run `neutron-ovn-vpn-agent status {{ $labels.connection }}` on {{ $labels.instance }}.

      - alert: NeutronVpnTrafficOneWay
        expr: |
          neutron_vpn_connection_up == 1
            and ignoring (direction) rate(neutron_vpn_connection_bytes_total{direction="out"}[15m]) > 0
            and ignoring (direction) rate(neutron_vpn_connection_bytes_total{direction="in"}[15m]) == 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: VPN connection {{ $labels.connection }} sends and receives nothing back.
          action: Check the peer's routes, and that ESP and UDP port 4500 pass in both directions.
