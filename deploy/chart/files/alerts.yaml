# A plain Prometheus rule file. It expects job="rwx-fsgroup" and a node label.
groups:
  - name: rwx-fsgroup
    rules:
      - alert: RwxFsgroupVolumeNeedsDecision
        expr: sum by (node, state) (rwx_fsgroup_scopes_warned{state=~"NeedsConsent|GroupConflict|Private|InvalidAnnotation"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A volume is left without its fsGroup until someone decides.
          description: >-
            {{ $value }} on {{ $labels.node }} in the state {{ $labels.state }}.
            `nodeagent status` in that node's agent names each, with its remedy.

      - alert: RwxFsgroupVolumeNotFixed
        expr: sum by (node, state) (rwx_fsgroup_scopes_warned{state=~"Partial|Refused|Failed|Stalled"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The storage refused, failed or did not answer.
          description: >-
            {{ $value }} on {{ $labels.node }} in the state {{ $labels.state }}.
            `nodeagent status` in that node's agent names each, with its cause.

      - alert: RwxFsgroupPassNotMoving
        expr: >-
          sum by (node) (min_over_time(rwx_fsgroup_passes_running[10m])) > 0
          and sum by (node) (rate(rwx_fsgroup_entries_total[10m])) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A pass is running but reaches no entries.
          description: No pass on {{ $labels.node }} has moved for 15 minutes. Check the node's connection to the storage.

      - alert: RwxFsgroupConfigRejected
        expr: count(rwx_fsgroup_config_last_reload_successful == 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The config file is broken.
          description: >-
            {{ $value }} of the agents keep their last good settings, and would not start again.
            `nodeagent config` names the line.

      - alert: RwxFsgroupAPIErrors
        expr: sum by (node) (rate(rwx_fsgroup_api_errors_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: An agent's calls to the API server keep failing.
          description: New volumes on {{ $labels.node }} may be left unfixed. The agent's log names the error.

      - alert: RwxFsgroupAgentDown
        expr: max by (node) (up{job="rwx-fsgroup"}) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An agent does not answer.
          description: Pods on {{ $labels.node }} start as usual, but their new volumes may not be writable.
