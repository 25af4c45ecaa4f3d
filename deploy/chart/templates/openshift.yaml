{{- if include "rwx-fsgroup.onOpenShift" . -}}
# No stock constraint short of privileged admits the agent's pod. This one admits no more than it needs.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
priority: 0
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
requiredDropCapabilities: [ALL]
defaultAddCapabilities: []
allowedCapabilities: [CHOWN, FOWNER, FSETID, DAC_READ_SEARCH, SETUID, SETGID]
forbiddenSysctls: ["*"]
seccompProfiles: [runtime/default]
# The service account's token is a projected volume.
volumes: [configMap, hostPath, projected]
runAsUser:
  type: MustRunAs
  uid: 0
seLinuxContext:
  type: MustRunAs
  {{- with include "rwx-fsgroup.seLinuxOptions" . }}
  seLinuxOptions:
    {{- . | nindent 4 }}
  {{- end }}
# MustRunAs would add groups to the pod, which needs none.
fsGroup:
  type: RunAsAny
supplementalGroups:
  type: RunAsAny
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rwx-fsgroup-scc
  namespace: {{ include "rwx-fsgroup.namespace" . }}
  labels:
    app.kubernetes.io/name: rwx-fsgroup
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [rwx-fsgroup]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rwx-fsgroup-scc
  namespace: {{ include "rwx-fsgroup.namespace" . }}
  labels:
    app.kubernetes.io/name: rwx-fsgroup
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rwx-fsgroup-scc
subjects:
  - kind: ServiceAccount
    name: rwx-fsgroup
    namespace: {{ include "rwx-fsgroup.namespace" . }}
{{- end }}
