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
