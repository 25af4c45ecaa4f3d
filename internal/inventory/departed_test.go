//go:build linux

package inventory_test

import (
	"slices"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func (n node) pod() *corev1.Pod { return fakeapi.Get[*corev1.Pod](n.api, "team", "data") }

func exits(phase corev1.PodPhase, code int32) func(node) {
	return func(n node) {
		pod := n.pod()
		pod.Status = corev1.PodStatus{Phase: phase, ContainerStatuses: []corev1.ContainerStatus{{
			State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: code}},
		}}}
		n.api.Put(pod)
	}
}

func isDeleted(n node) { n.api.Delete(n.pod()) }

func terminates(n node) {
	pod := n.pod()
	pod.DeletionTimestamp = new(metav1.Now())
	n.api.Put(pod)
}

func mounts(has bool) func(node) {
	return func(n node) {
		n.unmounted.Store(!has)
		n.MountsChanged()
	}
}

func TestAPodsLastMountIsKeptOnlyWhileItHasFailedOrMayHave(t *testing.T) {
	fails, succeeds, unmounts := exits(corev1.PodFailed, 1), exits(corev1.PodSucceeded, 0), mounts(false)
	for name, c := range map[string]struct {
		steps        []func(node)
		kept, failed bool
	}{
		"it runs":                  {nil, false, false},
		"it fails":                 {[]func(node){fails}, true, true},
		"it fails, and unmounts":   {[]func(node){fails, unmounts}, true, true},
		"its end is not told yet":  {[]func(node){unmounts}, true, false},
		"its failure is told late": {[]func(node){unmounts, fails}, true, true},
		"its success is told late": {[]func(node){unmounts, succeeds}, false, false},
		"it succeeds":              {[]func(node){succeeds, unmounts}, false, false},
		"it is mounted again":      {[]func(node){unmounts, mounts(true)}, false, false},
		"it fails, and is deleted": {[]func(node){fails, unmounts, isDeleted}, false, false},
		"it fails, and terminates": {[]func(node){fails, terminates, unmounts}, false, false},
		"it is deleted as it runs": {[]func(node){isDeleted, unmounts}, false, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t, &config.Settings{})
			key := n.mount().Key
			for _, step := range c.steps {
				step(n)
				synctest.Wait()
			}
			departed := n.Departed(key)
			if (departed != nil) != c.kept || c.kept && (departed[0].Request.Pod.Failed != c.failed || departed[0].Request.Claim == nil || len(n.Mounts(key)) > 0) {
				t.Errorf("%s: got %+v", name, departed)
			}
		})
	}
}

func TestAMountIsStoppingFromItsPodsEndUntilItsUnmount(t *testing.T) {
	for name, ends := range map[string]func(node){
		"it is deleted":          terminates,
		"it is deleted by force": isDeleted,
		"its main container has exited": func(n node) {
			pod := n.pod()
			pod.Spec.RestartPolicy = corev1.RestartPolicyNever
			n.api.Put(pod)
			exits(corev1.PodRunning, 0)(n)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := startNode(t, &config.Settings{})
			mount := n.mount()
			expect := func(when string, want ...uint64) {
				synctest.Wait()
				if got := n.Stopping(mount.Key); !slices.Equal(got, want) {
					t.Errorf("%s: %s, the stopping mounts are %v, want %v", name, when, got, want)
				}
			}
			expect("before that")
			if got := n.Stopping(inventory.Key{}); got != nil {
				t.Errorf("%s: the zero key has the stopping mounts %v", name, got)
			}
			ends(n)
			expect("after that", mount.Serial)
			mounts(false)(n)
			expect("after the unmount")
		})
	}
}
