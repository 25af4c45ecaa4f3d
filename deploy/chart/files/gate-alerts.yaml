# These are of use only where the gate is on.
groups:
  - name: rwx-fsgroup-gate
    rules:
      - alert: RwxFsgroupPodsWaiting
        expr: sum by (node) (rwx_fsgroup_gate_waiting_pods) > 0
        for: 3m
        labels:
          severity: info
        annotations:
          summary: Pods are waiting for their volumes.
          description: The gate holds {{ $value }} on {{ $labels.node }}. Their Events tell the progress.

      - alert: RwxFsgroupHoldExpired
        expr: sum by (node) (increase(rwx_fsgroup_gate_requests_total{result="expired"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A container started before its volume was finished.
          description: A pass on {{ $labels.node }} took longer than gateMaxHold.

      # A node without NRI has never been connected. By node, since a new agent pod is a new series.
      - alert: RwxFsgroupGateDisconnected
        expr: >-
          max by (node) (rwx_fsgroup_gate_connected) == 0
          and max by (node) (max_over_time(rwx_fsgroup_gate_connected[1d])) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The gate has lost its connection to the container runtime.
          description: Containers on {{ $labels.node }} start without waiting. Check that NRI is still on there.
