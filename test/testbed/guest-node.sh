#!/bin/bash
# The node "guest", in QEMU: a stock kernel with cgroup v2 alone, its own NFS and
# CephFS clients, and NFS servers. Its directory is shared with the control plane.
set -euo pipefail
state=$1
. "$(dirname "$0")/lib.sh"
. "$here/kubelet.sh"
. "$checkout/test/guest/nfs.sh"
. "$checkout/test/guest/selinux.sh"
cd "$state/guest"
step() { echo "[${SECONDS}s] $*"; }

mkdir -p log var-log jobs /var/lib/kubelet
if [ -e "$state/hardened" ]; then
	enforce_selinux
fi
# Kubelet gives all pods together a CPU weight of 39, and each thread in the root cgroup has 100. With the daemons
# there, the agent would starve for long enough to lose a Lease while containerd removes a few pods.
echo +cpu >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/daemons
echo 10 >/sys/fs/cgroup/daemons/cpu.weight
echo $$ >/sys/fs/cgroup/daemons/cgroup.procs
mount --bind var-log /var/log
mount --make-rshared /
modprobe -a veth bridge loop ext4 ceph
join_network "$guest_number"

# The other end of 'testbed enter guest'. A caller only names a job that it has put in jobs/.
service enter busybox nc -ll -p "$guest_port" -e busybox sh -c \
	'read -r name; job=jobs/${name##*/}; bash "$job/command" </dev/null 2>"$job/stderr"; echo $? >"$job/status"'

step containerd, NFS servers
start_containerd "$guest_number"
start_nfsd
# With numeric owners, as Longhorn's share manager has it.
service ganesha exec_ganesha ganesha 3049 'Only_Numeric_Owners = true;'
service ganesha-named exec_ganesha ganesha-named 3050 'UseGetpwnam = true; DomainName = "elsewhere.example";'

step images, kubelet
await test -e "$state/control-plane-ready"
import_images
start_kubelet guest "$guest_number"

step CephFS
# The monitor speaks only msgr2, hence ms_mode. It asks for no key, so mount.ceph is not needed.
mount --internal-only -t ceph "$gateway:3300:/" "$state/volumes/cephfs" -o name=admin,ms_mode=crc
service testcsi testcsi node "$state" guest

listening() { [ "$(ss -Hltn "sport = $1")" ]; }
await listening 3049
await listening 3050
step ready
touch ready
wait
