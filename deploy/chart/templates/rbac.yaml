apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "rwx-fsgroup.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
rules:
  # Each pod's fsGroup and mounts. An agent watches only its own node's pods,
  # and lists a namespace's before a pass that could take another pod's access away.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # Access modes, drivers and annotations. Each claim and volume is watched by
  # name, and only while a pod on the node uses it. All volumes are listed only
  # before a pin moves one, to find another pin on the same storage.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  # The labels that an override's namespaceSelector asks about. Each namespace is
  # watched by name, and only while such an override exists and a pod on the node needs it.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  # A driver's fsGroupPolicy says whether kubelet does the work itself.
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [list, watch]
  # An undo asks whether the node that holds a journal is gone for good.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # What was done or refused is told on the pod and on the Node.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # The record of each volume or subPath: its last pass, and what needs someone.
  - apiGroups: [rwx-fsgroup.github.io]
    resources: [volumeownerships]
    # The agent deletes a subPath's record that holds nothing but a Warning, when that ends.
    # Where OwnerReferencesPermissionEnforcement is on, it also takes that right
    # to hand a record that was restored or orphaned to the claim of its name.
    verbs: [get, list, watch, create, update, delete]
---
# Whoever has the role view, edit or admin in a namespace can read its records.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rwx-fsgroup-view
  labels:
    app.kubernetes.io/name: rwx-fsgroup
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [rwx-fsgroup.github.io]
    resources: [volumeownerships]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rwx-fsgroup
subjects:
  - kind: ServiceAccount
    name: rwx-fsgroup
    namespace: {{ include "rwx-fsgroup.namespace" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "rwx-fsgroup.metadata" . | nindent 2 }}
rules:
  # A Lease lets one node at a time walk a volume. On NFS and CephFS, a lock on
  # a directory does not reach the other nodes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
  # Each pass that has changed data, with a copy of its undo journal. Whoever can write
  # one chooses the owners and modes that an undo sets, so no other role may.
  - apiGroups: [rwx-fsgroup.github.io]
    resources: [volumeownershippasses]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "rwx-fsgroup.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rwx-fsgroup
subjects:
  - kind: ServiceAccount
    name: rwx-fsgroup
    namespace: {{ include "rwx-fsgroup.namespace" . }}
