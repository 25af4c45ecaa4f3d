image:
  # No image is published: build one, push it, and name it here.
  repository: localhost/rwx-fsgroup
  # Empty means the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Where the agent runs. Helm cannot label or remove the namespace of a release,
# so the chart brings one of its own: install the release into another, such as
# kube-system. If both are the same, or create is false, the namespace is yours
# to label pod-security.kubernetes.io/enforce=privileged.
namespace:
  name: rwx-fsgroup
  create: true

# Kubelet's --root-dir on the nodes.
#   k0s:      /var/lib/k0s/kubelet
#   MicroK8s: /var/snap/microk8s/common/var/lib/kubelet
kubeletDir: /var/lib/kubelet

# Where each node keeps its undo journals.
stateDir: /var/lib/rwx-fsgroup

# The config file. Running agents take a change of it without a restart.
config:
  mode: Fix
  rule: Safe
  staticVolumes: OptIn
  maintain: false
  rescanInterval: 24h
  # Under root squash, change users' files as their owners.
  actAsOwner: false
  ignoreNamespaces: []
  ignoreDrivers: []
  takeOverDrivers: []
  exclude: []
  # The annotations that count on a claim. Unset, they are all but rule.
  # claimAnnotations: [enabled, exclude, rescan, preview]
  # Export each Warning with its namespace and claim. Unset, it follows alerts.enabled.
  # claimMetrics: true
  workers: 0
  maxEntriesPerSecond: 0
  gateMaxHold: 5m
  journalMaxSize: 256Mi
  # Settings for some volumes only. The first entry that matches wins.
  #   - match: {storageClasses: [homes]}
  #     owner: runAsUser
  #   - match: {namespaceSelector: {matchLabels: {pilot: "true"}}}
  #     maintain: true
  #   - mode: Audit
  overrides: []

# Holds a container back until its volume is ready, on the nodes that have NRI.
# Whoever has the NRI socket controls the container runtime. With false, the
# agent gets neither that socket nor the right to patch pods/status.
gate:
  enabled: true
  # On the node. Kubelet creates its directory if that is missing.
  socket: /var/run/nri/nri.sock

# Binds the group system:authenticated to the Role rwx-fsgroup-plugin, so that the
# kubectl plugin can look up the agent's image. On GKE, set it to false.
plugin:
  bindAuthenticated: true

# A SecurityContextConstraints that admits the agent's pod, and the right to use it.
openshift:
  enabled: false

log:
  level: info
  format: text

# The next two need the Prometheus Operator. Give them the labels by which your
# Prometheus selects them.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
  # Empty means the agent's.
  namespace: ""

resources:
  requests:
    cpu: 10m
    memory: 48Mi
  limits:
    memory: 128Mi

maxUnavailable: 2%
# The chart adds a ResourceQuota without limits for this class, which GKE requires.
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
podLabels: {}
podAnnotations: {}
seLinuxOptions:
  type: spc_t
