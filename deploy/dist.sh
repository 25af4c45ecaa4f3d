#!/bin/bash
# Builds the release archives, the chart and their checksums. One commit and one
# Go release give the same bytes on any machine with GNU tar and gzip.
#
#   [VERSION=v1.2.3] [PLATFORMS="linux/amd64 ..."] dist.sh
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C

fail() {
	echo "dist: $*" >&2
	exit 2
}

version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo devel)}
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}
tar=$(command -v gtar || command -v tar)
[[ $("$tar" --version) == *GNU* ]] || fail "needs GNU tar"
[[ $version =~ ^[A-Za-z0-9][A-Za-z0-9.-]*$ ]] || fail "VERSION must be usable as an image tag, such as v1.2.3: $version"

# Helm insists on a semantic version.
chart_version=0.0.0-g$version
[[ ! $version =~ ^v?([0-9]+\.[0-9]+\.[0-9]+(-.+)?)$ ]] || chart_version=${BASH_REMATCH[1]}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/dist"

# pack DIRECTORY ARCHIVE
pack() {
	"$tar" -C "$work" -c --format=ustar --sort=name --mtime="@$epoch" \
		--owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX,a-s "$1" | gzip -9n >"$work/dist/$2"
}

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	echo "Building $platform"
	name=rwx-fsgroup_${version}_${platform/\//_}
	mkdir -p "$work/$name/deploy"
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} GOAMD64=v1 GOARM64=v8.0 GOFLAGS=-mod=readonly \
		go build -trimpath -buildvcs=false -tags nri_no_wasm -ldflags "-s -w -X main.version=$version" \
		-o "$work/$name/" ./cmd/nodeagent ./cmd/kubectl-rwx_fsgroup
	# Kubectl asks a program of this name for the plugin's completions.
	ln -s kubectl-rwx_fsgroup "$work/$name/kubectl_complete-rwx_fsgroup"
	cp -R README.md CHANGELOG.md docs "$work/$name"
	cp -R deploy/{install.sh,examples} "$work/$name/deploy"
	sed -E "s|(image: localhost/rwx-fsgroup):dev$|\1:$version|" deploy/daemonset.yaml >"$work/$name/deploy/daemonset.yaml"
	pack "$name" "$name.tar.gz"
done

# Not `helm package`, which records the time.
cp -R deploy/chart "$work/rwx-fsgroup"
sed -e "/^#/d" -e "s/^version: .*/version: $chart_version/" -e "s/^appVersion: .*/appVersion: \"$version\"/" \
	deploy/chart/Chart.yaml >"$work/rwx-fsgroup/Chart.yaml"
pack rwx-fsgroup "rwx-fsgroup-$chart_version.tgz"

(cd "$work/dist" && sha256sum rwx-fsgroup* >SHA256SUMS)
rm -rf dist
mv "$work/dist" dist
cat dist/SHA256SUMS
