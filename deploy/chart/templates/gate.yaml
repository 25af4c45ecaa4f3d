{{- if include "rwx-fsgroup.releasesAtOnce" . -}}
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
      {{- include "rwx-fsgroup.gateMetadata" . | nindent 6 }}
      namespace: {{ include "rwx-fsgroup.namespace" . }}
    template:
      spec:
        securityContext:
          appArmorProfile: {type: RuntimeDefault}
        containers:
          - {name: needs-kubernetes-1-30, image: none}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata:
      {{- include "rwx-fsgroup.gateMetadata" . | nindent 6 }}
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
      {{- include "rwx-fsgroup.gateMetadata" . | nindent 6 }}
    spec:
      policyName: rwx-fsgroup-gate
      validationActions: [Deny]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      {{- include "rwx-fsgroup.gateMetadata" . | nindent 6 }}
    rules:
      # Unlike pods itself, this subresource cannot change an image.
      - apiGroups: [""]
        resources: [pods/status]
        verbs: [patch]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      {{- include "rwx-fsgroup.gateMetadata" . | nindent 6 }}
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: rwx-fsgroup-gate
    subjects:
      - kind: ServiceAccount
        name: rwx-fsgroup
        namespace: {{ include "rwx-fsgroup.namespace" . }}
{{- end }}
