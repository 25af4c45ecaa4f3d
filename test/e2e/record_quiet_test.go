//go:build linux && e2e

package e2e

import (
	"maps"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestLongPassWritesItsRecordSeldomAndOutlivesItsDeletion(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	const checkpointPeriod = 30 * time.Second
	c := harness.New(t)
	server := c.FaultFS()
	data := c.Volume(harness.VolumeSpec{FaultFS: server})
	data.Fill("", 4000) // A SlowVolume has no checkpoint, as nothing in its chain is done before the end.
	c.Must(server.Set(faultfs.Faults{Latency: 300 * time.Millisecond}))
	began := time.Now()
	mountOn(c, "node2", data)
	first := data.AwaitRecord("to know of the pass", func(s record.Status) bool { return s.InProgress != nil }).InProgress

	data.AwaitRecord("to have a later checkpoint", func(s record.Status) bool {
		return s.InProgress != nil && s.InProgress.Checkpoint != first.Checkpoint
	})

	// One is for the pass's beginning, and one for its first checkpoint.
	if writes, allowed := data.RecordWrites(began), 2+int(time.Since(began)/checkpointPeriod); len(writes) == 0 || len(writes) > allowed {
		t.Errorf("want 1 to %d writes in %s; got %v", allowed, time.Since(began), writes)
	}

	c.Kubectl("delete", "vown", data.Claim)
	c.Must(server.Set(faultfs.Faults{}))
	wantReadyAndWhole(t, data)
	data.WantNoMorePasses(1)
}

func TestRecordOfNonsenseAllowsNoPassAndStopsOneOnlyIfItIsUnreadable(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	tree := []string{"notes 0644 0:0"}
	volumes := c.Volumes(harness.VolumeSpec{Tree: tree}, harness.VolumeSpec{Tree: tree, Static: true},
		harness.VolumeSpec{Tree: append(tree, "/ 2770 0:200")}, harness.VolumeSpec{Tree: tree})
	own, static, taken, unreadable := volumes[0], volumes[1], volumes[2], volumes[3]
	for _, v := range []*harness.Volume{own, static, taken} {
		putRecord(c, v, `
  state: UpToDate
  completed: {group: 100}
  stale: {token: nobody, cause: Requested}
  inProgress: {group: 100, cause: Whim, checkpoint: v1.AAAAnonsense}
  journals: [{node: "\e[2J", subPath: /etc}]
  served: [{subPath: ../.., group: 0}]`)
	}
	putRecord(c, unreadable, "{holds: [{groups: [-1]}]}")
	before := map[*harness.Volume]map[string]time.Time{}
	for _, v := range volumes[1:] {
		before[v] = v.ChangeTimes()
	}

	pod := c.Start(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: harness.MountAll(volumes...)})

	own.AwaitRecord("to know of a real pass", func(s record.Status) bool { return s.LastPass != nil })
	wantReadyAndWhole(t, own)
	wantWritable(t, pod, own)
	static.AwaitRecord("to ask for consent", func(s record.Status) bool { return s.State == policy.NeedsConsent })
	taken.AwaitRecord("to name the conflict", func(s record.Status) bool { return s.State == policy.GroupConflict })
	wantText(t, "the cause", pod.AwaitState(unreadable, policy.Failed).Cause, "VolumeOwnership "+unreadable.Claim+" is unreadable")
	for v, times := range before {
		if !maps.Equal(times, v.ChangeTimes()) {
			t.Errorf("%s was written: %q", v.Claim, v.Tree())
		}
	}

	c.Kubectl("delete", "vown", unreadable.Claim)

	wantReadyAndWhole(t, unreadable)
	wantWritable(t, pod, unreadable)
}
