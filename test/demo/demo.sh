#!/bin/bash
# usage: [KEEP=1] [TESTBED_PATIENCE=SECONDS] demo.sh
# Shows a pod locked out of its ReadWriteMany volume on CephFS, and the agent letting it in.
set -euo pipefail
cd "$(dirname "$0")/../.."
testbed=test/testbed/testbed
patience=${TESTBED_PATIENCE:-120}
kubectl() { $testbed kubectl "$@"; }

bold='' plain=''
if [ -t 1 ]; then bold=$'\e[1m' plain=$'\e[0m'; fi
chapter() { printf '\n%s%s%s\n' "$bold" "$*" "$plain"; }
# show COMMAND-LINE prints it and runs it.
show() { echo "\$ $1"; eval "$1"; }
# await WHAT COMMAND...
await() {
	local deadline=$((SECONDS + patience))
	until "${@:2}" >/dev/null 2>&1; do
		((SECONDS < deadline)) || { echo "demo: gave up waiting for $1" >&2; exit 1; }
		sleep 0.3
	done
}
ready() { kubectl wait --for condition=Ready --timeout "${patience}s" "pod/$1" >/dev/null; }
completed() { kubectl wait --for condition=Complete --timeout "${patience}s" "job/$1" >/dev/null; }
fixed() { [ "$(kubectl get events --field-selector "involvedObject.name=$1,reason=VolumeOwnershipFixed" -o name)" ]; }

finish() {
	trap '' INT TERM
	if [ "$keep" ] && [ -e "$TESTBED/ready" ]; then
		chapter "The cluster is still up"
		echo "  $testbed kubectl get pods -A"
		echo "  $testbed kubectl exec -it notebook -- sh"
		echo "  make down"
	else
		chapter "Cleaning up"
		$testbed down
	fi
}

chapter "1. Tools (the first run compiles containerd, which takes a few minutes)"
test/testbed/install.sh cluster
echo "All there."

TESTBED=$($testbed dir)
image=$TESTBED.image.tar keep=
export TESTBED
case ${KEEP:-0} in
0) TESTBED+=-$$ && export TESTBED_OWNER=$$ ;;
*) keep=yes && $testbed down ;;
esac
trap finish EXIT
trap 'exit 130' INT TERM

chapter "2. A Kubernetes cluster on CephFS, in private namespaces"
$testbed up 2
show "kubectl get nodes"

chapter "3. The fault: a notebook with fsGroup 100 cannot use its ReadWriteMany volume"
show "kubectl apply -f test/demo/notebook.yaml"
ready notebook
show "kubectl exec notebook -- ls -ldn /shared"
if show "kubectl exec notebook -- touch /shared/results" 2>&1; then
	echo "demo: this write should have failed" >&2
	exit 1
fi

chapter "4. The cure: build the image, and apply one file"
test/testbed/image.sh "$image"
$testbed load "$image"
show "kubectl apply -f deploy/daemonset.yaml"
show "kubectl -n rwx-fsgroup rollout status --timeout ${patience}s daemonset/rwx-fsgroup | tail -n 1"

chapter "5. The same pod, not restarted, can write"
await "the volume to be fixed" fixed notebook
show "kubectl exec notebook -- ls -ldn /shared"
show "kubectl exec notebook -- sh -c 'echo accuracy=0.97 >/shared/results'"

chapter "6. A teammate on another node shares the files, and writes to a new volume from its first instruction"
show "kubectl apply -f test/demo/teammate.yaml"
ready teammate
show "kubectl exec teammate -- sh -c 'cat /shared/results; touch /shared/review; ls -ln /shared /new'"

chapter "7. A Job that may not fail starts on existing data: 1,000 files that root has restored"
show "kubectl apply -f test/demo/restore.yaml"
completed restore
show "kubectl logs job/restore"
show "kubectl apply -f test/demo/train.yaml"
completed train
show "kubectl logs job/train"
show "kubectl get jobs"

chapter "8. For a pod that already runs, a file made under umask 022 is its creator's alone, until the volume is maintained"
show "kubectl exec notebook -- sh -c 'umask 022; echo draft >/shared/paper'"
if show "kubectl exec teammate -- sh -c 'echo edit >>/shared/paper'" 2>&1; then
	echo "demo: this write should have failed" >&2
	exit 1
fi
show "kubectl annotate pvc shared rwx-fsgroup/maintain=true"
await "the volume to be maintained" kubectl exec teammate -- test -w /shared/paper
show "kubectl exec teammate -- sh -c 'echo edit >>/shared/paper'"

chapter "9. From now on, what one node writes is corrected within a moment, and what is private stays so"
show "kubectl exec notebook -- sh -c 'umask 022; mkdir /shared/src; echo v1 >/shared/src/train.py; touch /shared/token; chmod 600 /shared/token'"
await "the repair" kubectl exec teammate -- test -w /shared/src/train.py
show "kubectl exec teammate -- sh -c 'echo v2 >>/shared/src/train.py; ls -ln /shared/src/train.py /shared/token'"

chapter "10. What an administrator sees"
await "the Event" fixed node2
show "kubectl get events --field-selector reason=VolumeOwnershipFixed -o custom-columns=ON:involvedObject.name,MESSAGE:message"
agent=$(kubectl -n rwx-fsgroup get pods --field-selector spec.nodeName=node2 -o 'jsonpath={.items[0].metadata.name}')
show "kubectl -n rwx-fsgroup exec $agent -- /nodeagent status"
show "kubectl get --raw /api/v1/namespaces/rwx-fsgroup/pods/$agent:8080/proxy/metrics | grep ^rwx_fsgroup | grep -v -e _bucket -e ' 0\$'"
