# Another user on another node. Its first instruction writes to a brand-new volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: new}
spec:
  storageClassName: cephfs
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: teammate}
spec:
  nodeSelector: {kubernetes.io/hostname: node2}
  securityContext: {runAsUser: 1001, runAsGroup: 1001, fsGroup: 100}
  terminationGracePeriodSeconds: 1
  restartPolicy: Never
  containers:
    - name: notebook
      image: localhost/busybox:test
      command: [sh, -c, "touch /new/first-instruction && exec sleep inf"]
      volumeMounts: [{name: shared, mountPath: /shared}, {name: new, mountPath: /new}]
  volumes:
    - name: shared
      persistentVolumeClaim: {claimName: shared}
    - name: new
      persistentVolumeClaim: {claimName: new}
