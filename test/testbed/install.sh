#!/bin/bash
# usage: install.sh cluster|image|lint|chart|programs|release|race|make|rsync|ceph|guest...
# Installs what is missing for a job, and says so. Programs that do not come
# from Debian go in one cache directory that all checkouts share.
set -euo pipefail
. "$(dirname "$(realpath "$0")")/lib.sh"

kubernetes=1.34.3
golangci_lint=2.12.2
shellcheck=0.11.0
# The commit that the upgrade test upgrades from.
last_release=02ff5380cde8a657c2d236dd3a44954571ccbaed

have() { local program; for program; do type -P "$program" >/dev/null || return; done; }
need_go() { have go || die "needs Go on PATH: install it from https://go.dev/dl"; }
need_root() { [ "$(id -u)" = 0 ] || die 'needs root: run it again with sudo env "PATH=$PATH" in front'; }
# once NAME keeps other runs out of the calling subshell's step.
once() { mkdir -p "$cache/bin"; exec 9>"$cache/$1.lock"; flock 9; }
# quietly COMMAND... shows the output only of a command that fails.
quietly() { local output; output=$("$@" 2>&1) || { tail -n 30 <<<"$output" >&2; die "failed: $*"; }; }

have_debian() {
	case $1 in
	containernetworking-plugins) [ -x /usr/lib/cni/bridge ] || [ -x /usr/libexec/cni/bridge ] || [ -x /opt/cni/bin/bridge ] ;;
	busybox-static) have busybox && ! ldd "$(command -v busybox)" >/dev/null 2>&1 ;;
	iproute2) have ip ;;
	acl) have setfacl ;;
	ceph-common) have ceph ;;
	libc6-dev) [ -e /usr/include/stdlib.h ] ;;
	e2fsprogs) have mkfs.ext4 ;;
	qemu-system-x86) have qemu-system-x86_64 ;;
	*) have "$1" ;;
	esac
}

