# A Job with one try. From its first instruction, it appends to each of the restored files.
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  backoffLimit: 0
  template:
    spec:
      nodeSelector: {kubernetes.io/hostname: node2}
      securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 100}
      restartPolicy: Never
      containers:
        - name: train
          image: localhost/busybox:test
          command: [sh, -ec, "cd /dataset; for i in $(seq 1000 -1 1); do echo seen >>samples/$i; done; ls -ldn . samples samples/1000"]
          volumeMounts: [{name: dataset, mountPath: /dataset}]
      volumes:
        - name: dataset
          persistentVolumeClaim: {claimName: dataset}
