# A restore, which runs as root and has no fsGroup.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: dataset}
spec:
  storageClassName: cephfs
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: restore}
spec:
  template:
    spec:
      nodeSelector: {kubernetes.io/hostname: node1}
      restartPolicy: Never
      containers:
        - name: restore
          image: localhost/busybox:test
          workingDir: /dataset
          command: [sh, -ec, "mkdir samples; for i in $(seq 1000); do : >samples/$i; done; ls -ldn . samples samples/1000"]
          volumeMounts: [{name: dataset, mountPath: /dataset}]
      volumes:
        - name: dataset
          persistentVolumeClaim: {claimName: dataset}
