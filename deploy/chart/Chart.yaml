apiVersion: v2
name: rwx-fsgroup
description: Gives ReadWriteMany volumes the fsGroup of their pods, where kubelet does not
type: application
# `make dist` puts the release's version into both.
version: 0.0.0-dev
appVersion: dev
keywords: [storage, fsGroup, ReadWriteMany, NFS, CephFS]
