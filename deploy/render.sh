#!/bin/bash
# Prints daemonset.yaml: the chart with its default values.
set -euo pipefail

cat <<'END'
# All of rwx-fsgroup in one file. Name your image, then `kubectl apply -f` it.
# Before Kubernetes 1.30, kubectl refuses the List at the end, and the rest works.
#
# Rendered from deploy/chart by `make manifest`: in the repository, edit the chart.
END
helm template rwx-fsgroup "$(dirname "$0")/chart" --namespace kube-system --kube-version 1.30.0 | sed '/^# Source: /d; /^$/d'
