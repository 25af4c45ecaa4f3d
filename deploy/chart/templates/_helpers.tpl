{{/* Names are fixed: a cluster has one agent, and its Warnings name these objects. */}}
{{- define "rwx-fsgroup.metadata" -}}
name: rwx-fsgroup
namespace: {{ include "rwx-fsgroup.namespace" . }}
labels:
  app.kubernetes.io/name: rwx-fsgroup
{{- end }}

{{- define "rwx-fsgroup.namespace" -}}
{{ toYaml .Values.namespace.name }}
{{- end }}

{{- define "rwx-fsgroup.ownsNamespace" -}}
{{ if and .Values.namespace.create (ne .Values.namespace.name .Release.Namespace) }}true{{ end }}
{{- end }}

{{- define "rwx-fsgroup.image" -}}
{{ with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* After an upgrade with --reuse-values, .Values.openshift may be absent. */}}
{{- define "rwx-fsgroup.onOpenShift" -}}
{{ if (.Values.openshift).enabled }}true{{ end }}
{{- end }}

{{/* A constraint that names no level demands the namespace's, which the chart cannot know. */}}
{{- define "rwx-fsgroup.seLinuxOptions" -}}
{{ with .Values.seLinuxOptions -}}
{{ if include "rwx-fsgroup.onOpenShift" $ }}{{ merge (deepCopy .) (dict "level" "s0") | toYaml }}{{ else }}{{ toYaml . }}{{ end }}
{{- end }}
{{- end }}

{{- define "rwx-fsgroup.gateMetadata" -}}
name: rwx-fsgroup-gate
labels:
  app.kubernetes.io/name: rwx-fsgroup
  app.kubernetes.io/component: gate
{{- end }}

{{/*
Kubernetes 1.30 brought both ValidatingAdmissionPolicy v1 and the node's name in a pod's token.
This asks for the version, since under `helm template` .Capabilities.APIVersions lists no kinds.
The -0 admits a version such as v1.30.2-eks-1552ad0.
*/}}
{{- define "rwx-fsgroup.releasesAtOnce" -}}
{{ if and .Values.gate.enabled (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}
