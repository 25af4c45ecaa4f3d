apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "rwx-fsgroup.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rwx-fsgroup
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Spreads the new agents' first requests to the API server. There is no
      # surge, because two agents must not share a node.
      maxUnavailable: {{ .Values.maxUnavailable }}
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rwx-fsgroup
        {{- with omit .Values.podLabels "app.kubernetes.io/name" }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: rwx-fsgroup
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      # An interrupted pass is taken up again, so there is nothing to wait for.
      terminationGracePeriodSeconds: 10
      enableServiceLinks: false
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      # A pod with a shared volume can land on any node.
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: nodeagent
          image: {{ include "rwx-fsgroup.image" . }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --config=/etc/rwx-fsgroup/config.yaml
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            {{- if .Values.gate.enabled }}
            - --nri-socket=/var/run/nri/{{ base .Values.gate.socket }}
            {{- end }}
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
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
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
            {{- with include "rwx-fsgroup.seLinuxOptions" . }}
            # Under SELinux, a container's usual type cannot reach other pods' volumes.
            seLinuxOptions:
              {{- . | nindent 14 }}
            {{- end }}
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
            {{- if .Values.gate.enabled }}
            - name: nri
              mountPath: /var/run/nri
              readOnly: true
            {{- end }}
      volumes:
        # Where kubelet lives elsewhere (k0s, MicroK8s), change only this path.
        - name: pods
          hostPath:
            path: {{ clean .Values.kubeletDir }}/pods
            type: Directory
        # Undo journals, which must outlive the pod.
        - name: state
          hostPath:
            path: {{ clean .Values.stateDir }}
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: rwx-fsgroup
        {{- if .Values.gate.enabled }}
        # The directory, because the runtime makes a new socket when it restarts.
        # On a node without NRI, the agent still starts and works ungated.
        - name: nri
          hostPath:
            path: {{ dir .Values.gate.socket }}
            type: DirectoryOrCreate
        {{- end }}
