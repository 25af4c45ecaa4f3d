{{- with .Values.priorityClassName -}}
# GKE admits a pod of a system priority class only into a namespace that has a
# quota for the class. This one has no limits, so elsewhere it does nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "rwx-fsgroup.metadata" $ | nindent 2 }}
spec:
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ quote . }}]
{{- end }}
