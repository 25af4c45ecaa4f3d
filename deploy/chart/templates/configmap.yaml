apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rwx-fsgroup.metadata" . | nindent 2 }}
    app.kubernetes.io/component: config
data:
  # Running agents take an edit without a restart.
  config.yaml: |
    {{- with .Values.config }}
    {{- range $i, $entry := .overrides }}
    {{- if and (not $entry.match) (lt (add1 $i) (len $.Values.config.overrides)) }}
    {{- fail (printf "config.overrides[%d] has no match, so it applies to every volume and hides the entries after it; move it to the end" $i) }}
    {{- end }}
    {{- end }}
    # Fix; OptIn, for annotated volumes only; or Audit, which writes to none.
    mode: {{ .mode }}
    # Safe leaves private files alone. Kubelet changes all that kubelet would.
    rule: {{ .rule }}
    # OptIn: a hand-made PersistentVolume needs an annotation. Fix: none does.
    staticVolumes: {{ .staticVolumes }}
    {{- /* Under --reuse-values, an older release's values lack the keys that dig reads. */}}
    # Correct new files as pods write them, and rescan such volumes this often (0 is never).
    maintain: {{ dig "maintain" false . }}
    rescanInterval: {{ dig "rescanInterval" "24h" . }}
    ignoreNamespaces: {{ toJson .ignoreNamespaces }}
    ignoreDrivers: {{ toJson .ignoreDrivers }}
    # For these drivers, handle all that kubelet skips, fsGroupPolicy None too.
    takeOverDrivers: {{ toJson .takeOverDrivers }}
    # Names or globs to leave, beside .snapshot, .snapshots, .snap, .zfs and lost+found.
    exclude: {{ toJson .exclude }}
    {{- /* These two only if they are set: during a rollout, older agents would refuse a file with their keys. */}}
    {{- if .actAsOwner }}
    # Under root squash, change users' files as their owners.
    actAsOwner: true
    {{- end }}
    {{- if hasKey . "claimAnnotations" }}
    # The annotations that count on a claim.
    claimAnnotations: {{ toJson .claimAnnotations }}
    {{- end }}
    # The most calls that one pass has in flight. 0 lets the agent choose.
    workers: {{ int64 .workers }}
    # The pace of all passes on a node together. 0 is no cap.
    maxEntriesPerSecond: {{ int64 .maxEntriesPerSecond }}
    # How long the gate, if it is on, may hold a pod.
    gateMaxHold: {{ .gateMaxHold }}
    # The room for undo journals on each node.
    journalMaxSize: {{ .journalMaxSize }}
    {{- /* Only if it is on, for the same reason as claimAnnotations. */}}
    {{- if dig "claimMetrics" $.Values.alerts.enabled . }}
    # Export each Warning with its namespace and claim, for the alerts and the dashboard.
    claimMetrics: true
    {{- end }}
    # Settings for some StorageClasses, namespaces or drivers. The first entry that matches wins.
    overrides:
      {{- range .overrides }}
      - {{ toJson . }}
      {{- else }} []
      {{- end }}
    {{- end }}
