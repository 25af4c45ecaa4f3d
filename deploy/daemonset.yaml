# All of rwx-fsgroup in one file. Name your image, then `kubectl apply -f` it.
#
# Rendered from deploy/chart by `make manifest`: in the repository, edit the chart.
---
apiVersion: v1
kind: Namespace
metadata:
  name: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
    # No stricter standard admits a hostPath volume. The container itself is
    # not privileged.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rwx-fsgroup
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rwx-fsgroup
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
    app.kubernetes.io/component: config
data:
  # Running agents take an edit without a restart.
  config.yaml: |
    # Fix; OptIn, for annotated volumes only; or Audit, which writes to none.
    mode: Fix
    # Safe leaves private files alone. Kubelet changes all that kubelet would.
    rule: Safe
    # OptIn: a hand-made PersistentVolume needs an annotation. Fix: none does.
    staticVolumes: OptIn
    # Correct new files as pods write them, and rescan such volumes this often (0 is never).
    maintain: false
    rescanInterval: 24h
    ignoreNamespaces: []
    ignoreDrivers: []
    # For these drivers, handle all that kubelet skips, fsGroupPolicy None too.
    takeOverDrivers: []
    # Names or globs to leave, beside .snapshot, .snapshots, .snap, .zfs and lost+found.
    exclude: []
    # The most calls that one pass has in flight. 0 lets the agent choose.
    workers: 0
    # The pace of all passes on a node together. 0 is no cap.
    maxEntriesPerSecond: 0
    # How long the gate, if it is on, may hold a pod.
    gateMaxHold: 5m
    # The room for undo journals on each node.
    journalMaxSize: 256Mi
    # Settings for some StorageClasses, namespaces or drivers. The first entry that matches wins.
    overrides: []
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rwx-fsgroup-plugin
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
    app.kubernetes.io/component: plugin
data:
  # For the pods that `kubectl rwx-fsgroup` starts. Keep it the same as the DaemonSet's.
  image: localhost/rwx-fsgroup:dev
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumeownerships.rwx-fsgroup.github.io
  labels:
    app.kubernetes.io/name: rwx-fsgroup