# from_debian PACKAGE...
from_debian() (
	once apt
	missing=()
	for package; do have_debian "$package" || missing+=("$package"); done
	((${#missing[@]})) || return 0
	have apt-get && [ "$(id -u)" = 0 ] || die "needs these packages, by their Debian names: ${missing[*]}"
	say "Installing from Debian: ${missing[*]}"
	# Ceph's packages start services, unless this policy forbids it.
	if [ ! -e /usr/sbin/policy-rc.d ]; then
		trap 'rm -f /usr/sbin/policy-rc.d' EXIT
		printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
		chmod +x /usr/sbin/policy-rc.d
	fi
	export DEBIAN_FRONTEND=noninteractive
	apt=(apt-get -o DPkg::Lock::Timeout=600 -o Acquire::Retries=3)
	quietly "${apt[@]}" update
	quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
	# Nor at the next boot, on a machine that has no Ceph of its own.
	if [[ ${missing[*]} == *ceph-mon* && ! -e /etc/ceph/ceph.conf ]] && have systemctl; then
		systemctl disable ceph.target ceph-crash.service >/dev/null 2>&1 || true
	fi
)

# from_conda NAME "PROGRAM..." PACKAGE... links the programs into the cache's bin.
from_conda() (
	once conda
	prefix=$cache/conda/$1 names=$2
	shift 2
	have micromamba || die "needs micromamba (https://mamba.readthedocs.io), or these on PATH: $names"
	if [ ! -e "$prefix/complete" ]; then
		say "Installing from conda-forge into $prefix: $*"
		rm -rf "$prefix"
		quietly micromamba create -y -p "$prefix" -c conda-forge "$@"
		touch "$prefix/complete"
	fi
	for program in $names; do ln -sf "$prefix/bin/$program" "$cache/bin/"; done
)

# from_source NAME DIGEST PACKAGE... builds programs of the test bed's own module.
from_source() (
	once "$1"
	[ "$(cat "$cache/$1.built" 2>/dev/null)" != "$2" ] || return 0
	say "Building $1 into $cache/bin"
	CGO_ENABLED=0 GOFLAGS=-buildvcs=false quietly go build -C "$here" -tags no_btrfs -o "$cache/bin/" "${@:3}"
	echo "$2" >"$cache/$1.built"
)

cluster() {
	[ "$(uname -s)" = Linux ] || die "needs Linux"
	need_root
	need_go
	[ -c /dev/fuse ] || die "needs /dev/fuse: run modprobe fuse"
	local programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl) jobs=() job
	have "${programs[@]}" || have micromamba || die "needs micromamba (https://mamba.readthedocs.io), or these on PATH: ${programs[*]}"
	# The downloads run beside the compiler.
	from_debian runc containernetworking-plugins busybox-static iproute2 openssl buildah e2fsprogs \
		ceph-mon ceph-osd ceph-mds ceph-fuse ceph-common &
	jobs+=($!)
	have "${programs[@]}" || from_conda kubernetes "${programs[*]}" kubernetes-{server,node,client}=$kubernetes etcd &
	jobs+=($!)
	# Debian's containerd 1.6 has no NRI.
	from_source containerd "$(digest <"$here/go.mod")" github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr}
	from_source testcsi "$(cat "$here/go.mod" "$here"/testcsi/*.go | digest)" ./testcsi
	for job in "${jobs[@]}"; do wait "$job"; done
}

image() {
	need_root
	need_go
	from_debian buildah busybox-static
}

ceph() {
	need_root
	from_debian ceph-mon ceph-osd ceph-mds ceph-fuse ceph-common iproute2 e2fsprogs
}

# On Linux, the race detector needs cgo.
race() { [ "$(uname -s)" != Linux ] || from_debian gcc libc6-dev; }

make() { from_debian make; }

# For the benchmark of repairs and their test on NFS, whose user cannot reach the cache.
rsync() { from_debian rsync git; }

guest() {
	[ "$(uname -sm)" = "Linux x86_64" ] || die "the guest needs Linux on x86-64"
	grep -qs ^12 /etc/debian_version || die "the guest needs Debian 12, whose programs it shares"
	[ -c /dev/net/tun ] || die "the guest needs /dev/net/tun: run modprobe tun"
	from_debian qemu-system-x86 acl
	unpack_guest_files busybox-static kmod systemd iproute2 e2fsprogs acl \
		nfs-common nfs-kernel-server nfs4-acl-tools nfs-ganesha nfs-ganesha-vfs
}

# own_apt ARG... is apt-get with its lists and downloads in the current directory, which needs no root.
own_apt() {
	mkdir -p lists/partial archives/partial
	apt-get -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Debug::NoLocking=1 -o Acquire::Retries=3 "$@"
}

# own_depends METAPACKAGE PREFIX prints the version in the name of the package that it stands for.
own_depends() { apt-cache -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" depends "$1" | sed -n "s/.*Depends: $2//p"; }

# unpack_guest_files PACKAGE... unpacks Debian's kernel, and what this machine lacks of the packages.
unpack_guest_files() (
	once apt
	[ "$(cat "$guest_files/complete" 2>/dev/null)" != "$*" ] || return 0
	say "Unpacking Debian's kernel and NFS servers into $guest_files"
	rm -rf "$guest_files"
	mkdir -p "$guest_files"/{apt,boot/modules,usr/{bin,sbin,lib}}
	cd "$guest_files/apt"
	for dir in bin sbin lib; do ln -s usr/$dir ../$dir; done
	quietly own_apt update
	kernel=$(own_depends linux-image-amd64 linux-image-)
	quietly own_apt download "linux-image-$kernel"
	quietly own_apt install -y --download-only --no-install-recommends "$@"
	shopt -s nullglob
	for deb in ./*.deb archives/*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C ..; done
	cd ..
	rm -r apt
	mv "boot/vmlinuz-$kernel" boot/vmlinuz

	# kmod goes by the name that it is called by, and Debian's links to it are absolute.
	kmod() (PATH=$PWD/usr/bin:$PATH && exec -a "$1" kmod "${@:2}")
	kmod depmod -b "$PWD" "$kernel"
	# The modules that reach the rest, numbered in the order in which they load.
	n=10
	kmod modprobe -C /dev/null -d "$PWD" -S "$kernel" --show-depends -a virtio_pci virtio_net 9pnet_virtio 9p overlay |
		awk '$1 == "insmod" && !seen[$0]++ { sub(/^insmod /, ""); print }' |
		while read -r module; do cp "$module" "boot/modules/$((n++))-${module##*/}"; done
	echo "$*" >complete
)

lint() {
	[ "$(golangci-lint version --short 2>/dev/null)" = $golangci_lint ] ||
		from_conda "golangci-lint-$golangci_lint" golangci-lint golangci-lint=$golangci_lint
	[[ $(shellcheck --version 2>/dev/null) == *"version: $shellcheck"* ]] ||
		from_conda "shellcheck-$shellcheck" shellcheck shellcheck=$shellcheck
}

chart() {
	have helm || from_conda helm helm kubernetes-helm
	have prometheus promtool || unpack_prometheus
}

# conda-forge's Prometheus lacks promtool. Debian's is unpacked, since installing it adds a service.
unpack_prometheus() (
	once apt
	have apt-get || die "needs prometheus and promtool on PATH"
	say "Unpacking Debian's prometheus into $cache/prometheus"
	rm -rf "$cache/prometheus"
	mkdir -p "$cache/prometheus"
	cd "$cache/prometheus"
	quietly own_apt update
	quietly own_apt download prometheus
	dpkg -x prometheus_*.deb .
	rm -rf lists archives ./*.deb ./*.bin
	ln -sf "$PWD"/usr/bin/{prometheus,promtool} "$cache/bin/"
)

# Gathers real programs and their libraries, for an image. They are unpacked, since installing them adds services.
programs() (
	once apt
	[ ! -e "$program_files/usr/bin/make" ] || return 0
	have apt-get || die "needs apt-get, to fetch Debian's OpenSSH, PostgreSQL, git, make, rsync and tar"
	say "Unpacking Debian's OpenSSH, PostgreSQL, git, make, rsync and tar into $program_files"
	umask 022
	work=$(mktemp -d "$program_files.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	cd "$work"
	quietly own_apt update
	version=$(own_depends postgresql postgresql-)
	packages=(openssh-{server,client} postgresql{,-client}-"$version" git make rsync tar)
	quietly own_apt download "${packages[@]}"
	quietly own_apt install -y --download-only --no-install-recommends "${packages[@]}"
	shopt -s nullglob
	rm -f archives/lib{llvm,z3}* # They are large, and only for PostgreSQL's JIT.
	for deb in ./*.deb archives/*.deb; do dpkg -x "$deb" unpacked; done

	mkdir -p files/{etc,run/sshd,usr/bin}
	printf '%s\n' root:x:0:0::/:/bin/sh sshd:x:99:99::/run/sshd:/bin/false \
		'postgres:*:999:999::/:/bin/sh' 'ann:*:1000:1000::/:/bin/sh' 'bob:*:1001:1001::/:/bin/sh' >files/etc/passwd
	cd unpacked
	[ ! -e bin/tar ] || mv bin/tar usr/bin/ # The image's /bin is busybox's.
	postgresql=usr/lib/postgresql/$version
	libraries=$(printf '%s:' "$PWD"/{,usr/}lib/*-linux-gnu*)
	for program in usr/sbin/sshd usr/lib/openssh/sshd-* usr/bin/{ssh,sftp,ssh-keygen,git,make,rsync,tar} \
		"$postgresql"/{bin/{initdb,postgres,psql},lib/{dict_snowball,plpgsql}.so}; do
		install -D "$program" "../files/$program"
		for library in $(LD_LIBRARY_PATH=$libraries ldd "$program" | grep -o '/[^ ]*'); do
			install -D "$library" "../files/${library#"$PWD"}"
		done
	done
	rm -rf "usr/share/postgresql/$version/man"
	cp -a --parents usr/share/{git-core/templates,postgresql/"$version"} usr/bin/git-{upload,receive}-pack ../files
	ln -s "/$postgresql"/bin/{initdb,postgres,psql} ../files/usr/bin/
	rm -rf "$program_files"
	mv ../files "$program_files"
)
# Unpacks the last release's source from git, and builds its image, for the upgrade test.
release() (
	once release
	if [ "$(cat "$release_files/complete" 2>/dev/null)" != "$last_release" ]; then
		git -C "$checkout" cat-file -e "$last_release^{commit}" ||
			die "the upgrade test builds commit $last_release, and git cannot find it here: use a full clone, or run 'git fetch --unshallow'"
		rm -rf "$release_files"
		mkdir "$release_files"
		git -C "$checkout" archive "$last_release" Dockerfile go.mod go.sum cmd internal pkg deploy | tar -x -C "$release_files"
		echo "$last_release" >"$release_files/complete"
	fi
	SOURCE=$release_files IMAGE=localhost/rwx-fsgroup:released VERSION=released "$here/image.sh" "$release_files/image.tar"
)

(($#)) || die "usage: install.sh cluster|image|lint|chart|programs|release|race|make|rsync|ceph|guest..."
for job; do
	case $job in
	cluster | image | lint | chart | programs | release | race | make | rsync | ceph | guest) $job ;;
	*) die "unknown job '$job': want cluster, image, lint, chart, programs, release, race, make, rsync, ceph or guest" ;;
	esac
done
