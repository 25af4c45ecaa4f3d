#!/bin/bash
# Puts a runc that can idmap mounts, and an SELinux policy for the guest, into the test bed's cache.
# Debian's SELinux packages are only unpacked, since installing them would change this machine.
set -euo pipefail
. "$(dirname "$(realpath "$0")")/../testbed/lib.sh"

runc=1.4.1
# What the modules "container" and "node" need besides the base.
modules=(clock mta unconfined xdg)

mkdir -p "$cache/hardened"
cd "$cache/hardened"
exec 9>lock
flock 9

if [ "$(cat runc/complete 2>/dev/null)" != $runc ]; then
	type -P micromamba >/dev/null || die "needs micromamba (https://mamba.readthedocs.io)"
	say "Installing runc $runc from conda-forge into $PWD/runc"
	rm -rf runc
	micromamba create -q -y -p "$PWD/runc" -c conda-forge runc=$runc
	echo $runc >runc/complete
fi

inputs=$(cat "$checkout"/test/hardened/{install.sh,node.te} | digest)
[ "$(cat selinux/complete 2>/dev/null)" != "$inputs" ] || exit 0
say "Building Debian's SELinux policy into $PWD/selinux"
rm -rf selinux
mkdir -p selinux/work/{{lists,archives}/partial,modules}
cd selinux/work
apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o Debug::NoLocking=1 -o APT::Sandbox::User=root)
"${apt[@]}" update
"${apt[@]}" download selinux-policy-{default,dev,src} checkpolicy semodule-utils m4
for deb in ./*.deb; do dpkg -x "$deb" .; done
usr=$PWD/usr
cp etc/selinux/default/contexts/lxc_contexts ..

# Debian does not build the module "container", but ships its source.
cd modules
tar -xf "$usr"/src/selinux-policy-src.tar.* --wildcards --transform 's|.*/||' '*/services/container.te' '*/services/container.fc'
cp "$checkout/test/hardened/node.te" .
headers=$usr/share/selinux/devel/include
make -s -f "$headers/Makefile" NAME=default HEADERDIR="$headers" PREFIX="$usr" M4="$usr/bin/m4" AWK=awk
for module in "${modules[@]}"; do bzcat "$usr/share/selinux/default/$module.pp.bz2" >"$module.pp"; done
bzcat "$usr/share/selinux/default/base.pp.bz2" >base
"$usr/bin/semodule_link" -o linked base ./*.pp
"$usr/bin/semodule_expand" -a linked ../../policy # Without its assertions, which node.te breaks.
cd ../..
rm -r work
echo "$inputs" >complete
