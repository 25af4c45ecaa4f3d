{{- define "rwx-fsgroup.pluginMetadata" -}}
name: rwx-fsgroup-plugin
namespace: {{ include "rwx-fsgroup.namespace" . }}
labels:
  app.kubernetes.io/name: rwx-fsgroup
  app.kubernetes.io/component: plugin
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "rwx-fsgroup.pluginMetadata" . | nindent 2 }}
data:
  # For the pods that `kubectl rwx-fsgroup` starts. Keep it the same as the DaemonSet's.
  image: {{ include "rwx-fsgroup.image" . }}
---
# The plugin's users may read that one ConfigMap, and nothing else in this namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rwx-fsgroup.pluginMetadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rwx-fsgroup-plugin]
    verbs: [get]
{{- /* After an upgrade with --reuse-values, .Values.plugin may be absent. */}}
{{- if ne (toString (.Values.plugin).bindAuthenticated) "false" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "rwx-fsgroup.pluginMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rwx-fsgroup-plugin
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
{{- end }}
