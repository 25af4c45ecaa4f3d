//go:build linux && e2e

package e2e

import (
	"maps"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestHandOverFollowsEachStartAndSparesRunningPods(t *testing.T) {
	t.Parallel()
	for _, change := range []corev1.PodFSGroupChangePolicy{corev1.FSGroupChangeOnRootMismatch, corev1.FSGroupChangeAlways} {
		t.Run(string(change), func(t *testing.T) {
			t.Parallel()
			a := newAdmin(t)
			const write = "echo more >>/data/db/rows"
			data := a.Volume(harness.VolumeSpec{
				Name: "data", Tree: []string{"/ 2770 0:500", "db 2770 7:500", "db/rows 0660 7:500"},
				Annotations: map[string]string{policy.AnnotationGroup: "fsGroup"},
			})
			start := func(node string, group int64) *harness.Pod {
				return a.starts(harness.PodSpec{Node: node, User: group, FSGroup: group, ChangePolicy: change}, data)
			}

			first := start("node1", 1000)
			data.AwaitStat("/", "2770 0:1000")
			second := start("node2", 2000)
			a.sees(a.awaitsWarning(second, data, "GroupConflict").Message, "pod "+a.Namespace+"/"+first.Name)
			first.Can(write)

			first.Delete()
			second.AwaitEvent("Fixed")
			second.Can(write)

			t.Log("Only Always looks below a top that is right")
			data.Seed("restored 0660 7:500")
			third := start("node3", 2000)
			if change == corev1.FSGroupChangeAlways {
				data.AwaitStat("restored", "0660 7:2000") // Either node may make the pass.
				third.Can("cat /data/restored")
			} else {
				third.AwaitState(data, policy.UpToDate)
				third.Cannot("cat /data/restored")
			}
		})
	}
}

func TestTwoPinsOnOneShareDoNotFight(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	for name, node := range map[string]string{"on two nodes": "node2", "on one node": "node1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := newAdmin(t)
			pin := func(pv *corev1.PersistentVolume, group string) {
				pv.Annotations[policy.AnnotationEnabled], pv.Annotations[policy.AnnotationGroup] = "true", group
			}
			first := a.Volume(harness.VolumeSpec{Name: "first", Tree: []string{"notes 0640 0:0"}, EditPV: func(pv *corev1.PersistentVolume) { pin(pv, "100") }})
			second := a.Volume(harness.VolumeSpec{Name: "second", EditPV: func(pv *corev1.PersistentVolume) {
				pin(pv, "200")
				pv.Spec.CSI.VolumeHandle = first.Handle
			}})
			earlier := a.starts(harness.PodSpec{Node: "node1", FSGroup: 100}, first)
			earlier.AwaitEvent("Fixed")
			before := first.ChangeTimes()

			later := a.starts(harness.PodSpec{Node: node, FSGroup: 200}, second)

			warning := a.awaitsWarning(later, second, "GroupConflict")
			a.sees(warning.Message, first.PV, second.PV, "fsGroup to 100")
			first.WantNoMorePasses(1)
			if !maps.Equal(first.ChangeTimes(), before) {
				t.Errorf("the share was written to: %q", first.Tree())
			}

			a.pastesRemedy(second, "Give both the same group")
			member := a.starts(harness.PodSpec{Node: node, FSGroup: 200, Edit: harness.InGroups(100), Script: "echo more >>/second/notes"}, second)
			member.AwaitState(second, policy.UpToDate)
			earlier.Can("echo more >>/first/notes")
		})
	}
}
