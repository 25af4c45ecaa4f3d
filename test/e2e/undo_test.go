//go:build linux && e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestPastingTheEventsCommandGivesBackTheVeryTree(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Annotations: map[string]string{policy.AnnotationACL: "true"}, Tree: []string{
		"/ 0755 0:0", "my paper 0755 7:7", "my paper/draft 0644 7:8", "run.sh 0755 7:0", "spool/ 1777 0:0", "latest -> run.sh 7:7", "key 0600 7:7",
	}})
	data.Fill("bulk", 100)
	original := data.Tree()
	pod := c.Run(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	event := pod.AwaitEvent("Fixed")
	if got := data.Stat("my paper/draft"); got != "0664 7:100" || !hasDefaultACL(c, data, "my paper") {
		t.Fatalf("the pass left nothing to undo: the draft is %s", got)
	}

	out, err := c.Paste(commandOfEvent(t, event))

	c.Must(err)
	t.Log(out)
	data.WantTree(original...)
	if hasDefaultACL(c, data, "/") || hasDefaultACL(c, data, "my paper") {
		t.Error("a default ACL is left")
	}
	pod.AwaitState(data, policy.Disabled)
	data.AwaitWalkers()
}

func TestUndoRefusesWithAReasonAndLeavesLaterChanges(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"kept 0644 7:7", "edited 0644 7:7", "replaced 0644 7:7"}})
	large := volumeWithLargeJournal(c)
	walker := mountOn(c, "node3", data, large)
	data.AwaitReady()
	large.AwaitReady()
	other := mountOn(c, "node2", data, large)
	other.AwaitState(data, policy.UpToDate)
	other.AwaitState(large, policy.UpToDate)
	fixed, claim := data.ChangeTimes(), c.Namespace+"/"+data.Claim
	wantRefusal := func(node string, v *harness.Volume, reason string) {
		t.Helper()
		before := v.ChangeTimes()
		_, err := c.Node(node).Agent().Exec("undo", c.Namespace+"/"+v.Claim)
		wantText(t, "the refusal on "+node, fmt.Sprint(err), reason, "exit status 1")
		wantNoHold(t, v)
		if !maps.Equal(v.ChangeTimes(), before) {
			t.Errorf("the undo that %s refused wrote to %s", node, v.Claim)
		}
	}

	wantRefusal("node1", data, "no running pod")
	wantRefusal("node2", large, "Run the same command on node node3")
	if plan, err := walker.Node.Agent().Exec("undo", claim, "--dry-run"); err != nil || !strings.Contains(plan, "kept") {
		t.Errorf("a dry run needs no switching off, and lists the entries; got %q, %v", plan, err)
	}
	data.AnnotateClaim(policy.AnnotationEnabled, "false")
	for _, pod := range c.Pods("") {
		pod.AwaitState(data, policy.Disabled)
	}
	if !maps.Equal(data.ChangeTimes(), fixed) {
		t.Fatalf("a dry run wrote to the volume: %q", data.Tree())
	}

	data.Seed("edited 0666 7:100", "new 0664 7:100")
	c.Must(os.Rename(filepath.Join(data.Dir, "new"), filepath.Join(data.Dir, "replaced")))
	summary, err := other.Node.Agent().Exec("undo", claim)
	c.Must(err)
	data.WantTree("/ 0750 0:0", "kept 0644 7:7", "edited 0666 7:100", "replaced 0664 7:100")
	wantNoHold(t, data) // The claim is switched off.
	if !strings.Contains(summary, "changed since") || !strings.Contains(summary, "replaced") {
		t.Errorf("the summary does not tell what was left:\n%s", summary)
	}
}

// Journals hold the names of tenants' files.
func TestJournalsAreForRootAlone(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Tree: []string{"notes 0644 0:0"}})
	pod := c.Start(harness.PodSpec{FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	pod.AwaitEvent("Fixed")

	pass := data.AwaitHistory(pod.Node.Name)[0]
	entries := journalEntries(c, pod.Node)

	if !slices.ContainsFunc(entries, func(info os.FileInfo) bool { return strings.HasPrefix(info.Name(), pass.Name) }) {
		t.Error("the pass left no journal")
	}
	for _, info := range entries {
		if owner := info.Sys().(*syscall.Stat_t).Uid; owner != 0 || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is %s, and belongs to user %d", info.Name(), info.Mode(), owner)
		}
	}
}