spec:
  group: rwx-fsgroup.github.io
  scope: Namespaced
  names:
    kind: VolumeOwnership
    plural: volumeownerships
    singular: volumeownership
    shortNames: [vown]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: State, type: string, jsonPath: .status.state}
        - {name: Group, type: integer, jsonPath: .status.group}
        - {name: Last Pass, type: date, jsonPath: .status.lastPass.ended}
        - {name: Changed, type: integer, jsonPath: .status.lastPass.changed}
        - {name: Left, type: integer, jsonPath: .status.lastPass.left}
        - {name: Cause, type: string, jsonPath: .status.cause}
        - {name: Remedy, type: string, jsonPath: .status.remedy, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            What the rwx-fsgroup agents remember and report of the PersistentVolumeClaim of the same name.
            A claim gets one when an agent changes its volume, or when it needs someone. Only agents write it:
            to ask for something, annotate the claim. A scope is the volume's root or one subPath, and a pass
            is one walk over a scope.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status:
              type: object
              description: The whole record. No data depends on it, and nothing in it widens what an agent may do.
              properties:
                conditions:
                  type: array
                  description: The one condition is Ready, which is False while work is owed or a Warning holds.
                  items:
                    type: object
                    properties:
                      type: {type: string, description: Always Ready.}
                      status: {type: string, description: True or False.}
                      reason: {type: string, description: "If True: UpToDate, Undone or NothingOwed. If False: WorkOwed, Drifted, NoAccess, Warning or the worst state."}
                      message: {type: string, description: The cause and the remedy.}
                      lastTransitionTime: {type: string, format: date-time, description: When the status last changed.}
                      observedGeneration: {type: integer, format: int64, description: "Not set, since there is no spec."}
                state: {type: string, description: "The state as `nodeagent status` names it: the worst over all scopes and nodes."}
                group: {type: integer, format: int64, description: "The group that the state is about, if it is known."}
                cause: {type: string, description: Why the state holds.}
                remedy: {type: string, description: What can be done about it. A command stands between backticks.}
                reason: {type: string, description: "Drifted or NoAccess, for a Warning that is no state of its own."}
                override: {type: string, description: "The entry of the agent's setting overrides that applies, if one does."}
                lastPass:
                  type: object
                  description: The pass that ended last, on any node.
                  properties:
                    node: {type: string, description: The node that made the pass.}
                    subPath: {type: string, description: "Its subPath. Absent for the volume's root, and for a sum of several scopes."}
                    group: {type: integer, format: int64, description: The group that it gives.}
                    owner: {type: string, description: "Whom it gives entries to, if anyone: runAsUser or a user ID."}
                    override: {type: string, description: "The entry of the agent's setting overrides that applied, if one did."}
                    started: {type: string, format: date-time, nullable: true, description: When it started.}
                    ended: {type: string, format: date-time, nullable: true, description: When it ended.}
                    result: {type: string, description: "How it ended, as in the metric passes_total."}
                    message: {type: string, description: "Why, if the result is not fixed."}
                    request: {type: string, description: "In a preview, the value of the annotation that asked for it."}
                    scopes: {type: integer, description: "In a preview, how many scopes it sums up."}
                    changed: {type: integer, format: int64, description: "Entries that it changed, or in a preview would change."}
                    alreadyRight: {type: integer, format: int64, description: Entries that needed no change.}
                    left: {type: integer, format: int64, description: Entries that it left on purpose.}
                    failed: {type: integer, format: int64, description: Entries that it could not read or change.}
                    changes:
                      type: array
                      description: In a preview, up to 5 examples of what would change.
                      items: {type: string}
                    leftBy:
                      type: array
                      description: What it left, by cause.
                      items:
                        type: object
                        properties:
                          cause: {type: string, description: Why these entries were left.}
                          count: {type: integer, format: int64, description: How many there are.}
                          examples:
                            type: array
                            description: Up to 5 of their paths from the volume's root, quoted.
                            items: {type: string}
                    failures:
                      type: array
                      description: Up to 5 paths that failed, each with its error.
                      items: {type: string}
                preview:
                  type: object
                  description: What a pass would do, as the annotation rwx-fsgroup/preview asked. It sums up the scopes that have answered.
                  properties:
                    node: {type: string, description: The node that made the pass.}
                    subPath: {type: string, description: "Its subPath. Absent for the volume's root, and for a sum of several scopes."}
                    group: {type: integer, format: int64, description: The group that it gives.}
                    owner: {type: string, description: "Whom it gives entries to, if anyone: runAsUser or a user ID."}
                    override: {type: string, description: "The entry of the agent's setting overrides that applied, if one did."}
                    started: {type: string, format: date-time, nullable: true, description: When it started.}
                    ended: {type: string, format: date-time, nullable: true, description: When it ended.}
                    result: {type: string, description: "How it ended, as in the metric passes_total."}
                    message: {type: string, description: "Why, if the result is not fixed."}
                    request: {type: string, description: "In a preview, the value of the annotation that asked for it."}
                    scopes: {type: integer, description: "In a preview, how many scopes it sums up."}
                    changed: {type: integer, format: int64, description: "Entries that it changed, or in a preview would change."}
                    alreadyRight: {type: integer, format: int64, description: Entries that needed no change.}
                    left: {type: integer, format: int64, description: Entries that it left on purpose.}
                    failed: {type: integer, format: int64, description: Entries that it could not read or change.}
                    changes:
                      type: array
                      description: In a preview, up to 5 examples of what would change.
                      items: {type: string}
                    leftBy:
                      type: array
                      description: What it left, by cause.
                      items:
                        type: object
                        properties:
                          cause: {type: string, description: Why these entries were left.}
                          count: {type: integer, format: int64, description: How many there are.}
                          examples:
                            type: array
                            description: Up to 5 of their paths from the volume's root, quoted.
                            items: {type: string}
                    failures:
                      type: array
                      description: Up to 5 paths that failed, each with its error.
                      items: {type: string}
                observedRescan: {type: string, description: The last value of the annotation rwx-fsgroup/rescan that has been served in full.}
                observedPreview: {type: string, description: The last value of the annotation rwx-fsgroup/preview that has been served in full.}
                root:
                  type: object
                  description: The volume's root, while it needs attention or is owed work.
                  properties:
                    subPath: {type: string, description: The subPath. One that is long or not plain text is cut and ends in its hash.}
                    state: {type: string, description: "The state as `nodeagent status` names it: the scope's worst over all nodes."}
                    group: {type: integer, format: int64, description: "The group that the state is about, if it is known."}
                    cause: {type: string, description: Why the state holds.}
                    remedy: {type: string, description: What can be done about it. A command stands between backticks.}
                    reason: {type: string, description: "Drifted or NoAccess, for a Warning that is no state of its own."}
                    override: {type: string, description: "The entry of the agent's setting overrides that applies, if one does."}
                    warnings:
                      type: array
                      description: The worst Warning of each of up to 4 nodes. A Warning ends with its pod.
                      items:
                        type: object
                        properties:
                          node: {type: string, description: The node's name.}
                          pod: {type: string, description: The pod's name.}
                          state: {type: string, description: "The state as `nodeagent status` names it: this pod's."}
                          group: {type: integer, format: int64, description: "The group that the state is about, if it is known."}
                          cause: {type: string, description: Why the state holds.}
                          remedy: {type: string, description: What can be done about it. A command stands between backticks.}
                          reason: {type: string, description: "Drifted or NoAccess, for a Warning that is no state of its own."}
                          override: {type: string, description: "The entry of the agent's setting overrides that applies, if one does."}
                    owed:
                      description: Work that stays owed until some node completes it.
                      type: array
                      items:
                        type: object
                        properties:
                          kind: {type: string, description: "FirstPass, Reopen (of the top directory), Rescan, RequestedRescan, MissedRepairs, PeriodicRescan or Preview."}
                          id: {type: string, description: "What tells one request from the next: an annotation's value, a pod's UID, or a time."}
                    unfinished:
                      type: object
                      description: The pass that is running or was interrupted. Any node can resume it.
                      properties:
                        group: {type: integer, format: int64, description: The group that the pass gives.}
                        serves:
                          description: What was owed when it first began.
                          type: array
                          items:
                            type: object
                            properties:
                              kind: {type: string, description: "FirstPass, Reopen (of the top directory), Rescan, RequestedRescan, MissedRepairs, PeriodicRescan or Preview."}
                              id: {type: string, description: "What tells one request from the next: an annotation's value, a pod's UID, or a time."}
                        node: {type: string, description: The node that made its latest part.}
                        entries: {type: integer, format: int64, description: How many files and directories that part has met.}
                        checkpoint: {type: string, description: How far it has come. Only agents read this.}
                subPaths:
                  type: array
                  description: Up to 32 subPaths that need attention or are owed work.
                  items:
                    type: object
                    properties:
                      subPath: {type: string, description: The subPath. One that is long or not plain text is cut and ends in its hash.}
                      state: {type: string, description: "The state as `nodeagent status` names it: the scope's worst over all nodes."}
                      group: {type: integer, format: int64, description: "The group that the state is about, if it is known."}
                      cause: {type: string, description: Why the state holds.}
                      remedy: {type: string, description: What can be done about it. A command stands between backticks.}
                      reason: {type: string, description: "Drifted or NoAccess, for a Warning that is no state of its own."}
                      override: {type: string, description: "The entry of the agent's setting overrides that applies, if one does."}
                      warnings:
                        type: array
                        description: The worst Warning of each of up to 4 nodes. A Warning ends with its pod.
                        items:
                          type: object
                          properties:
                            node: {type: string, description: The node's name.}
                            pod: {type: string, description: The pod's name.}
                            state: {type: string, description: "The state as `nodeagent status` names it: this pod's."}
                            group: {type: integer, format: int64, description: "The group that the state is about, if it is known."}
                            cause: {type: string, description: Why the state holds.}
                            remedy: {type: string, description: What can be done about it. A command stands between backticks.}
                            reason: {type: string, description: "Drifted or NoAccess, for a Warning that is no state of its own."}
                            override: {type: string, description: "The entry of the agent's setting overrides that applies, if one does."}
                      owed:
                        description: Work that stays owed until some node completes it.
                        type: array
                        items:
                          type: object
                          properties:
                            kind: {type: string, description: "FirstPass, Reopen (of the top directory), Rescan, RequestedRescan, MissedRepairs, PeriodicRescan or Preview."}
                            id: {type: string, description: "What tells one request from the next: an annotation's value, a pod's UID, or a time."}
                      unfinished:
                        type: object
                        description: The pass that is running or was interrupted. Any node can resume it.
                        properties:
                          group: {type: integer, format: int64, description: The group that the pass gives.}
                          serves:
                            description: What was owed when it first began.
                            type: array
                            items:
                              type: object
                              properties:
                                kind: {type: string, description: "FirstPass, Reopen (of the top directory), Rescan, RequestedRescan, MissedRepairs, PeriodicRescan or Preview."}
                                id: {type: string, description: "What tells one request from the next: an annotation's value, a pod's UID, or a time."}
                          node: {type: string, description: The node that made its latest part.}
                          entries: {type: integer, format: int64, description: How many files and directories that part has met.}
                          checkpoint: {type: string, description: How far it has come. Only agents read this.}
                otherSubPaths: {type: integer, description: How many more there are. One that several nodes keep counts once for each.}
                unlisted:
                  type: array
                  description: Up to 256 nodes that keep those other subPaths until the list has room.
                  items:
                    type: object
                    properties:
                      node: {type: string, description: The node's name.}
                      count: {type: integer, description: How many subPaths it keeps.}
                      state: {type: string, description: The worst of their states.}
                      requests:
                        description: The rescans and previews that any of them is owed.
                        type: array
                        items:
                          type: object
                          properties:
                            kind: {type: string, description: "FirstPass, Reopen (of the top directory), Rescan, RequestedRescan, MissedRepairs, PeriodicRescan or Preview."}
                            id: {type: string, description: "What tells one request from the next: an annotation's value, a pod's UID, or a time."}
                served:
                  type: array
                  description: What has been done for up to 64 scopes, oldest first.
                  items:
                    type: object
                    properties:
                      subPath: {type: string, description: The subPath. Absent for the volume's root.}
                      group: {type: integer, format: int64, description: "The group of its last pass, if that completed."}
                      at: {type: string, format: date-time, description: When that pass ended.}
                      owner: {type: string, description: "Whom that pass gave entries to, if anyone: runAsUser or a user ID."}
                      repaired: {type: boolean, description: "Maintenance has made repairs, which no undo takes back."}
                      noACLs: {type: boolean, description: The storage rejected the default ACL that was asked for.}
                      rescan: {type: string, description: The last value of rwx-fsgroup/rescan that it was served.}
                      preview: {type: string, description: The last value of rwx-fsgroup/preview that it was served.}
                holds:
                  type: array
                  description: Up to 128 scopes that were undone, and are not fixed again until one of these fields no longer matches.
                  items:
                    type: object
                    properties:
                      subPath: {type: string, description: The subPath. Absent for the volume's root.}
                      groups:
                        type: array
                        description: The groups of the passes that were undone, and of the pods that were there.
                        items: {type: integer, format: int64}
                      pin: {type: string, description: The value of rwx-fsgroup/group at the time.}
                      owner: {type: string, description: The value of rwx-fsgroup/owner at the time.}
                      rescan: {type: string, description: The value of rwx-fsgroup/rescan at the time.}
                      at: {type: string, format: date-time, description: When it was set. A pod of another group that starts later ends it.}
                holdsIncomplete: {type: boolean, description: "A hold found no room, or the record could not be read."}
                journals:
                  type: array
                  description: Up to 128 nodes and scopes with passes that have not been undone, oldest first.
                  items:
                    type: object
                    properties:
                      node: {type: string, description: The node that holds the journal.}
                      subPath: {type: string, description: The subPath. Absent for the volume's root.}
                      since: {type: string, format: date-time, description: When the first of the passes began.}
                      until: {type: string, format: date-time, description: "When the node's next passes began, if those are undone and no longer listed."}
                      tried: {type: string, description: "The subPath (empty for all) in which an undo has run, but out of order or with part of the journal lost."}
                      upkeep: {type: boolean, description: They are only rescans that maintenance made.}
                      lost: {type: boolean, description: The node could not record all that the passes changed.}
                      undone:
                        type: array
                        description: Up to 5 subPaths in which the passes have been undone.
                        items: {type: string}
                journalsIncomplete: {type: boolean, description: "Older journals were left out, or the record could not be read."}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
rules:
  # Each pod's fsGroup and mounts. An agent watches only its own node's pods,
  # and lists a namespace's before a pass, so that none loses access.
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
  # What was done or refused is told on the pod and on the Node.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Each claim's record: what is owed, what was done, and what needs someone.
  - apiGroups: [rwx-fsgroup.github.io]
    resources: [volumeownerships]
    # The agent deletes none. But where OwnerReferencesPermissionEnforcement is on, it takes
    # that right to hand a record that was restored or orphaned to the claim of its name.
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
    namespace: rwx-fsgroup
---
# Every user may read that one ConfigMap, and nothing else in this namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rwx-fsgroup-plugin
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
    app.kubernetes.io/component: plugin
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rwx-fsgroup-plugin]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: rwx-fsgroup
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
rules:
  # A Lease lets one node at a time walk a volume. On NFS and CephFS, a lock on
  # a directory does not reach the other nodes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rwx-fsgroup-plugin
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
    app.kubernetes.io/component: plugin
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rwx-fsgroup-plugin
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: rwx-fsgroup
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: rwx-fsgroup
subjects:
  - kind: ServiceAccount
    name: rwx-fsgroup
    namespace: rwx-fsgroup
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rwx-fsgroup
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rwx-fsgroup
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Spreads the new agents' first requests to the API server. There is no
      # surge, because two agents must not share a node.
      maxUnavailable: 2%
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rwx-fsgroup
    spec:
      serviceAccountName: rwx-fsgroup
      priorityClassName: system-node-critical
      # An interrupted pass is taken up again, so there is nothing to wait for.
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # A pod with a shared volume can land on any node.
      tolerations:
        - operator: Exists
      containers:
        - name: nodeagent
          image: localhost/rwx-fsgroup:dev
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --config=/etc/rwx-fsgroup/config.yaml
            - --log-level=info
            - --log-format=text
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: metrics
              containerPort: 8080
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 128Mi
            requests:
              cpu: 10m
              memory: 48Mi
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - CHOWN # Change the group.
                - FOWNER # Change the mode of other users' files.
                - FSETID # Without it, chmod succeeds and drops setgid.
                - DAC_READ_SEARCH # Enter other users' directories.
            seccompProfile:
              type: RuntimeDefault
            # Under SELinux, a container's usual type cannot reach other pods' volumes.
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: pods
              mountPath: /var/lib/kubelet/pods
              # Shows the volumes that are mounted after the agent has started.
              mountPropagation: HostToContainer
            - name: state
              mountPath: /var/lib/rwx-fsgroup
            - name: config
              mountPath: /etc/rwx-fsgroup
              readOnly: true
      volumes:
        # Where kubelet lives elsewhere (k0s, MicroK8s), change only this path.
        - name: pods
          hostPath:
            path: /var/lib/kubelet/pods
            type: Directory
        # Undo journals, which must outlive the pod.
        - name: state
          hostPath:
            path: /var/lib/rwx-fsgroup
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: rwx-fsgroup
