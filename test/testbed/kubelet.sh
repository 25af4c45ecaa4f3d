# shellcheck shell=bash disable=SC2154
# What every node runs. Its files go in the current directory.

# join_network NUMBER
join_network() {
	await ip link set eth0 up # The control plane hands us the link.
	ip addr add "10.200.0.$1/24" dev eth0
	ip route add "$api" via "$gateway"
	ip route add 10.244.0.0/16 via "$gateway"
}

allow_user_namespaces() {
	PATH=$cache/hardened/runc/bin:$PATH # Debian's cannot idmap a mount.
	# In a user namespace, the kernel mounts a new proc only if one without covered parts is there, and freeze_sysctls covers ours.
	mount --mkdir -t proc proc /run/uncovered-proc
}

# start_containerd NUMBER
start_containerd() {
	local cni_dir
	[ -z "${TESTBED_HARDENED-}" ] || allow_user_namespaces # The guest does not inherit it.
	mkdir -p cni
	for cni_dir in /usr/lib/cni /usr/libexec/cni /opt/cni/bin; do [ ! -x $cni_dir/bridge ] || break; done
	cat >cni/10-pods.conflist <<-EOF
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
		  "ipam": {"type": "host-local", "subnet": "10.244.$1.0/24", "dataDir": "/run/cni-addresses"}}]}
	EOF
	cat >containerd.toml <<-EOF
		version = 3
		# This plugin would create /opt/containerd on the host.
		disabled_plugins = ["io.containerd.internal.v1.opt"]
		[plugins."io.containerd.cri.v1.images".pinned_images]
		  sandbox = "localhost/pause:test"
		[plugins."io.containerd.cri.v1.runtime"]
		  # Without CAP_SYS_RESOURCE, runc cannot lower a sandbox's oom_score_adj.
		  restrict_oom_score_adj = true
		  # Loading a profile would change the host.
		  disable_apparmor = true
		  enable_selinux = $(if mountpoint -q /sys/fs/selinux; then echo true; else echo false; fi)
		[plugins."io.containerd.cri.v1.runtime".cni]
		  bin_dirs = ["$cni_dir"]
		  conf_dir = "$PWD/cni"
		  use_internal_loopback = true
		[plugins."io.containerd.nri.v1.nri"]
		  disable = false
		  socket_path = "/var/run/nri/nri.sock"
	EOF
	service containerd containerd --config containerd.toml
}

import_images() {
	local image
	await ctr version
	for image in "$state"/images/*.tar; do ctr -n k8s.io images import --local "$image" >>log/ctr.log 2>&1; done
}

# start_kubelet NAME NUMBER [SETTING]
start_kubelet() {
	cat >kubelet.yaml <<-EOF
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		authentication: {x509: {clientCAFile: "$state/pki/ca.crt"}}
		tlsCertFile: "$state/pki/$1.crt" # Making its own RSA key would take a second.
		tlsPrivateKeyFile: "$state/pki/$1.key"
		containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
		volumePluginDir: /var/lib/flexvolume # The default is under the host's /usr.
		maxPods: 200
		podPidsLimit: 1024
		kubeAPIQPS: 500
		kubeAPIBurst: 1000
		cgroupDriver: cgroupfs
		failCgroupV1: false
		failSwapOn: false
		oomScoreAdj: $(cat /proc/self/oom_score_adj) # Lowering it needs CAP_SYS_RESOURCE.
		maxOpenFiles: $(ulimit -Hn) # So does raising this.
		makeIPTablesUtilChains: false
		# A killed container is back in a second, however often it is killed.
		featureGates: {KubeletCrashLoopBackOffMax: true}
		crashLoopBackOff: {maxContainerRestartPeriod: 1s}
		# There is no DNS. Keep the host's resolver out of pods, without a warning event on each.
		resolvConf: ""
		clusterDNS: [127.0.0.1]
		# Measure no disk, evict no pod, and delete no image: none can be pulled again.
		localStorageCapacityIsolation: false
		volumeStatsAggPeriod: -1s
		evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%"}
		imageGCHighThresholdPercent: 100
		${3-}
	EOF
	service kubelet kubelet --config kubelet.yaml --kubeconfig "$state/$1.conf" --node-ip "10.200.0.$2" \
		--housekeeping-interval 1m -v 2
}
