//go:build linux && e2e

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// volumeWithLargeJournal has names that do not compress, so the journal of its first pass is too large for the API.
func volumeWithLargeJournal(c *harness.Cluster) *harness.Volume {
	var tree []string
	for range 2000 {
		var name strings.Builder
		for range 9 {
			name.WriteString(rand.Text())
		}
		tree = append(tree, name.String()+" 0644 0:0")
	}
	return c.Volume(harness.VolumeSpec{Tree: tree})
}

func wantNoHold(t *testing.T, v *harness.Volume) {
	t.Helper()
	if status := v.AwaitReady(); len(status.Holds) > 0 {
		t.Errorf("%s has the holds %+v", v.Claim, status.Holds)
	}
}

func TestAVolumesHistoryFromItsFirstPassToItsDeletion(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	admin, tenant := c.AdminShell(), c.TenantShell()
	plugin := func(args string) string {
		t.Helper()
		return admin.Run("kubectl rwx-fsgroup -n " + c.Namespace + " " + args)
	}
	data := c.Volume(harness.VolumeSpec{Name: "data", Store: harness.CephFS, Tree: []string{"old 0755 7:7", "old/notes 0644 7:7"}})
	original := data.Tree()

	t.Log("It goes to another group and back, so only the right order restores it")
	first := mountOn(c, "node1", data)
	firstEvent := first.AwaitEvent("Fixed")
	first.Delete()
	data.AnnotateClaim(policy.AnnotationGroup, "200")
	second := mountOn(c, "node2", data)
	second.AwaitEvent("Fixed")
	second.Delete()
	data.AnnotateClaim(policy.AnnotationGroup, "100")
	third := mountOn(c, "node1", data)
	third.AwaitEvent("Fixed")
	passes := data.AwaitHistory("node1", "node2", "node1")

	t.Log("An admin can ask who changed a file, and a tenant cannot")
	wantText(t, "the history", plugin("history data"), "node1", "node2", first.Name, second.Name, third.Name)
	wantText(t, "the file's history", plugin("history data old/notes"), "0644 7:7", "0664 7:100", "0664 7:200", second.Name)
	var listed struct {
		Passes []struct{ Name, Node, Pod string }
	}
	c.Must(json.Unmarshal([]byte(plugin("history data -o json 2>/dev/null")), &listed))
	if len(listed.Passes) != 3 || listed.Passes[1].Name != passes[1].Name || listed.Passes[1].Node != "node2" || listed.Passes[1].Pod != second.Name {
		t.Errorf("the JSON lists %+v", listed.Passes)
	}
	for _, command := range []string{"kubectl rwx-fsgroup history data", "kubectl get vpass -n " + harness.AgentNamespace} {
		said, err := tenant.Try(command)
		wantText(t, "the tenant's answer", fmt.Sprint(said, err), `cannot list resource "volumeownershippasses"`, "exit status 1")
	}

	t.Log("The oldest Event's command undoes every node's passes")
	_, err := c.Paste(commandOfEvent(t, firstEvent))
	c.Must(err)
	data.WantTree(original...)

	t.Log("A second undo leaves what an admin has set since, though a pass had set the same")
	data.Seed("old/notes 0664 7:100")
	byHand := data.ChangeTimes()
	said, err := c.Paste(commandOfEvent(t, firstEvent))
	c.Must(err)
	wantText(t, "the second undo", said, "Nothing to undo")
	if !maps.Equal(data.ChangeTimes(), byHand) {
		t.Errorf("the second undo wrote to the volume: %q", data.Tree())
	}

	t.Log("A later pass is undone by itself, in a directory that has been renamed")
	data.Seed("old/late 0644 7:7")
	plugin("rescan data")
	data.AwaitStat("old/late", "0664 7:100")
	data.Shell("mv old new")
	wantText(t, "the last undo", plugin("undo data"), "Undone.")
	data.WantTree("/ 0750 0:0", "new 0755 7:7", "new/notes 0664 7:100", "new/late 0644 7:7")

	t.Log("The passes go with the PV")
	data.AwaitHistory("node1", "node2", "node1", "node1")
	c.DeletePods()
	c.Kubectl("delete", "pvc", "data")
	data.AwaitHistory()
}

func TestTheFixOfAnEmptyVolumeIsUndoneOnAnotherNode(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{Store: harness.CephFS, Tree: []string{"/ 0700 33:33"}})
	mountOn(c, "node2", data).AwaitEvent("Fixed")
	data.AwaitRecord("to have the old attributes", func(s record.Status) bool { return s.EmptyTop != nil })
	data.AwaitTree("/ 2770 33:100")
	other := mountOn(c, "node3", data)
	other.AwaitState(data, policy.UpToDate)

	_, err := other.Node.Agent().Exec("undo", c.Namespace+"/"+data.Claim)

	c.Must(err)
	other.AwaitState(data, policy.Disabled)
	data.WantTree("/ 0700 33:33")
}

// As when an autoscaler takes a node away.
func TestPassesOutliveTheirNode(t *testing.T) {
	c := harness.New(t)
	admin, node := c.AdminShell(), c.Node("node3")
	data := c.Volume(harness.VolumeSpec{Name: "data", Store: harness.CephFS, Tree: []string{"/ 0755 0:0", "paper 0755 7:7", "paper/draft 0644 7:8"}})
	data.Fill("bulk", 10)
	original, large := data.Tree(), volumeWithLargeJournal(c)
	pod := mountOn(c, node.Name, data, large)
	for v, want := range map[*harness.Volume]history.Location{data: history.Copied, large: history.OnNode} {
		v.AwaitReady()
		if got := v.AwaitHistory(node.Name)[0].Journal; got.Location != want {
			t.Fatalf("the journal of %s has %d bytes and the location %s, want %s", v.Claim, got.Size, got.Location, want)
		}
	}
	pod.Delete()
	fixed, largeFixed := data.ChangeTimes(), large.ChangeTimes()

	node.Remove()

	plugin := "kubectl rwx-fsgroup -n " + c.Namespace
	said, err := admin.Try("kubectl rwx-fsgroup undo --all --dry-run")
	wantText(t, "the dry run", fmt.Sprint(said, err), "paper/draft", large.Claim, "that node is gone", "exit status 1")
	if !maps.Equal(data.ChangeTimes(), fixed) {
		t.Errorf("the dry run wrote to the volume: %q", data.Tree())
	}

	wantText(t, "the undo", admin.Run(plugin+" undo data"), "Undone.")
	data.WantTree(original...)
	if undo := data.History()[0].Undo; !undo.Done || undo.Node == node.Name {
		t.Errorf("want the pass undone by another node; got %+v", undo)
	}

	t.Log("An undo that can restore nothing says so, and holds nothing")
	said, err = admin.Try(plugin + " undo " + large.Claim)
	wantText(t, "the undo", fmt.Sprint(said, err), "that node is gone", "exit status 1")
	wantNoHold(t, large)
	if !maps.Equal(large.ChangeTimes(), largeFixed) {
		t.Error("the undo that failed wrote to the volume")
	}
	awaitNoHelper(c)
}
