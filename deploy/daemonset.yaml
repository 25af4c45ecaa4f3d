# All of rwx-fsgroup in one file. Name your image, then `kubectl apply -f` it.
# Before Kubernetes 1.30, kubectl refuses the List at the end, and the rest works.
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
# GKE admits a pod of a system priority class only into a namespace that has a
# quota for the class. This one has no limits, so elsewhere it does nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: rwx-fsgroup
  namespace: rwx-fsgroup
  labels:
    app.kubernetes.io/name: rwx-fsgroup
spec:
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: ["system-node-critical"]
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
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  labels:
    app.kubernetes.io/name: rwx-fsgroup
  name: volumeownerships.rwx-fsgroup.github.io
spec:
  group: rwx-fsgroup.github.io
  names:
    kind: VolumeOwnership
    listKind: VolumeOwnershipList
    plural: volumeownerships
    shortNames:
    - vown
    singular: volumeownership
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.subPath
      name: SubPath
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.group
      name: Group
      type: integer
    - jsonPath: .status.lastPass.ended
      name: Last Pass
      type: date
    - jsonPath: .status.lastPass.changed
      name: Changed
      type: integer
    - jsonPath: .status.lastPass.left
      name: Left
      type: integer
    - jsonPath: .status.cause
      name: Cause
      type: string
    - jsonPath: .status.remedy
      name: Remedy
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          VolumeOwnership is the record of a claim's whole volume, or of one of its subPaths. The claim owns it.
          Only agents write it: to ask for something, annotate the claim. A scope is the whole volume or one subPath,
          and a pass is one walk over a scope.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: Status is the whole record. Nothing in it widens what an
              agent may do.
            properties:
              begunPreview:
                description: BegunPreview is the last value of the annotation preview
                  that a dry run has begun for.
                type: string
              cause:
                description: Cause says why the state holds.
                type: string
              completed:
                description: Completed is the last pass that completed, unless a first
                  pass or an undo has begun since.
                properties:
                  at:
                    description: At is when it ended.
                    format: date-time
                    type: string
                  group:
                    description: Group is the one that it applied.
                    format: int64
                    type: integer
                  noACLs:
                    description: NoACLs says that the storage rejected the default
                      ACL that was asked for.
                    type: boolean
                  took:
                    description: Took is how long the storage worked for it.
                    type: string
                  topRefused:
                    description: TopRefused says that the NFS server let the pass
                      change only what lies below the top directory.
                    type: boolean
                  values:
                    description: Values are absent if it is known only from a finished
                      top directory, or from an earlier release.
                    properties:
                      acl:
                        description: ACL says whether directories get a default ACL.
                        type: string
                      group:
                        description: Group pins the group.
                        type: string
                      owner:
                        description: Owner says whom entries are given to.
                        type: string
                    type: object
                type: object
              conditions:
                description: Conditions has Ready, which is false while a Warning
                  is active or a pass is pending.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              emptyTop:
                description: EmptyTop has the old attributes of a volume that was
                  fixed while it was empty, for an undo.
                properties:
                  addedACL:
                    description: AddedACL says that it got a default ACL.
                    type: boolean
                  after:
                    description: After is what it was given.
                    properties:
                      gid:
                        description: GID is the group.
                        format: int64
                        type: integer
                      mode:
                        description: Mode is in octal.
                        type: string
                      uid:
                        description: UID is the owner.
                        format: int64
                        type: integer
                    type: object
                  at:
                    description: At is when the first was made.
                    format: date-time
                    type: string
                  before:
                    description: Before is what the directory had until then.
                    properties:
                      gid:
                        description: GID is the group.
                        format: int64
                        type: integer
                      mode:
                        description: Mode is in octal.
                        type: string
                      uid:
                        description: UID is the owner.
                        format: int64
                        type: integer
                    type: object
                  born:
                    description: Born is its birth time in nanoseconds since 1970,
                      if the storage tells.
                    format: int64
                    type: integer
                  inode:
                    description: Inode is its inode number.
                    type: string
                  node:
                    description: Node made the latest change.
                    type: string
                type: object
              group:
                description: 'Group is the scope''s group: the one that it has, or
                  that the pending pass gives it.'
                format: int64
                type: integer
              holds:
                description: Holds are the claim's undone scopes. Only the whole volume's
                  record has them, since every node watches that one.
                items:
                  description: Hold keeps a scope that was undone from being fixed
                    again, for as long as all of these stay the same.
                  properties:
                    at:
                      description: At is when it was set. Only a pod that starts later
                        can end it.
                      format: date-time
                      type: string
                    groups:
                      description: Groups are those of the passes that were undone,
                        and of the pods that were there. None stands for all.
                      items:
                        format: int64
                        type: integer
                      type: array
                    owner:
                      description: Owner is the value of the annotation owner.
                      type: string
                    pin:
                      description: Pin is the value of the annotation group.
                      type: string
                    rescan:
                      description: Rescan is the value of the annotation rescan.
                      type: string
                    subPath:
                      description: SubPath is empty for the whole volume.
                      type: string
                  type: object
                type: array
              holdsIncomplete:
                description: HoldsIncomplete is written only by older agents.
                type: boolean
              inProgress:
                description: InProgress is the pass that is running, or was interrupted.
                properties:
                  cause:
                    description: Cause is why it began.
                    type: string
                  checkpoint:
                    description: Checkpoint is where it goes on.
                    type: string
                  entries:
                    description: Entries is how many files and directories its latest
                      part has met.
                    format: int64
                    type: integer
                  group:
                    description: Group is the one that it applies.
                    format: int64
                    type: integer
                  node:
                    description: Node makes its latest part, or made it.
                    type: string
                  rescan:
                    description: Rescan is the annotation's value at that time.
                    type: string
                  stale:
                    description: Stale is the stale token at that time.
                    type: string
                  started:
                    description: Started is when that part began.
                    format: date-time
                    type: string
                  took:
                    description: Took is how long its parts have taken since the last
                      pause, so that interruptions do not shorten the next.
                    type: string
                  values:
                    description: Values are as they were when the pass first began.
                      It stores them when it completes.
                    properties:
                      acl:
                        description: ACL says whether directories get a default ACL.
                        type: string
                      group:
                        description: Group pins the group.
                        type: string
                      owner:
                        description: Owner says whom entries are given to.
                        type: string
                    type: object
                type: object
              incompleteUndos:
                description: IncompleteUndos keep Ready false until they are whole,
                  or a pass begins.
                items:
                  description: IncompleteUndo is an undo that is running, was interrupted,
                    or has ended with changes left.
                  properties:
                    exactSubPath:
                      description: ExactSubPath has the bytes of a subPath that is
                        cut.
                      format: byte
                      type: string
                    node:
                      description: Node makes it, or made it.
                      type: string
                    shortfall:
                      description: Shortfall says what is not undone. While it is
                        empty the undo has not ended, and that node resumes it.
                      type: string
                    subPath:
                      description: SubPath is empty for the whole volume. One that
                        is long or not plain text is cut, and ends in its hash.
                      type: string
                  type: object
                type: array
              journals:
                description: Journals is written only by older agents, and lists their
                  passes, oldest first.
                items:
                  description: LegacyJournal is how an agent that made no VolumeOwnershipPass
                    listed its passes over a scope. An undo turns it into one.
                  properties:
                    lost:
                      description: Lost says that the node could not record all that
                        they changed.
                      type: boolean
                    node:
                      description: Node holds the journal.
                      type: string
                    since:
                      description: Since is when the first of the passes began.
                      format: date-time
                      type: string
                    subPath:
                      description: SubPath is empty for the whole volume.
                      type: string
                    tried:
                      description: Tried names a directory in which an undo has gone
                        through them out of turn.
                      type: string
                    undone:
                      description: Undone names a few directories in which they have
                        been undone.
                      items:
                        type: string
                      type: array
                    until:
                      description: Until, if set, is when the node's next passes began,
                        which are undone and no longer listed.
                      format: date-time
                      type: string
                    upkeep:
                      description: Upkeep says that they are only rescans that maintain
                        made.
                      type: boolean
                  type: object
                type: array
              journalsIncomplete:
                description: JournalsIncomplete is written only by older agents, and
                  says that they have left the oldest out.
                type: boolean
              lastPass:
                description: LastPass is the last pass that ended, however it did.
                properties:
                  alreadyRight:
                    description: AlreadyRight counts the entries that needed no change.
                    format: int64
                    type: integer
                  changed:
                    description: Changed counts the entries that it changed, or in
                      a preview would change.
                    format: int64
                    type: integer
                  changes:
                    description: Changes are a few of those that a preview would make.
                    items:
                      type: string
                    type: array
                  ended:
                    description: Ended is when it ended.
                    format: date-time
                    nullable: true
                    type: string
                  failed:
                    description: Failed counts the entries that it could not read
                      or change.
                    format: int64
                    type: integer
                  failures:
                    description: Failures are a few of the entries that could not
                      be changed.
                    items:
                      type: string
                    type: array
                  group:
                    description: Group is the one that it applies.
                    format: int64
                    type: integer
                  left:
                    description: Left counts the entries that it left on purpose.
                    format: int64
                    type: integer
                  leftBy:
                    description: LeftBy is what it left, by cause.
                    items:
                      description: Left is the entries that a pass left for one cause.
                      properties:
                        cause:
                          description: Cause is why they were left.
                          type: string
                        count:
                          description: Count is how many there are.
                          format: int64
                          type: integer
                        examples:
                          description: Examples are a few of their paths from the
                            volume's root, quoted.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  message:
                    description: Message says why the result is not "fixed".
                    type: string
                  node:
                    description: Node made the pass.
                    type: string
                  override:
                    description: Override names the entry of the setting overrides
                      that applied, if one did.
                    type: string
                  owner:
                    description: 'Owner is whom it gives entries to: runAsUser, a
                      user ID, or empty for nobody.'
                    type: string
                  request:
                    description: Request is the value of the annotation that asked
                      for a preview.
                    type: string
                  result:
                    description: Result is as in the metric passes_total.
                    type: string
                  scopes:
                    description: Scopes is how many scopes the counts sum up, if that
                      is more than one.
                    type: integer
                  started:
                    description: Started is when it began.
                    format: date-time
                    nullable: true
                    type: string
                  subPath:
                    description: SubPath is empty for the whole volume, and for a
                      sum of several scopes.
                    type: string
                type: object
              notBefore:
                description: NotBefore says when the pauses after the last passes
                  end.
                properties:
                  automatic:
                    description: Automatic is for a pass that nobody has requested.
                      It follows every pass.
                    format: date-time
                    type: string
                  preview:
                    description: Preview follows the last dry run.
                    format: date-time
                    type: string
                  requested:
                    description: Requested follows the last requested pass.
                    format: date-time
                    type: string
                type: object
              observedPreview:
                description: ObservedPreview is the last value of the annotation preview
                  that has been answered.
                type: string
              observedRescan:
                description: ObservedRescan is the last value of the annotation rescan
                  that a pass has completed for.
                type: string
              observedStale:
                description: ObservedStale is the last token of stale that a pass
                  has completed for.
                type: string
              otherRemedies:
                description: OtherRemedies would do too, but widen more or need more
                  rights.
                items:
                  type: string
                type: array
              otherSubPaths:
                description: OtherSubPaths is written only by older agents.
                type: integer
              override:
                description: Override names the entry of the setting overrides that
                  applies, if one does.
                type: string
              preview:
                description: Preview is the last dry run.
                properties:
                  alreadyRight:
                    description: AlreadyRight counts the entries that needed no change.
                    format: int64
                    type: integer
                  changed:
                    description: Changed counts the entries that it changed, or in
                      a preview would change.
                    format: int64
                    type: integer
                  changes:
                    description: Changes are a few of those that a preview would make.
                    items:
                      type: string
                    type: array
                  ended:
                    description: Ended is when it ended.
                    format: date-time
                    nullable: true
                    type: string
                  failed:
                    description: Failed counts the entries that it could not read
                      or change.
                    format: int64
                    type: integer
                  failures:
                    description: Failures are a few of the entries that could not
                      be changed.
                    items:
                      type: string
                    type: array
                  group:
                    description: Group is the one that it applies.
                    format: int64
                    type: integer
                  left:
                    description: Left counts the entries that it left on purpose.
                    format: int64
                    type: integer
                  leftBy:
                    description: LeftBy is what it left, by cause.
                    items:
                      description: Left is the entries that a pass left for one cause.
                      properties:
                        cause:
                          description: Cause is why they were left.
                          type: string
                        count:
                          description: Count is how many there are.
                          format: int64
                          type: integer
                        examples:
                          description: Examples are a few of their paths from the
                            volume's root, quoted.
                          items:
                            type: string
                          type: array
                      type: object
                    type: array
                  message:
                    description: Message says why the result is not "fixed".
                    type: string
                  node:
                    description: Node made the pass.
                    type: string
                  override:
                    description: Override names the entry of the setting overrides
                      that applied, if one did.
                    type: string
                  owner:
                    description: 'Owner is whom it gives entries to: runAsUser, a
                      user ID, or empty for nobody.'
                    type: string
                  request:
                    description: Request is the value of the annotation that asked
                      for a preview.
                    type: string
                  result:
                    description: Result is as in the metric passes_total.
                    type: string
                  scopes:
                    description: Scopes is how many scopes the counts sum up, if that
                      is more than one.
                    type: integer
                  started:
                    description: Started is when it began.
                    format: date-time
                    nullable: true
                    type: string
                  subPath:
                    description: SubPath is empty for the whole volume, and for a
                      sum of several scopes.
                    type: string
                type: object
              reason:
                description: 'Reason names a Warning that is no state of its own:
                  Drifted or NoAccess.'
                type: string
              remedy:
                description: Remedy says what to do about it.
                type: string
              repaired:
                description: Repaired says that maintain has made repairs, of which
                  there is no journal.
                type: boolean
              root:
                description: Root is written only by older agents.
                properties:
                  cause:
                    description: Cause says why the state holds.
                    type: string
                  group:
                    description: 'Group is the scope''s group: the one that it has,
                      or that the pending pass gives it.'
                    format: int64
                    type: integer
                  otherRemedies:
                    description: OtherRemedies would do too, but widen more or need
                      more rights.
                    items:
                      type: string
                    type: array
                  override:
                    description: Override names the entry of the setting overrides
                      that applies, if one does.
                    type: string
                  owed:
                    items:
                      description: LegacyWork is one item of such a list.
                      properties:
                        id:
                          type: string
                        kind:
                          type: string
                      type: object
                    type: array
                  reason:
                    description: 'Reason names a Warning that is no state of its own:
                      Drifted or NoAccess.'
                    type: string
                  remedy:
                    description: Remedy says what to do about it.
                    type: string
                  state:
                    description: State is the scope's state for a pod, or the worst
                      of them.
                    type: string
                  subPath:
                    type: string
                  unfinished:
                    description: LegacyUnfinished is a pass that was running, or was
                      interrupted.
                    properties:
                      checkpoint:
                        type: string
                      entries:
                        format: int64
                        type: integer
                      group:
                        format: int64
                        type: integer
                      node:
                        type: string
                      serves:
                        items:
                          description: LegacyWork is one item of such a list.
                          properties:
                            id:
                              type: string
                            kind:
                              type: string
                          type: object
                        type: array
                    type: object
                  warnings:
                    items:
                      description: Warning is a state that needs someone. It ends
                        with its pod or, if that has failed, with the pod's deletion
                        or a cure.
                      properties:
                        cause:
                          description: Cause says why the state holds.
                          type: string
                        failedAs:
                          description: FailedAs is set if the pod has failed. It is
                            a hash of its users and groups, for which a later check
                            may find the cause cured.
                          type: string
                        group:
                          description: 'Group is the scope''s group: the one that
                            it has, or that the pending pass gives it.'
                          format: int64
                          type: integer
                        node:
                          description: Node is the node's name.
                          type: string
                        otherRemedies:
                          description: OtherRemedies would do too, but widen more
                            or need more rights.
                          items:
                            type: string
                          type: array
                        override:
                          description: Override names the entry of the setting overrides
                            that applies, if one does.
                          type: string
                        pod:
                          description: Pod is the pod's name.
                          type: string
                        reason:
                          description: 'Reason names a Warning that is no state of
                            its own: Drifted or NoAccess.'
                          type: string
                        remedy:
                          description: Remedy says what to do about it.
                          type: string
                        rescanRefused:
                          description: RescanRefused says that the state keeps a requested
                            rescan from running on that node.
                          type: boolean
                        state:
                          description: State is the scope's state for a pod, or the
                            worst of them.
                          type: string
                      type: object
                    type: array
                type: object
              served:
                description: Served is written only by older agents.
                items:
                  description: LegacyServed is what had been done for a scope.
                  properties:
                    at:
                      format: date-time
                      type: string
                    group:
                      format: int64
                      type: integer
                    noACLs:
                      type: boolean
                    owner:
                      type: string
                    preview:
                      type: string
                    repaired:
                      type: boolean
                    rescan:
                      type: string
                    subPath:
                      type: string
                  type: object
                type: array
              servedCopied:
                description: ServedCopied says that the scopes' records have what
                  served says. An older agent's write erases it, as it does completed.
                type: boolean
              stale:
                description: Stale is replaced by any node that knows of entries which
                  the last pass has not seen.
                properties:
                  cause:
                    description: Cause is that of the pass which it makes due.
                    type: string
                  token:
                    description: Token differs from observedStale until a pass has
                      completed for it.
                    type: string
                type: object
              state:
                description: State is the scope's state for a pod, or the worst of
                  them.
                type: string
              subPath:
                description: SubPath is the scope's path in the volume, and empty
                  for the whole volume.
                type: string
              subPaths:
                description: SubPaths is written only by older agents.
                items:
                  description: LegacyScope is a scope that had Warnings or a list
                    of work.
                  properties:
                    cause:
                      description: Cause says why the state holds.
                      type: string
                    group:
                      description: 'Group is the scope''s group: the one that it has,
                        or that the pending pass gives it.'
                      format: int64
                      type: integer
                    otherRemedies:
                      description: OtherRemedies would do too, but widen more or need
                        more rights.
                      items:
                        type: string
                      type: array
                    override:
                      description: Override names the entry of the setting overrides
                        that applies, if one does.
                      type: string
                    owed:
                      items:
                        description: LegacyWork is one item of such a list.
                        properties:
                          id:
                            type: string
                          kind:
                            type: string
                        type: object
                      type: array
                    reason:
                      description: 'Reason names a Warning that is no state of its
                        own: Drifted or NoAccess.'
                      type: string
                    remedy:
                      description: Remedy says what to do about it.
                      type: string
                    state:
                      description: State is the scope's state for a pod, or the worst
                        of them.
                      type: string
                    subPath:
                      type: string
                    unfinished:
                      description: LegacyUnfinished is a pass that was running, or
                        was interrupted.
                      properties:
                        checkpoint:
                          type: string
                        entries:
                          format: int64
                          type: integer
                        group:
                          format: int64
                          type: integer
                        node:
                          type: string
                        serves:
                          items:
                            description: LegacyWork is one item of such a list.
                            properties:
                              id:
                                type: string
                              kind:
                                type: string
                            type: object
                          type: array
                      type: object
                    warnings:
                      items:
                        description: Warning is a state that needs someone. It ends
                          with its pod or, if that has failed, with the pod's deletion
                          or a cure.
                        properties:
                          cause:
                            description: Cause says why the state holds.
                            type: string
                          failedAs:
                            description: FailedAs is set if the pod has failed. It
                              is a hash of its users and groups, for which a later
                              check may find the cause cured.
                            type: string
                          group:
                            description: 'Group is the scope''s group: the one that
                              it has, or that the pending pass gives it.'
                            format: int64
                            type: integer
                          node:
                            description: Node is the node's name.
                            type: string
                          otherRemedies:
                            description: OtherRemedies would do too, but widen more
                              or need more rights.
                            items:
                              type: string
                            type: array
                          override:
                            description: Override names the entry of the setting overrides
                              that applies, if one does.
                            type: string
                          pod:
                            description: Pod is the pod's name.
                            type: string
                          reason:
                            description: 'Reason names a Warning that is no state
                              of its own: Drifted or NoAccess.'
                            type: string
                          remedy:
                            description: Remedy says what to do about it.
                            type: string
                          rescanRefused:
                            description: RescanRefused says that the state keeps a
                              requested rescan from running on that node.
                            type: boolean
                          state:
                            description: State is the scope's state for a pod, or
                              the worst of them.
                            type: string
                        type: object
                      type: array
                  type: object
                type: array
              topClosed:
                description: TopClosed says that the top directory was closed to the
                  group after it had been open.
                type: boolean
              topResetBy:
                description: |-
                  TopResetBy is the UID of a pod whose mount has reset the top directory's mode, and
                  whose own node does not restore it. Any node that may do so takes this for a start.
                type: string
              undone:
                description: Undone says that an undo has come since the last pass
                  began.
                type: boolean
              unlisted:
                description: Unlisted is written only by older agents.
                items:
                  description: LegacyUnlisted sums up the subPaths that a node kept
                    in its state directory, for lack of room in the record.
                  properties:
                    count:
                      type: integer
                    node:
                      type: string
                    requests:
                      items:
                        description: LegacyWork is one item of such a list.
                        properties:
                          id:
                            type: string
                          kind:
                            type: string
                        type: object
                      type: array
                    state:
                      description: State is where a scope stands for one pod.
                      type: string
                  type: object
                type: array
              warnings:
                description: Warnings holds the worst Warning of each node, for a
                  few nodes.
                items:
                  description: Warning is a state that needs someone. It ends with
                    its pod or, if that has failed, with the pod's deletion or a cure.
                  properties:
                    cause:
                      description: Cause says why the state holds.
                      type: string
                    failedAs:
                      description: FailedAs is set if the pod has failed. It is a
                        hash of its users and groups, for which a later check may
                        find the cause cured.
                      type: string
                    group:
                      description: 'Group is the scope''s group: the one that it has,
                        or that the pending pass gives it.'
                      format: int64
                      type: integer
                    node:
                      description: Node is the node's name.
                      type: string
                    otherRemedies:
                      description: OtherRemedies would do too, but widen more or need
                        more rights.
                      items:
                        type: string
                      type: array
                    override:
                      description: Override names the entry of the setting overrides
                        that applies, if one does.
                      type: string
                    pod:
                      description: Pod is the pod's name.
                      type: string
                    reason:
                      description: 'Reason names a Warning that is no state of its
                        own: Drifted or NoAccess.'
                      type: string
                    remedy:
                      description: Remedy says what to do about it.
                      type: string
                    rescanRefused:
                      description: RescanRefused says that the state keeps a requested
                        rescan from running on that node.
                      type: boolean
                    state:
                      description: State is the scope's state for a pod, or the worst
                        of them.
                      type: string
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  labels:
    app.kubernetes.io/name: rwx-fsgroup
  name: volumeownershippasses.rwx-fsgroup.github.io
