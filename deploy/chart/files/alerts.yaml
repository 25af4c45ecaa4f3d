# A plain Prometheus rule file. It expects job="rwx-fsgroup" and a node label.
#
# Where a scrape adds the agent's own namespace, Prometheus renames the claim's to
# exported_namespace, and label_replace puts it back. max makes one alert of a claim
# that several nodes report.
groups:
  - name: rwx-fsgroup
    rules:
      - alert: RwxFsgroupPodDenied
        expr: >-
          max by (namespace, persistentvolumeclaim, reason) (label_replace(
          rwx_fsgroup_claim_warning{reason=~"NoAccess|Drifted"},
          "namespace", "$1", "exported_namespace", "(.+)"))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A pod cannot use its volume, or some files in it.
          description: >-
            The claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has the Warning {{ $labels.reason }}.
            `kubectl -n {{ $labels.namespace }} describe volumeownerships` gives the cause and the remedy.

      - alert: RwxFsgroupVolumeNotFixed
        expr: >-
          max by (namespace, persistentvolumeclaim, reason) (label_replace(
          rwx_fsgroup_claim_warning{reason=~"Partial|Refused|Failed|Stalled"},
          "namespace", "$1", "exported_namespace", "(.+)"))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The storage refused, failed or did not answer.
          description: >-
            The claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has the Warning {{ $labels.reason }}.
            `kubectl -n {{ $labels.namespace }} describe volumeownerships` gives the cause and the remedy.

      # Every other reason, such as NeedsConsent, GroupConflict or UndoIncomplete.
      - alert: RwxFsgroupVolumeNeedsDecision
        expr: >-
          max by (namespace, persistentvolumeclaim, reason) (label_replace(
          rwx_fsgroup_claim_warning{reason!~"NoAccess|Drifted|Partial|Refused|Failed|Stalled"},
          "namespace", "$1", "exported_namespace", "(.+)"))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A volume is left as it is until someone decides.
          description: >-
            The claim {{ $labels.namespace }}/{{ $labels.persistentvolumeclaim }} has the Warning {{ $labels.reason }}.
            `kubectl -n {{ $labels.namespace }} describe volumeownerships` gives the cause and the remedy.

      # For an agent without the setting claimMetrics, whose Warnings the rules above cannot see.
      - alert: RwxFsgroupNodeHasWarnings
        expr: sum by (node, state) (rwx_fsgroup_scopes_warned) > 0 unless on (node) rwx_fsgroup_claim_warning
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Volumes on a node need attention.
          description: >-
            {{ $value }} on {{ $labels.node }} in the state {{ $labels.state }}.
            `kubectl get volumeownerships -A` names them, and with the setting claimMetrics the alerts do.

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

      # A DaemonSet whose pods are not admitted leaves nothing to scrape, hence absent.
      # Agents that are scraped under another job name are not absent.
      - alert: RwxFsgroupAgentDown
        expr: >-
          max by (node) (up{job="rwx-fsgroup"}) == 0
          or (absent(up{job="rwx-fsgroup"}) unless on () rwx_fsgroup_config_last_reload_successful)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: An agent does not answer.
          description: >-
            {{ if $labels.node }}Pods on {{ $labels.node }}{{ else }}Prometheus finds no agent at all. Pods{{ end }}
            start as usual, but their new volumes may not be writable.
