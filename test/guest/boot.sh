#!/bin/bash
# usage: boot.sh [--cpus N] [--cpus N] [--tap DEVICE] [--systemd] DIR COMMAND...
# Runs COMMAND as root on Debian's kernel in QEMU, with cgroup v2 alone, and ends with its status.
#
# The guest has no disk. It sees DIR, and read-only the checkout and the cache, at their own paths.
# Its /usr is this machine's, under the packages of 'install.sh guest'. It needs no KVM.
#
#   --cpus N      2; one is steadier on a busy machine, where two spin while they wait for each other
#   --tap DEVICE  becomes eth0; without it the guest has no network
#   --systemd     systemd is PID 1, and COMMAND runs in a leaf of user.slice, as a login shell does
#
# With TESTBED_HARDENED, the kernel has SELinux in place of AppArmor, and as yet no policy.
set -euo pipefail
. "$(dirname "$(realpath "$0")")/../testbed/lib.sh"

network=(-nic none) init=/job cpus=2
while :; do
	case ${1-} in
	--cpus) cpus=$2 && shift 2 ;;
	--tap) network=(-netdev "tap,id=n,ifname=$2,script=no,downscript=no" -device "virtio-net-pci,netdev=n,romfile=") && shift 2 ;;
	--systemd) init="/lib/systemd/systemd --unit=job.service" && shift ;;
	*) break ;;
	esac
done
(($# > 1)) || die "usage: boot.sh [--tap DEVICE] [--systemd] DIR COMMAND..."
[ -e "$guest_files/complete" ] || die "the guest's kernel is not unpacked: run test/testbed/install.sh guest"
dir=$(realpath "$1")
shift
work=$dir/boot
rm -rf "$work"
mkdir -p "$work"/initramfs/{bin,etc/ssl,etc/systemd/system}
cd "$work/initramfs"

busybox=$(PATH=$guest_files/usr/bin:$PATH command -v busybox)
cp "$busybox" bin/
cp -r "$guest_files/boot/modules" .
cp "$checkout/test/guest/init.sh" init
cp "$checkout/test/guest/job.service" etc/systemd/system/
echo "$init" >next-init

cp -a /etc/{alternatives,ld.so.cache,os-release} etc/
touch etc/ssl/openssl.cnf
printf '%s:/:/bin/sh\n' root:x:0:0: _rpc:x:101:65534: statd:x:102:65534: nobody:x:65534:65534: >etc/passwd
printf '%s:\n' root:x:0 users:x:100 nogroup:x:65534 >etc/group
printf '%s: files\n' passwd group hosts >etc/nsswitch.conf
echo '127.0.0.1 localhost guest' >etc/hosts
tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
ln -s /proc/self/mounts etc/mtab

cat >job <<EOF
#!/bin/bash
export HOME=/root RWX_FSGROUP_CACHE=${cache@Q} PATH=${cache@Q}/bin:/usr/local/bin:/usr/sbin:/usr/bin
cd ${dir@Q} && ${*@Q}
echo \$? >${work@Q}/status
stty onlcr # Waits for the console to drain.
exec busybox poweroff -nf
EOF
chmod +x job

shares=()
# share PATH ro|rw [PLACE] offers a directory by 9p, for init.sh to mount at PLACE.
share() {
	local tag=share${#shares[@]} readonly=off caching=none
	if [ "$2" = ro ]; then readonly=on caching=loose; fi
	shares+=(-virtfs "local,mount_tag=$tag,path=${1//,/,,},security_model=none,multidevs=remap,readonly=$readonly")
	echo "$tag $2,cache=$caching ${3:-/root$1}" >>shares
}
share /usr ro /lower/machine
share "$guest_files/usr" ro /lower/packages
share "$checkout" ro
share "$cache" ro
share "$dir" rw
find . | "$busybox" cpio -o -H newc -R 0:0 >../initramfs.cpio 2>/dev/null

# ceph-mon needs a newer processor than QEMU's default.
setpriv --pdeathsig KILL qemu-system-x86_64 -accel tcg,thread=multi,tb-size=1024 -cpu Westmere -smp "$cpus" -m 5120 \
	-nodefaults -display none -no-reboot -serial stdio "${network[@]}" "${shares[@]}" \
	-kernel "$guest_files/boot/vmlinuz" -initrd ../initramfs.cpio \
	-append "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off no_timer_check cryptomgr.notests cgroup_no_v1=all${TESTBED_HARDENED:+ security=selinux}" </dev/null
[ -s "$work/status" ] || die "the guest stopped before its command ended"
exit "$(<"$work/status")"
