# A pod that starts only once its volume is finished, on any container runtime.
# It meets the restricted Pod Security Standard.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    fsGroup: 100
    seccompProfile:
      type: RuntimeDefault
  initContainers:
    - name: wait-for-volume
      image: localhost/rwx-fsgroup:dev # The agent's image.
      args: [wait, /shared, --timeout=30m]
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        # Give it the same subPath as the container below, if that has one.
        - name: shared
          mountPath: /shared
          readOnly: true
  containers:
    - name: notebook
      image: busybox:1.37
      command: [sh, -c, "touch /shared/hello && exec sleep 86400"]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: shared
          mountPath: /shared
  volumes:
    - name: shared
      persistentVolumeClaim:
        claimName: shared
