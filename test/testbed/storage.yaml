# The test driver under three policies. Its fourth name, absent.csi.example, has no object.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: test.csi.example}
spec: {attachRequired: false, podInfoOnMount: true, volumeLifecycleModes: [Persistent, Ephemeral]}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: file.csi.example}
spec: {attachRequired: false, fsGroupPolicy: File}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: none.csi.example}
spec: {attachRequired: false, fsGroupPolicy: None}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: cephfs}
provisioner: test.csi.example
parameters: {store: cephfs}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local}
provisioner: test.csi.example
parameters: {store: local, csi.storage.k8s.io/fstype: ext4}
