#!/bin/bash
# Installs or upgrades the agent on kubectl's current context, without Helm.
#
#   IMAGE=registry.example/rwx-fsgroup:v1 [MODE=Audit] [KUBELET_DIR=/var/lib/k0s/kubelet] install.sh
#
# An upgrade keeps the settings and the kubelet directory that the cluster has.
set -euo pipefail

fail() {
	echo "install: $*" >&2
	exit 2
}

installed() { kubectl -n rwx-fsgroup get "$1" rwx-fsgroup --ignore-not-found -o "jsonpath=$2"; }

[[ ${IMAGE:-} =~ ^[A-Za-z0-9][A-Za-z0-9._:/@-]*$ ]] ||
	fail "set IMAGE to an image that the nodes can pull, such as IMAGE=registry.example/rwx-fsgroup:v1"
[[ ${KUBELET_DIR:-/} =~ ^/[A-Za-z0-9._/-]*$ ]] || fail "KUBELET_DIR is not an absolute path: $KUBELET_DIR"
case $(tr '[:upper:]' '[:lower:]' <<<"${MODE:-Fix}") in
fix | optin | audit) ;;
*) fail "MODE is not Fix, OptIn or Audit: $MODE" ;;
esac
command -v kubectl >/dev/null || fail "kubectl is not on the PATH"

context=$(kubectl config current-context)
release=$(installed daemonset '{.metadata.annotations.meta\.helm\.sh/release-name}')
[[ -z $release ]] || fail "the Helm release $release owns the agent on $context: use helm upgrade"

# Applying the shipped ConfigMap again would turn an audit into the mode Fix.
selector=app.kubernetes.io/name=rwx-fsgroup
settings=$(installed configmap '{.metadata.name}')
if [[ -n $settings ]]; then
	[[ -z ${MODE:-} ]] || fail "MODE is for a first install; now use: kubectl -n rwx-fsgroup edit configmap rwx-fsgroup"
	selector+=,app.kubernetes.io/component!=config
fi

pods=$(installed daemonset '{.spec.template.spec.volumes[?(@.name=="pods")].hostPath.path}')
[[ -z ${KUBELET_DIR:-} ]] || pods=${KUBELET_DIR%/}/pods

# kubectl would refuse the policy's List by itself, but then end with an error.
skip_policy=
admission=$(kubectl get --raw /apis/admissionregistration.k8s.io/v1)
if [[ $admission != *'"validatingadmissionpolicies"'* ]]; then
	echo "This cluster has no ValidatingAdmissionPolicy, so the agent gets no right to pods/status: held containers start up to 15 s later"
	skip_policy='/^kind: List$/,/^---$/{/^---$/!d;}'
fi

echo "Installing $IMAGE on the context $context"
sed -e "$skip_policy" \
	-e "s|^\( *image:\) .*|\1 $IMAGE|" \
	-e "s|^\( *mode:\) Fix$|\1 ${MODE:-Fix}|" \
	-e "s|^\( *path:\) /var/lib/kubelet/pods$|\1 ${pods:-/var/lib/kubelet/pods}|" \
	"$(dirname "$0")/daemonset.yaml" | kubectl apply --selector "$selector" -f -
kubectl -n rwx-fsgroup rollout status daemonset/rwx-fsgroup --timeout "${TIMEOUT:-5m}"
