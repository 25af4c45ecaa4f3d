# shellcheck shell=bash disable=SC2154
# SELinux in the guest, with the policy of test/hardened/install.sh.

# enforce_selinux comes before containerd, which reads the contexts at its start.
enforce_selinux() {
	local fs=/sys/fs/selinux built=$cache/hardened/selinux
	mount -t selinuxfs selinuxfs $fs
	dd if="$built/policy" of=$fs/load bs=32M iflag=fullblock status=none # The kernel takes it in one write.
	install -D -t /etc/selinux/default/contexts "$built/lxc_contexts"
	printf '%s\n' SELINUX=enforcing SELINUXTYPE=default >/etc/selinux/config

	# What is created in these directories inherits their types.
	label() { chcon "system_u:object_r:$1:s0" "${@:2}"; }
	mkdir -p /var/lib/containerd
	label var_lib_t /var/lib
	label container_var_lib_t /var/lib/kubelet
	label container_ro_file_t /var/lib/containerd
	label null_device_t /dev/null

	echo 1 >$fs/booleans/container_use_nfs
	echo 1 >$fs/commit_pending_bools
	echo 0 >/proc/sys/kernel/printk_ratelimit # Tests look for denials in dmesg.
	echo 1 >$fs/enforce
}