spec:
  group: rwx-fsgroup.github.io
  names:
    kind: VolumeOwnershipPass
    listKind: VolumeOwnershipPassList
    plural: volumeownershippasses
    shortNames:
    - vpass
    singular: volumeownershippass
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.claim.namespace
      name: Claim Namespace
      type: string
    - jsonPath: .status.claim.name
      name: Claim
      type: string
    - jsonPath: .status.subPath
      name: SubPath
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.started
      name: Started
      type: date
    - jsonPath: .status.cause
      name: Cause
      type: string
    - jsonPath: .status.changed
      name: Changed
      type: integer
    - jsonPath: .status.journal.location
      name: Journal
      type: string
    - jsonPath: .status.undo.done
      name: Undone
      type: boolean
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          VolumeOwnershipPass is one pass that has changed data. It lies in the agent's namespace, since
          it names files, and its PersistentVolume owns it. Only agents write it. An admin may delete one that
          cannot be undone, and so accept that its changes stay.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: Status is the whole pass.
            properties:
              alreadyRight:
                description: AlreadyRight counts the entries that needed no change.
                format: int64
                type: integer
              cause:
                description: Cause is why it was made. It is absent for the passes
                  of older agents.
                type: string
              changed:
                description: Changed counts the entries that it changed.
                format: int64
                type: integer
              changesTop:
                description: ChangesTop says that the top directory was not finished
                  before it.
                type: boolean
              claim:
                description: Claim is the one through which it was made.
                properties:
                  name:
                    description: Name is the claim's.
                    type: string
                  namespace:
                    description: Namespace is the claim's.
                    type: string
                  uid:
                    description: UID tells it from a later claim of that name.
                    type: string
                type: object
              dropped:
                description: Dropped sums up the scope's earlier passes that are no
                  longer kept.
                properties:
                  changed:
                    description: Changed counts the entries that they changed.
                    format: int64
                    type: integer
                  first:
                    description: First is when the oldest began.
                    format: date-time
                    type: string
                  last:
                    description: Last is when the newest began.
                    format: date-time
                    type: string
                  passes:
                    description: Passes is how many there were.
                    type: integer
                type: object
              ended:
                description: Ended is absent while it runs, and after a kill until
                  that node's agent is back.
                format: date-time
                type: string
              exactSubPath:
                description: ExactSubPath has the bytes of a subPath that is cut.
                format: byte
                type: string
              failed:
                description: Failed counts the entries that it could not read or change.
                format: int64
                type: integer
              group:
                description: Group is the one that it applied.
                format: int64
                type: integer
              journal:
                description: Journal lists its changes.
                properties:
                  copy:
                    description: Copy is the whole file, of up to 256 KiB.
                    format: byte
                    maxLength: 349528
                    type: string
                  legacy:
                    description: Legacy is set for the passes of an older agent, which
                      named its files otherwise.
                    properties:
                      from:
                        description: From leaves out those that were written before.
                        format: date-time
                        type: string
                      gap:
                        description: Gap says that the agent could not record all
                          that it changed.
                        type: boolean
                      scopeIDs:
                        description: ScopeIDs are what their names may begin with.
                          The first is the scope's present one.
                        items:
                          type: string
                        type: array
                      tried:
                        description: Tried says that such an agent has gone through
                          them out of turn, and marked them as undone all the same.
                        type: boolean
                      until:
                        description: Until leaves out those that were written since.
                        format: date-time
                        type: string
                    type: object
                  location:
                    description: Location is where it can be had.
                    enum:
                    - Node
                    - Copied
                    - Lost
                    - None
                    type: string
                  privileged:
                    description: Privileged says that the copy has devices, or files
                      with set-ID bits or capabilities. Those come back only from
                      the node's own file.
                    type: boolean
                  size:
                    description: Size is its length in bytes when the pass ended.
                    format: int64
                    type: integer
                type: object
              left:
                description: Left counts the entries that it left on purpose.
                format: int64
                type: integer
              node:
                description: Node made the pass.
                type: string
              order:
                description: Order is greater than that of every earlier pass over
                  any of the same entries, whatever the nodes' clocks say.
                format: int64
                type: integer
              pod:
                description: Pod is the one whose mount it went through. Unless it
                  was requested, it was made for that pod.
                type: string
              request:
                description: Request is the value of the annotation rescan, if a new
                  one asked for it.
                type: string
              result:
                description: Result is as in the metric passes_total.
                type: string
              resumes:
                description: Resumes says that it goes on with the scope's previous
                  pass, which was interrupted.
                type: boolean
              started:
                description: Started is when it began.
                format: date-time
                type: string
              subPath:
                description: SubPath is empty for the whole volume. One that is long
                  or not plain text is cut, and ends in its hash.
                type: string
              undo:
                description: Undo says how far it has been undone.
                properties:
                  at:
                    description: At is when that ended.
                    format: date-time
                    type: string
                  done:
                    description: Done says that all of its journal has been gone through.
                    type: boolean
                  held:
                    description: Held lists the claims of the same storage that have
                      got a hold for it, until one of them is fixed again.
                    items:
                      description: Claim names a PersistentVolumeClaim.
                      properties:
                        name:
                          description: Name is the claim's.
                          type: string
                        namespace:
                          description: Namespace is the claim's.
                          type: string
                        uid:
                          description: UID tells it from a later claim of that name.
                          type: string
                      type: object
                    type: array
                  node:
                    description: Node made the latest undo.
                    type: string
                  shortfall:
                    description: Shortfall says which of its changes there stay all
                      the same.
                    type: string
                  within:
                    description: Within lists the directories in which it is undone,
                      until it is done.
                    items:
                      description: Dir names a directory of a volume.
                      properties:
                        exactSubPath:
                          description: ExactSubPath has the bytes of a subPath that
                            is cut.
                          format: byte
                          type: string
                        subPath:
                          description: SubPath is empty for the whole volume. One
                            that is long or not plain text is cut, and ends in its
                            hash.
                          type: string
                      type: object
                    type: array
                type: object
              values:
                description: Values are those of the annotations that it followed.
                properties:
                  acl:
                    description: ACL says whether directories get a default ACL.
                    type: string
                  group:
                    description: Group pins the group.
                    type: string
                  owner:
                    description: Owner says whom entries are given to.
                    type: string
                type: object
              volume:
                description: Volume is the PersistentVolume's name.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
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
    namespace: rwx-fsgroup
