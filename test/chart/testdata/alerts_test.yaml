# Each case asks for all that fires, so an alert that should be quiet fails it too.
rule_files:
  - ../../../deploy/chart/files/alerts.yaml
  - ../../../deploy/chart/files/gate-alerts.yaml
evaluation_interval: 1m
tests:
  - name: claims with a Warning
    interval: 1m
    input_series:
      - &agent {series: 'up{job="rwx-fsgroup", node="a"}', values: 1x50}
      # Two nodes report one claim, scraped as by the PodMonitor. One of them stops.
      - series: rwx_fsgroup_claim_warning{node="a", namespace="rwx-fsgroup", exported_namespace="team", persistentvolumeclaim="data", reason="NoAccess"}
        values: 1x3 stale
      - series: rwx_fsgroup_claim_warning{node="b", namespace="rwx-fsgroup", exported_namespace="team", persistentvolumeclaim="data", reason="NoAccess"}
        values: _ _ 1x18 stale
      - series: rwx_fsgroup_claim_warning{node="b", namespace="rwx-fsgroup", exported_namespace="ci", persistentvolumeclaim="data", reason="Drifted"}
        values: 1x20 stale
      - series: rwx_fsgroup_claim_warning{node="b", namespace="rwx-fsgroup", exported_namespace="ci", persistentvolumeclaim="old", reason="Refused"}
        values: 1x20 stale
      # These are scraped with honor_labels, or by a job that adds no namespace.
      - {series: 'rwx_fsgroup_claim_warning{node="c", namespace="lab", persistentvolumeclaim="share", reason="GroupConflict"}', values: 1x20 stale}
      - {series: 'rwx_fsgroup_claim_warning{node="c", namespace="lab", persistentvolumeclaim="homes", reason="UndoIncomplete"}', values: 1x20 stale}
      - {series: 'rwx_fsgroup_scopes_warned{node="c", state="GroupConflict"}', values: 1x20 0x5}
      # These pods can write anyway, so nobody is warned.
      - {series: 'rwx_fsgroup_scopes{node="d", state="GroupConflict"}', values: 9x25}
      - {series: 'rwx_fsgroup_scopes{node="a", state="WouldFix"}', values: 9x25}
    alert_rule_test:
      - eval_time: 5m
        alertname: RwxFsgroupPodDenied
        exp_alerts:
          - exp_labels: {namespace: team, persistentvolumeclaim: data, reason: NoAccess, severity: warning}
            exp_annotations:
              summary: A pod cannot use its volume, or some files in it.
              description: The claim team/data has the Warning NoAccess. `kubectl -n team describe volumeownerships` gives the cause and the remedy.
          - exp_labels: {namespace: ci, persistentvolumeclaim: data, reason: Drifted, severity: warning}
            exp_annotations:
              summary: A pod cannot use its volume, or some files in it.
              description: The claim ci/data has the Warning Drifted. `kubectl -n ci describe volumeownerships` gives the cause and the remedy.
    promql_expr_test:
      - {eval_time: 4m, expr: &firing 'count by (alertname, node, namespace, persistentvolumeclaim) (ALERTS{alertstate="firing"})'}
      - eval_time: 16m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="RwxFsgroupPodDenied", namespace="team", persistentvolumeclaim="data"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupPodDenied", namespace="ci", persistentvolumeclaim="data"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupVolumeNotFixed", namespace="ci", persistentvolumeclaim="old"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupVolumeNeedsDecision", namespace="lab", persistentvolumeclaim="share"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupVolumeNeedsDecision", namespace="lab", persistentvolumeclaim="homes"}'}
      - {eval_time: 22m, expr: *firing}

  - name: agents without claimMetrics
    interval: 1m
    input_series:
      - *agent
      - {series: 'rwx_fsgroup_scopes_warned{node="a", state="NoAccess"}', values: 2x20 0x5}
      - {series: 'rwx_fsgroup_scopes_warned{node="b", state="NoAccess"}', values: 0x25}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 16m
        expr: *firing
        exp_samples: [{value: 1, labels: '{alertname="RwxFsgroupNodeHasWarnings", node="a"}'}]
      - {eval_time: 22m, expr: *firing}

  - name: a stuck pass, a slow one, an idle node and a pass that has just begun
    interval: 1m
    input_series:
      - *agent
      - {series: 'rwx_fsgroup_passes_running{node="stuck"}', values: 0x10 1x20 0x5}
      - {series: 'rwx_fsgroup_entries_total{node="stuck", result="changed"}', values: 7x40}
      - {series: 'rwx_fsgroup_passes_running{node="slow"}', values: 1x40}
      - {series: 'rwx_fsgroup_entries_total{node="slow", result="changed"}', values: 0x40}
      - {series: 'rwx_fsgroup_entries_total{node="slow", result="already_right"}', values: 0+1x40}
      - {series: 'rwx_fsgroup_passes_running{node="idle"}', values: 0x40}
      - {series: 'rwx_fsgroup_entries_total{node="idle", result="changed"}', values: 7x40}
    promql_expr_test:
      - {eval_time: 20m, expr: *firing}
      - eval_time: 28m
        expr: *firing
        exp_samples: [{value: 1, labels: '{alertname="RwxFsgroupPassNotMoving", node="stuck"}'}]
      - {eval_time: 34m, expr: *firing}

  - name: the agents' own health
    interval: 1m
    input_series:
      - *agent
      - {series: 'rwx_fsgroup_config_last_reload_successful{node="a"}', values: 0x20 1x10}
      - {series: 'rwx_fsgroup_config_last_reload_successful{node="b"}', values: 0x20 1x10}
      - {series: 'rwx_fsgroup_api_errors_total{node="a"}', values: 0+3x20 60x10}
      - {series: 'rwx_fsgroup_api_errors_total{node="blip"}', values: 0x5 4x25}
      - {series: 'up{job="rwx-fsgroup", node="c"}', values: 0x20 1x10}
      - {series: 'up{job="another", node="d"}', values: 0x30}
    alert_rule_test:
      - eval_time: 18m
        alertname: RwxFsgroupAgentDown
        exp_alerts:
          - exp_labels: {node: c, severity: warning}
            exp_annotations:
              summary: An agent does not answer.
              description: Pods on c start as usual, but their new volumes may not be writable.
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 18m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="RwxFsgroupConfigRejected"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupAPIErrors", node="a"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupAgentDown", node="c"}'}
      - {eval_time: 29m, expr: *firing}

  - name: agents under another job name
    interval: 1m
    input_series:
      - {series: 'up{job="pods", node="a"}', values: 1x20}
      - {series: 'rwx_fsgroup_config_last_reload_successful{job="pods", node="a"}', values: 1x20}
    promql_expr_test:
      - {eval_time: 12m, expr: *firing}

  - name: no agent pods, until one is admitted
    interval: 1m
    input_series:
      - {series: 'up{job="rwx-fsgroup", node="a"}', values: _x15 1x5}
      - {series: 'up{job="another", node="a"}', values: 1x20}
    alert_rule_test:
      - eval_time: 12m
        alertname: RwxFsgroupAgentDown
        exp_alerts:
          - exp_labels: {job: rwx-fsgroup, severity: warning}
            exp_annotations:
              summary: An agent does not answer.
              description: Prometheus finds no agent at all. Pods start as usual, but their new volumes may not be writable.
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - {eval_time: 16m, expr: *firing}

  - name: the gate
    interval: 1m
    input_series:
      - *agent
      - {series: 'rwx_fsgroup_gate_waiting_pods{node="a"}', values: 2x12 0x40}
      - {series: 'rwx_fsgroup_gate_requests_total{node="a", result="expired"}', values: 0x5 1x45}
      - {series: 'rwx_fsgroup_gate_requests_total{node="b", result="held"}', values: 0+1x50}
      - {series: 'rwx_fsgroup_gate_connected{node="a"}', values: 1x50}
      - {series: 'rwx_fsgroup_gate_connected{node="b"}', values: 1 0x12 1x40}
      - {series: 'rwx_fsgroup_gate_connected{node="without-nri"}', values: 0x50}
      - {series: 'rwx_fsgroup_gate_connected{node="replaced", pod="old"}', values: 1 stale}
      - {series: 'rwx_fsgroup_gate_connected{node="replaced", pod="new"}', values: _ 0x12 1x40}
    promql_expr_test:
      - {eval_time: 2m, expr: *firing}
      - eval_time: 12m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="RwxFsgroupPodsWaiting", node="a"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupHoldExpired", node="a"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupGateDisconnected", node="b"}'}
          - {value: 1, labels: '{alertname="RwxFsgroupGateDisconnected", node="replaced"}'}
      - {eval_time: 45m, expr: *firing}
