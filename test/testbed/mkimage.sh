#!/bin/bash
# usage: [FILES=DIR] [RUN_AS=USER] mkimage.sh NAME:TAG [CMD...] >image.tar
# Packs the machine's static busybox as a one-layer image, with the files in DIR.
set -euo pipefail
name=${1:?usage: mkimage.sh NAME:TAG [CMD...]}
shift
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
cd "$tmp"

umask 022
mkdir -p rootfs/{bin,etc,tmp}
chmod 1777 rootfs/tmp
cp "$(command -v busybox)" rootfs/bin/
for applet in $(busybox --list); do [ -e "rootfs/bin/$applet" ] || ln -s busybox "rootfs/bin/$applet"; done
[ -z "${FILES-}" ] || cp -r "$FILES/." rootfs
tar -C rootfs --owner=0 --group=0 --numeric-owner --sort=name --mtime=@0 -cf layer.tar .

command=
for word; do command+="${command:+,}\"$word\""; done
cat >config.json <<EOF
{"architecture":"$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')","os":"linux",
 "config":{"User":"${RUN_AS-}","Env":["PATH=/bin:/usr/bin"],"Cmd":[$command]},
 "rootfs":{"type":"layers","diff_ids":["sha256:$(sha256sum <layer.tar | cut -d' ' -f1)"]}}
EOF
echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"$name\"],\"Layers\":[\"layer.tar\"]}]" >manifest.json
tar -c manifest.json config.json layer.tar
