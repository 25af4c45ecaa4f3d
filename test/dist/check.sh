#!/bin/bash
# Checks what users get of the last commit, far from the checkout: two clones
# give the same archives, and an archive, a clone and the images all work.
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)

fail() {
	echo "FAIL: $*" >&2
	exit 1
}

((EUID == 0)) || fail "needs root, to change groups and to build images"
for program in helm buildah; do
	command -v $program >/dev/null || fail "needs $program on PATH"
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
version=v99.1.2
arch=$(go env GOHOSTARCH)

# works NODEAGENT: it knows its version, and gives a tree to a group.
works() {
	[[ $("$1" version) == "nodeagent $version "* ]] || fail "$1 calls itself $("$1" version)"
	rm -rf tree
	install -d -m 0750 tree
	install -m 0644 /dev/null tree/file
	"$1" fix tree --group 100
	[[ $(stat -c %a:%g tree tree/file | xargs) == "2770:100 664:100" ]] || fail "$1 left $(ls -lan tree)"
}

# built_for BINARY OS/ARCH
built_for() {
	local settings
	settings=$(go version -m "$1" | sed -En 's/.*(CGO_ENABLED|GOARCH|GOOS)=//p' | xargs)
	[[ $settings == "0 ${2#*/} ${2%/*}" ]] || fail "$1 is built for $settings, not for $2 without cgo"
}

# The checkout may move on while this runs.
git clone --quiet --bare "file://$checkout" origin.git

clone() {
	git clone --quiet "file://$work/origin.git" "$1"
	git -C "$1" tag $version
}

echo "== Two clones, made under different umasks, give the same bytes"
(umask 022 && clone one && make -C one dist)
(umask 077 && clone elsewhere/two && TZ=Asia/Tokyo make -C elsewhere/two dist >/dev/null)
diff -r one/dist elsewhere/two/dist || fail "the archives differ"
(cd one/dist && sha256sum --quiet --check SHA256SUMS)

echo "== Each archive holds its platform's programs, and this machine's work"
for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	name=rwx-fsgroup_${version}_${platform/\//_}
	tar -xzf "one/dist/$name.tar.gz"
	built_for "$name/nodeagent" "$platform"
	built_for "$name/kubectl-rwx_fsgroup" "$platform"
done
works "rwx-fsgroup_${version}_linux_$arch/nodeagent"
plugin=rwx-fsgroup_${version}_linux_$arch/kubectl
[[ $("$plugin-rwx_fsgroup" version) == "kubectl rwx-fsgroup $version "* ]] || fail "the plugin has another version"
[[ $("${plugin}_complete-rwx_fsgroup" resc) == rescan* ]] || fail "the plugin does not complete its commands"

echo "== The archive's manifest and the packed chart name this version's image"
images=$(grep -o 'image: localhost/.*' "rwx-fsgroup_${version}_linux_$arch/deploy/daemonset.yaml" | sort -u)
[[ $images == "image: localhost/rwx-fsgroup:$version" ]] || fail "the manifest has $images"
chart=one/dist/rwx-fsgroup-${version#v}.tgz
export HELM_CACHE_HOME=$work/helm HELM_CONFIG_HOME=$work/helm HELM_DATA_HOME=$work/helm KUBECONFIG=$work/none
helm lint --strict --quiet "$chart"
[[ $(helm template "$chart") == *"image: localhost/rwx-fsgroup:$version"* ]] || fail "the chart names another image"

echo "== A clone builds a working program, with make or with go alone"
make -C one build
works one/bin/nodeagent
GOFLAGS="-trimpath -tags=nri_no_wasm" go build -C one -o "$work/plain" ./cmd/nodeagent
# Go takes no tag above v1 for this module path, and names the commit instead.
[[ $(./plain version) == *"$(git -C one rev-parse --short=12 HEAD)"* ]] || fail "go build gives $(./plain version)"
GOBIN=$work/installed GOFLAGS=-trimpath go install -C one ./cmd/kubectl-rwx_fsgroup
[[ $(installed/kubectl-rwx_fsgroup version) == "kubectl rwx-fsgroup "* ]] || fail "go install gives no working plugin"

echo "== go install from a git URL gives the tag's version"
# The other modules come from this machine's cache, and the made-up tag stays out of that.
module=$(go list -C one -m) tag=v1.99.2
git -C origin.git tag $tag
GOPROXY=file://$(go env GOMODCACHE)/cache/download GOMODCACHE=$work/modules GOPRIVATE=$module GOSUMDB=off GOBIN=$work/from-git \
	GOFLAGS="-trimpath -modcacherw -tags=nri_no_wasm" GIT_ALLOW_PROTOCOL=file \
	GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/origin.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
	go install "$module/cmd/...@$tag"
[[ $(from-git/nodeagent version) == "nodeagent $tag "* ]] || fail "go install gives $(from-git/nodeagent version)"
[[ $(from-git/kubectl-rwx_fsgroup version) == "kubectl rwx-fsgroup $tag "* ]] || fail "go install gives $(from-git/kubectl-rwx_fsgroup version)"

echo "== The Dockerfile builds for both architectures"
for platform in linux/{amd64,arm64}; do
	rm -rf image && mkdir image
	make -C one image PLATFORM="$platform"
	tar -xf one/bin/image.tar -C image
	grep -rqs "\"architecture\":\"${platform#*/}\"" image/blobs || fail "the image does not say that it is for $platform"
	tar -xf "$(find image/blobs -type f -size +1M)" -C image
	built_for image/nodeagent "$platform"
	[[ $platform != "linux/$arch" ]] || works image/nodeagent
done
echo PASS
