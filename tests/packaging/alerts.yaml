# For `promtool test rules`. Each case lists all that fires, so a rule that fires wrongly fails it too.
rule_files: [../../etc/prometheus/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy agent, with connections that are down on purpose
    interval: 1m
    input_series:
      - {series: 'up{job="vpn", instance="gw1"}', values: 1x60}
      - {series: 'up{job="other", instance="gw1"}', values: 0x60}
      - {series: 'neutron_vpn_ready{job="vpn", instance="gw1"}', values: 1x60}
      - {series: 'neutron_vpn_link_up{link="ovs"}', values: 1x60}
      - {series: neutron_vpn_heartbeat_lag, values: 1x60}
      - {series: 'neutron_vpn_ownership_changes_total{kind="failover"}', values: 2x60}
      - {series: neutron_vpn_routers_arrived_total, values: 2x60}
      - {series: neutron_vpn_drained, values: 0x10 1x50}
      - {series: neutron_vpn_last_sync_age_seconds, values: 1000x60}
      - {series: 'neutron_vpn_rpc_errors_total{call="services"}', values: 0x20 1x40}
      - {series: 'neutron_vpn_pass_errors_total{kind="full"}', values: 0x20 1x40}
      - {series: 'neutron_vpn_connection_state{connection="a", status="ACTIVE", reason="none"}', values: 1x60}
      - {series: 'neutron_vpn_connection_state{connection="b", status="DOWN", reason="disabled"}', values: 1x60}
      - {series: 'neutron_vpn_connection_state{connection="c", status="DOWN", reason="waiting-for-peer"}', values: 1x60}
      - {series: 'neutron_vpn_connection_state{connection="d", status="DOWN", reason="connecting"}', values: 1x3 stale}
      - {series: 'neutron_vpn_connection_up{connection="a"}', values: 1x60}
      - {series: 'neutron_vpn_connection_bytes_total{connection="a", direction="out"}', values: 0+100x60}
      - {series: 'neutron_vpn_connection_bytes_total{connection="a", direction="in"}', values: 0+100x60}
      - {series: 'neutron_vpn_connection_up{connection="idle"}', values: 1x60}
      - {series: 'neutron_vpn_connection_bytes_total{connection="idle", direction="out"}', values: 5x60}
      - {series: 'neutron_vpn_connection_bytes_total{connection="idle", direction="in"}', values: 5x60}
    promql_expr_test:
      - expr: &fired count by (alertname, connection, router) (last_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples: []

  - name: an agent that has gone
    interval: 1m
    input_series:
      - {series: 'up{job="vpn", instance="gw1"}', values: 1x4 0x55}
      - {series: 'neutron_vpn_ready{job="vpn", instance="gw1"}', values: 1x4 stale}
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{labels: '{alertname="NeutronVpnAgentDown"}', value: 1}]

  - name: an agent that is cut off and failing
    interval: 1m
    input_series:
      - {series: neutron_vpn_ready, values: 0x60}
      - {series: 'neutron_vpn_link_up{link="rabbitmq"}', values: 0x60}
      - {series: neutron_vpn_heartbeat_lag, values: 2x60}
      - {series: neutron_vpn_last_sync_age_seconds, values: 900+60x60}
      - {series: 'neutron_vpn_rpc_errors_total{call="status"}', values: 0+1x60}
      - {series: 'neutron_vpn_pass_errors_total{kind="full"}', values: 0+1x60}
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="NeutronVpnAgentNotReady"}', value: 1}
          - {labels: '{alertname="NeutronVpnLinkDown"}', value: 1}
          - {labels: '{alertname="NeutronVpnHeartbeatLate"}', value: 1}
          - {labels: '{alertname="NeutronVpnSyncStale"}', value: 1}
          - {labels: '{alertname="NeutronVpnCallsFailing"}', value: 1}
          - {labels: '{alertname="NeutronVpnPassesFailing"}', value: 1}

  - name: a connection whose reason changes while it stays down
    interval: 1m
    input_series:
      - series: neutron_vpn_connection_state{instance="gw1", project="p", connection="a", status="DOWN", reason="dead-peer"}
        values: 1x5 stale
      - series: neutron_vpn_connection_state{instance="gw1", project="p", connection="a", status="ERROR", reason="unresolved-peer"}
        values: _x6 1x10
    alert_rule_test:
      - {alertname: NeutronVpnConnectionDown, eval_time: 9m, exp_alerts: []}
      - alertname: NeutronVpnConnectionDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: gw1, project: p, connection: a}
            exp_annotations:
              summary: VPN connection a of project p is down.
              action: Run `neutron-ovn-vpn-agent status a` on gw1.

  - name: a fault on the host gives one alert for the router
    interval: 1m
    input_series:
      - {series: 'neutron_vpn_connection_state{router="r", connection="a", reason="port-not-bound"}', values: 1x7}
      - {series: 'neutron_vpn_connection_state{router="r", connection="b", reason="local-failure"}', values: 1x7}
      - {series: 'neutron_vpn_connection_state{router="s", connection="c", reason="no-response"}', values: 1x7}
    promql_expr_test:
      - expr: *fired
        eval_time: 7m
        exp_samples: [{labels: '{alertname="NeutronVpnRouterBroken", router="r"}', value: 1}]

  - name: traffic that gets no answer
    interval: 1m
    input_series:
      - {series: 'neutron_vpn_connection_up{connection="a"}', values: 1x60}
      - {series: 'neutron_vpn_connection_bytes_total{connection="a", direction="out"}', values: 0+100x60}
      - {series: 'neutron_vpn_connection_bytes_total{connection="a", direction="in"}', values: 7x60}
    promql_expr_test:
      - expr: *fired
        eval_time: 1h
        exp_samples: [{labels: '{alertname="NeutronVpnTrafficOneWay", connection="a"}', value: 1}]

  - name: warnings
    interval: 1m
    input_series:
      - {series: 'neutron_vpn_connection_warning{connection="a", kind="in-the-clear"}', values: 1x20}
      - {series: 'neutron_vpn_connection_warning{connection="b", kind="narrowed"}', values: 1x20}
      - {series: 'neutron_vpn_connection_warning{connection="c", kind="overlap"}', values: 1x20}
    promql_expr_test:
      - expr: *fired
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="NeutronVpnTrafficInTheClear", connection="a"}', value: 1}
          - {labels: '{alertname="NeutronVpnConnectionDegraded", connection="b"}', value: 1}

  - name: stale daemons give one alert for the agent
    interval: 1m
    input_series:
      - {series: 'neutron_vpn_daemon_stale{instance="gw1", router="r", version="5.9.8"}', values: 1x70}
      - {series: 'neutron_vpn_daemon_stale{instance="gw1", router="s", version="5.9.8"}', values: 1x70}
      - {series: 'neutron_vpn_daemon_stale{instance="gw2", router="t", version="6.0.1"}', values: 0x70}
    promql_expr_test:
      - expr: *fired
        eval_time: 70m
        exp_samples: [{labels: '{alertname="NeutronVpnDaemonStale"}', value: 1}]

  - name: a failover, and a drain that was forgotten
    interval: 1m
    input_series:
      - {series: 'neutron_vpn_router_fenced{instance="gw1", router="r", cause="cut-off"}', values: 1x400}
      - {series: 'neutron_vpn_ownership_changes_total{instance="gw2", kind="failover"}', values: 0x380 1x20}
      - {series: 'neutron_vpn_routers_arrived_total{instance="gw2"}', values: 0x380 1x20}
      - {series: 'neutron_vpn_drained{instance="gw3"}', values: 1x400}
    promql_expr_test:
      - expr: *fired
        eval_time: 400m
        exp_samples:
          - {labels: '{alertname="NeutronVpnRouterFenced", router="r"}', value: 1}
          - {labels: '{alertname="NeutronVpnFailedOver"}', value: 1}
          - {labels: '{alertname="NeutronVpnRoutersMoved"}', value: 1}
          - {labels: '{alertname="NeutronVpnStillDrained"}', value: 1}

  - name: three drops in an hour are flapping, unless someone asked for them
    interval: 1m
    input_series:
      - {series: 'neutron_vpn_connection_up{connection="a"}', values: 1x105}
      - {series: 'neutron_vpn_connection_up{connection="b"}', values: 1x105}
      - {series: 'neutron_vpn_connection_drops_total{connection="a", reason="peer-closed"}', values: 0x80 1x5 2x20}
      - {series: 'neutron_vpn_connection_drops_total{connection="a", reason="expired"}', values: _x90 1x15}
      - {series: 'neutron_vpn_connection_drops_total{connection="b", reason="peer-closed"}', values: 40x80 41x5 42x20}
      - {series: 'neutron_vpn_connection_drops_total{connection="c", reason="reset"}', values: 0+1x105}
    promql_expr_test:
      - expr: *fired
        eval_time: 100m
        exp_samples: [{labels: '{alertname="NeutronVpnConnectionFlapping", connection="a"}', value: 1}]
