//go:build linux && e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestRemedyForOneSubPathChangesNoOther(t *testing.T) {
	t.Parallel()
	a := newAdmin(t)
	homes := a.Volume(harness.VolumeSpec{Tree: []string{
		"/ 0755 0:0", "a 2770 0:100", "a/notes 0660 0:100", "b 2770 0:200", "b/notes 0660 0:200", "home 0755 0:0",
		"home/carol 2770 0:300", "home/carol/notes 0660 0:300", "Carol 2770 0:300", "Carol/notes 0660 0:300",
	}})
	const write = "echo more >>/home/notes"
	ann := a.Start(harness.PodSpec{Node: "node1", FSGroup: 100, Mounts: []harness.Mount{homes.SubPathAt("a", "/home")}})
	bob := a.Start(harness.PodSpec{Node: "node2", FSGroup: 200, Mounts: []harness.Mount{homes.SubPathAt("b", "/home")}})
	carol := a.Run(harness.PodSpec{Node: "node2", FSGroup: 400, Mounts: []harness.Mount{homes.SubPathAt("home/carol", "/home"), homes.SubPathAt("Carol", "/old")}})
	ann.AwaitSuccess()
	bob.AwaitSuccess()
	carol.Cannot(write)

	for subPath, key := range map[string]string{"home/carol": "rwx-fsgroup/group.home.carol=400", "Carol": "rwx-fsgroup/group.sha256-"} {
		a.AwaitEvent("for "+subPath, func() harness.Events { return carol.Events().Warnings().Containing(`"` + subPath + `"`) })
		pin := commandIn(t, homes.AwaitSubPathRemedy(subPath, "Pin group 400"))
		a.sees(pin, key)
		a.types(pin)
		homes.AwaitStat(subPath, "2770 0:400")
	}

	carol.Can(write + "; echo more >>/old/notes")
	for _, other := range []*harness.Pod{ann, bob} {
		other.AwaitState(homes, policy.UpToDate)
		other.Can(write)
		other.WantNoWarning()
	}
}

func TestAnnotationsForOneSubPathWinThere(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.Volume(harness.VolumeSpec{
		Tree: []string{"/ 0755 0:0", "plain/ 0755 0:0", "own/ 0755 0:0", "admins/ 0755 0:0", "off 0755 0:0", "off/notes 0644 0:0"},
		Annotations: map[string]string{
			policy.AnnotationGroup: "100", policy.AnnotationGroup + ".own": "200",
			policy.AnnotationGroup + ".admins": "200", policy.AnnotationEnabled + ".off": "false",
		},
	})
	data.AnnotatePV(policy.AnnotationGroup+".admins", "300")

	t.Log("A pass over the whole volume leaves them")
	mountOn(c, "node1", data).AwaitEvent("Fixed")
	data.WantTree("/ 2775 0:100", "plain 2775 0:100", "own 0755 0:0", "admins 0755 0:0", "off 0755 0:0", "off/notes 0644 0:0")

	pod := c.Run(harness.PodSpec{Node: "node3", FSGroup: 100, Edit: harness.InGroups(200, 300), Mounts: []harness.Mount{
		data.SubPathAt("own", "/own"), data.SubPathAt("admins", "/admins"), data.SubPathAt("off", "/off"),
	}})
	pod.AwaitState(data, policy.Disabled)
	data.AwaitTree("/ 2775 0:100", "plain 2775 0:100", "own 2775 0:200", "admins 2775 0:300", "off 0755 0:0", "off/notes 0644 0:0")
	pod.Can("touch /own/new /admins/new")
}

func TestUnfinishedSubPathIsNotTakenWithTheRoot(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	data := c.SlowVolume(harness.VolumeSpec{})
	spec := harness.PodSpec{Node: "node2", FSGroup: 200, Mounts: []harness.Mount{data.SubPathAt("d", "/home")}}
	interrupted := c.Start(spec)
	data.AwaitStat("d/d", "0775 0:200")
	interrupted.Delete()
	data.WantUnfinished()
	data.AwaitSubPathRecord("d", "to have the unfinished pass", func(s record.Status) bool { return s.InProgressFor(200) })
	data.SpeedUp()

	mountOn(c, "node1", data.Volume).AwaitEvent("Fixed")

	for _, line := range data.Tree() {
		if strings.HasSuffix(line, ":100") != strings.HasPrefix(line, "/ ") {
			t.Fatalf("want only the root to have the group 100; got %s", line)
		}
	}
	pod := c.Run(spec)
	data.AwaitStat("d", "2775 0:200")
	pod.Can("touch /home/d/d/d/d/d/d/d/d/new")
}
