//go:build linux && e2e

package e2e

import (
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
	walker := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}})
	walker.AwaitEvent("Fixed")
	c.Start(harness.PodSpec{Node: "node2", FSGroup: 100, Mounts: []harness.Mount{data.At("/data")}}).AwaitState(data, policy.UpToDate)
	fixed, claim := data.ChangeTimes(), c.Namespace+"/"+data.Claim
	wantRefusal := func(node, reason string) {
		t.Helper()
		if _, err := c.Node(node).Agent().Exec("undo", claim); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("on %s: want a refusal with %q; got %v", node, reason, err)
		}
	}

	// The wrong node must not leave a hold behind either.
	data.AwaitReady()
	wantRefusal("node2", "no journal")
	if status := data.AwaitReady(); len(status.Holds) > 0 {
		t.Errorf("a refused undo left the holds %+v", status.Holds)
	}
	if plan, err := walker.Node.Agent().Exec("undo", claim, "--dry-run"); err != nil || !strings.Contains(plan, "kept") {
		t.Errorf("a dry run needs no switching off, and lists the entries; got %q, %v", plan, err)
	}
	data.AnnotateClaim(policy.AnnotationEnabled, "false")
	for _, pod := range c.Pods("") {
		pod.AwaitState(data, policy.Disabled)
	}
	wantRefusal("node1", "no running pod")
	wantRefusal("node2", "no journal")
	if !maps.Equal(data.ChangeTimes(), fixed) {
		t.Fatalf("a refused undo or a dry run wrote to the volume: %q", data.Tree())
	}

	data.Seed("edited 0666 7:100", "new 0664 7:100")
	c.Must(os.Rename(filepath.Join(data.Dir, "new"), filepath.Join(data.Dir, "replaced")))
	summary, err := walker.Node.Agent().Exec("undo", claim)
	c.Must(err)
	data.WantTree("/ 0750 0:0", "kept 0644 7:7", "edited 0666 7:100", "replaced 0664 7:100")
	if status := data.AwaitReady(); len(status.Holds) > 0 {
		t.Errorf("an undo of a claim that is switched off left the holds %+v", status.Holds)
	}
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

	entries := journalEntries(c, pod.Node)

	if !slices.ContainsFunc(entries, func(info os.FileInfo) bool { return strings.HasSuffix(info.Name(), ".journal") }) {
		t.Error("the pass left no journal")
	}
	for _, info := range entries {
		if owner := info.Sys().(*syscall.Stat_t).Uid; owner != 0 || info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s is %s, and belongs to user %d", info.Name(), info.Mode(), owner)
		}
	}
}