---
# The plugin's users may read that one ConfigMap, and nothing else in this namespace.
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
  # Each pass that has changed data, with a copy of its undo journal. Whoever can write
  # one chooses the owners and modes that an undo sets, so no other role may.
  - apiGroups: [rwx-fsgroup.github.io]
    resources: [volumeownershippasses]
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
            - --nri-socket=/var/run/nri/nri.sock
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
                - SETUID # Ask the storage whether a pod's user may use a volume.
                - SETGID # The same, with the pod's groups.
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
            - name: nri
              mountPath: /var/run/nri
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
        # The directory, because the runtime makes a new socket when it restarts.
        # On a node without NRI, the agent still starts and works ungated.
        - name: nri
          hostPath:
            path: /var/run/nri
            type: DirectoryOrCreate
---
# The agent annotates a pod that the gate has held, which makes kubelet retry at once.
#
# The right to do so must not exist without its policy, so they are one List: Helm keeps
# the order of its items, and kubectl validates them all before it applies any.
kind: List
apiVersion: v1
metadata:
  name: rwx-fsgroup-gate # Only for helm lint.
items:
  # Nothing reads this template. kubectl goes on after a kind that the cluster lacks, but not
  # after an unknown field in a List, and appArmorProfile is as new as the policy: Kubernetes 1.30.
  - apiVersion: v1
    kind: PodTemplate
    metadata:
      name: rwx-fsgroup-gate
      labels:
        app.kubernetes.io/name: rwx-fsgroup
        app.kubernetes.io/component: gate
      namespace: rwx-fsgroup
    template:
      spec:
        securityContext:
          appArmorProfile: {type: RuntimeDefault}
        containers:
          - {name: needs-kubernetes-1-30, image: none}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      name: rwx-fsgroup-gate
      labels:
        app.kubernetes.io/name: rwx-fsgroup
        app.kubernetes.io/component: gate
    spec:
      failurePolicy: Fail
      matchConstraints:
        resourceRules:
          - apiGroups: [""]
            apiVersions: [v1]
            operations: [UPDATE]
            resources: [pods/status]
      # Nothing below is evaluated for kubelet, or for anyone else. Any namespace counts,
      # since Kustomize can move the account, and does not rewrite this.
      matchConditions:
        - name: from-the-agent
          expression: request.userInfo.username.matches("^system:serviceaccount:[^:]+:rwx-fsgroup$")
      variables:
        - name: key
          expression: '"rwx-fsgroup/released"'
        - name: nodes
          expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
        # As maps, so that a field of a later Kubernetes is compared too.
        - name: metadata
          expression: dyn(object.metadata)
        - name: oldMetadata
          expression: dyn(oldObject.metadata)
        - name: annotations
          expression: object.metadata.?annotations.orValue({})
        - name: oldAnnotations
          expression: oldObject.metadata.?annotations.orValue({})
      validations:
        - message: the agent may write only to pods on the node that its token names
          reason: Forbidden
          expression: has(oldObject.spec.nodeName) && oldObject.spec.nodeName in variables.nodes
        - message: the agent may not change a pod's spec or status
          reason: Forbidden
          expression: object.spec == oldObject.spec && object.status == oldObject.status
        - message: the agent may change no metadata but its annotation
          reason: Forbidden
          expression: >-
            [variables.metadata, variables.oldMetadata].all(fields, fields.all(field,
              field in ["annotations", "managedFields"] || variables.metadata[?field] == variables.oldMetadata[?field]))
        - message: the agent may change no annotation but rwx-fsgroup/released
          reason: Forbidden
          expression: >-
            [variables.annotations, variables.oldAnnotations].all(keys, keys.all(key,
              key == variables.key || variables.annotations[?key] == variables.oldAnnotations[?key]))
        - message: the agent must set rwx-fsgroup/released, to at most 64 characters
          reason: Forbidden
          expression: variables.key in variables.annotations && size(variables.annotations[variables.key]) <= 64
        # The API server keeps managedFields itself. But a server-side apply of unchanged
        # values would make the agent their co-owner, and their owner's next apply a conflict.
        - message: the agent may not use server-side apply
          reason: Forbidden
          expression: >-
            variables.metadata.?managedFields.orValue([]).filter(entry, entry.operation == "Apply") ==
            variables.oldMetadata.?managedFields.orValue([]).filter(entry, entry.operation == "Apply")
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata:
      name: rwx-fsgroup-gate
      labels:
        app.kubernetes.io/name: rwx-fsgroup
        app.kubernetes.io/component: gate
    spec:
      policyName: rwx-fsgroup-gate
      validationActions: [Deny]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: rwx-fsgroup-gate
      labels:
        app.kubernetes.io/name: rwx-fsgroup
        app.kubernetes.io/component: gate
    rules:
      # Unlike pods itself, this subresource cannot change an image.
      - apiGroups: [""]
        resources: [pods/status]
        verbs: [patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: rwx-fsgroup-gate
      labels:
        app.kubernetes.io/name: rwx-fsgroup
        app.kubernetes.io/component: gate
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: rwx-fsgroup-gate
    subjects:
      - kind: ServiceAccount
        name: rwx-fsgroup
        namespace: rwx-fsgroup
