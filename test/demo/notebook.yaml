# A notebook, as Kubeflow runs it, and its shared volume.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shared}
spec:
  storageClassName: cephfs
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook}
spec:
  nodeSelector: {kubernetes.io/hostname: node1}
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 100}
  terminationGracePeriodSeconds: 1
  containers:
    - name: notebook
      image: localhost/busybox:test
      command: [sleep, inf]
      volumeMounts: [{name: shared, mountPath: /shared}]
  volumes:
    - name: shared
      persistentVolumeClaim: {claimName: shared}
