//go:build linux && e2e

package stocknode

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

// The server has names for root and the group 100, and the client shows each of them as 65534.
func TestOtherIDDomainIsNamedAsTheCause(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.New(t)
	tree := []string{"/ 2770 0:100", "notes 0660 0:100"}
	data := c.Volume(harness.VolumeSpec{Store: harness.GaneshaOtherDomain, EditPV: consent, Tree: tree})

	pod := runOn(c, data, "stat -c %u:%g /data; echo more >>/data/notes")

	if seen := pod.Logs(); seen != "65534:65534\n" {
		t.Fatalf("the client maps the owners, to %s", seen)
	}
	pod.AwaitScope("a cause that names ID mapping", func(scope control.Scope) bool { return strings.Contains(scope.Cause, "ID mapping") })
	data.WantTree(tree...)
}

func TestUndoInAnotherIDDomainWritesNoUnknownID(t *testing.T) {
	harness.Long(t)
	t.Parallel()
	c := harness.New(t)
	// The IDs 1000 and 2000 have no name, so they reach the client as they are.
	data := c.Volume(harness.VolumeSpec{Store: harness.GaneshaOtherDomain, EditPV: consent, Tree: []string{
		"/ 0755 1000:2000", "unmapped 0644 1000:0", "numeric 0644 1000:1000",
	}})
	pod := c.Run(harness.PodSpec{FSGroup: 2000, Mounts: []harness.Mount{data.At("/data")}})
	data.AwaitTree("/ 2775 1000:2000", "unmapped 0664 1000:2000", "numeric 0664 1000:2000")

	out, err := undo(c, pod, data)

	if report := fmt.Sprint(out, err); !strings.Contains(report, "ID mapping") {
		t.Errorf("undo does not say why it left a group:\n%s", report)
	}
	if tree := data.Tree(); slices.ContainsFunc(tree, func(line string) bool { return strings.Contains(line, "65534") }) {
		t.Errorf("undo wrote an ID that the server never had: %q", tree)
	}
	if got := data.Stat("numeric"); got != "0644 1000:1000" {
		t.Errorf("the entry whose group was known is %s", got)
	}
}
