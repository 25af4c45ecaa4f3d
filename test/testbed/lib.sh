# shellcheck shell=bash disable=SC2034
# What all of the test bed's scripts share.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
checkout=$(realpath "$here/../..")
cache=${RWX_FSGROUP_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rwx-fsgroup}
PATH=$cache/bin:$PATH:/usr/sbin:/sbin
export CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1

# The API server listens on the "kubernetes" Service's own address and port, so
# in-cluster clients work unchanged without kube-proxy. Other Services do not.
api=10.96.0.1
# The control plane's address on the bridge that the nodes hang off.
gateway=10.200.0.254
# The node "guest" is addressed as node100 would be, and takes commands on this port.
guest_number=100 guest_port=7000
# The guest's kernel, and the packages that it needs beyond this machine's.
guest_files=$cache/guest-files
# What an image needs beside busybox, to run Debian's OpenSSH, PostgreSQL, git, make, rsync and tar.
program_files=$cache/programs
# The last release's source, and its image.
release_files=$cache/release

say() { echo "$*" >&2; }
die() { say "testbed: $*"; exit 1; }
await() { until "$@" >/dev/null 2>&1; do sleep 0.2; done; }

# service NAME COMMAND... keeps a daemon running, but for the time that
# services/NAME.hold exists. It logs to log/NAME.log.
service() {
	local name=$1
	shift
	mkdir -p log services
	while :; do
		await test ! -e "services/$name.hold"
		"$@" >>"log/$name.log" 2>&1 &
		echo $! >"services/$name.pid"
		wait $! || true
		rm -f "services/$name.pid"
		sleep 0.2
	done 2>/dev/null &
}

# digest names its standard input.
digest() { sha256sum | cut -c1-16; }
