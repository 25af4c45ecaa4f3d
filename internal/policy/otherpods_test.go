package policy

import (
	"slices"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func otherPod(subPath string, uid *uint32, gid uint32, groups ...uint32) edit {
	return func(s *scene) {
		if s.OtherUsers == nil {
			s.OtherUsers = &OtherUsers{}
		}
		s.OtherUsers.Consumers = append(s.OtherUsers.Consumers, cluster.Consumer{
			SubPath: subPath, UID: uid, GID: gid, Groups: groups, Pods: []cluster.PodRef{{Name: "reader"}},
		})
	}
}

func rivalPin(group string) edit { return rivalWith(AnnotationGroup, group) }

func rivalWith(annotation, value string) edit {
	return func(s *scene) {
		rival := *s.Volume
		rival.Name, rival.Annotations = "other-pv", map[string]string{annotation: value}
		s.OtherUsers = &OtherUsers{Bindings: []cluster.Binding{{Volume: &rival, Claim: &cluster.Claim{Name: "other"}}}}
	}
}

func startIsOver(s *scene) { s.StartIsOver = true }

func TestNoPodLosesItsTop(t *testing.T) {
	user, root := new(uint32(7)), new(uint32(0))
	reader := otherPod("", user, 7, 0)
	for name, c := range map[string]struct {
		edits []edit
		want  State
		names string
	}{
		"a reader in root's group":        {[]edit{data, reader}, GroupConflict, "pod team/reader"},
		"one of whom nothing is known":    {[]edit{data, otherPod("", nil, 0)}, GroupConflict, "pod team/reader"},
		"on a provisioner's setgid top":   {[]edit{top(0o2770, 0, 0), reader}, GroupConflict, "pod team/reader"},
		"of the volume around a subPath":  {[]edit{subPath("a/b"), data, otherPod("a", user, 0)}, GroupConflict, "pod team/reader"},
		"of a new subPath itself":         {[]edit{subPath("a"), top(0o2770, 0, 7), volumeGroup(7), otherPod("a", user, 7)}, GroupConflict, "pod team/reader"},
		"of the volume around a new one":  {[]edit{subPath("a"), top(0o2770, 0, 7), volumeGroup(7), otherPod("", user, 7)}, Fixing, ""},
		"others may read as much":         {[]edit{top(0o755, 0, 0), data, reader}, Fixing, ""},
		"root":                            {[]edit{data, otherPod("", root, 0)}, Fixing, ""},
		"a reader in the new group too":   {[]edit{data, otherPod("", user, 0, 100)}, Fixing, ""},
		"a reader of a subPath alone":     {[]edit{data, otherPod("a", user, 0)}, Fixing, ""},
		"a reader of another subPath":     {[]edit{subPath("a"), data, otherPod("ab", user, 0)}, Fixing, ""},
		"a pin overrules":                 {[]edit{data, reader, onClaim("group", "100")}, Fixing, ""},
		"so does the rule Kubelet":        {[]edit{data, reader, onVolume("rule", "Kubelet")}, Fixing, ""},
		"a hand-over":                     {[]edit{top(0o2770, 0, 200), data, onClaim("group", " FSGroup")}, Fixing, ""},
		"but not from a running pod":      {[]edit{top(0o2770, 0, 200), data, onClaim("group", "fsGroup"), otherPod("", user, 7, 200)}, GroupConflict, "reader"},
		"nor back to a pod that has run":  {[]edit{top(0o2770, 0, 200), data, onClaim("group", "fsGroup"), startIsOver}, GroupConflict, "group 200"},
		"nor to a pod with no group":      {[]edit{noFSGroup, onClaim("group", "fsGroup")}, NoGroup, ""},
		"another pin on the same storage": {[]edit{top(0o2770, 0, 200), data, onClaim("group", "100"), rivalPin("200")}, GroupConflict, "pv and other-pv"},
		"another pin that has lost too":   {[]edit{top(0o2770, 0, 300), data, onClaim("group", "100"), rivalPin("200")}, Fixing, ""},
		"two owners on one share":         {[]edit{top(0o2770, 5, 100), onVolume("owner", "6"), rivalWith(AnnotationOwner, "5")}, GroupConflict, "owners 6 and 5"},
		"neither of whom has it":          {[]edit{top(0o2770, 4, 100), onVolume("owner", "6"), rivalWith(AnnotationOwner, "5")}, Fixing, ""},
		"closed by its owner":             {[]edit{top(0o755, 0, 100), data, startIsOver}, Private, "after this pod had started"},
		"closed, and a pod starts":        {[]edit{top(0o755, 0, 100), data}, Fixing, ""},
		"closed, and pinned":              {[]edit{top(0o755, 0, 100), data, startIsOver, onClaim("group", "100")}, Fixing, ""},
		"only setgid is gone":             {[]edit{top(0o777, 0, 100), data, startIsOver}, Fixing, ""},
		"an empty .ssh":                   {[]edit{subPath("bob/.ssh"), top(0o700, 0, 0)}, Private, ".ssh"},
	} {
		if got := newScene(c.edits...).decide(); got.State != c.want || !strings.Contains(got.Cause, c.names) {
			t.Errorf("%s: got %s (%s), want %s and %q", name, got.State, got.Cause, c.want, c.names)
		}
	}
}

func TestOnlyAHandOverSparesTheGroupsOfBystanders(t *testing.T) {
	around := func(s *scene) {
		for _, change := range []edit{
			subPath("homes"), data, otherPod("homes/ann", nil, 7, 9), otherPod("other", nil, 8),
			otherPod("", nil, 33, 100), otherPod("", new(uint32(0)), 44),
		} {
			change(s)
		}
	}
	handOver := newScene(around, onClaim("group", "fsGroup")).decide()
	if got := handOver.Target; !got.Pinned || !slices.Equal(got.SparedGroups, []uint32{7, 9}) {
		t.Errorf("a hand-over's target is %+v", got)
	}
	if handOver.RepairTarget().Pinned {
		t.Error("repairs know of no bystanders, and yet take from other groups")
	}
	if pin := newScene(around, onClaim("group", "100")).decide(); pin.Target.SparedGroups != nil || !pin.RepairTarget().Pinned {
		t.Errorf("a pin's target is %+v, and for repairs %+v", pin.Target, pin.RepairTarget())
	}
}

// losers counts the other pods that are warned after a pass which made one change below the top.
func (s *scene) losers(before, after perms.Attrs) int {
	return len(s.Losers(&s.top, s.decide().Target, perms.Result{Losses: []perms.Loss{{Before: before, After: after}}}))
}

func TestThoseWhoLoseByAPinAreFound(t *testing.T) {
	before, after := perms.Attrs{Mode: 0o640, GID: 7}, perms.Attrs{Mode: 0o660, GID: 100}
	for name, c := range map[string]struct {
		otherPod edit
		want     int
	}{
		"in the old group":   {otherPod("", nil, 7), 1},
		"in both groups":     {otherPod("", nil, 7, 100), 0},
		"in neither":         {otherPod("", nil, 8), 0},
		"root":               {otherPod("", new(uint32(0)), 7), 0},
		"in another subPath": {otherPod("b", nil, 7), 0},
	} {
		if got := newScene(subPath("a"), data, onClaim("group", "100"), c.otherPod).losers(before, after); got != c.want {
			t.Errorf("%s: %d lose, want %d", name, got, c.want)
		}
	}
}

func TestAdviceThatWasFollowedIsDropped(t *testing.T) {
	taken := []edit{top(0o2770, 0, 200), data}
	for name, c := range map[string]struct {
		edits  []edit
		shares bool
	}{
		"not followed":                 {taken, true},
		"supplementalGroups":           {append(taken, func(s *scene) { s.Pod.Groups = []uint32{100, 200} }), false},
		"the volume's gid":             {append(taken, func(s *scene) { s.Volume.ExtraGroup = new(uint32(200)) }), false},
		"a gid that came too late":     {append(taken, reported(1000, 0), func(s *scene) { s.Volume.ExtraGroup = new(uint32(200)) }), true},
		"the group could only read it": {[]edit{top(0o750, 0, 200), data}, false},
	} {
		if got := newScene(c.edits...).decide().More; strings.Contains(got, "supplementalGroups") != c.shares {
			t.Errorf("%s: the remedy is %q", name, got)
		}
	}
}

func TestAPodWithoutRunAsGroupIsInGroupZero(t *testing.T) {
	if verdict, denied := newScene(noFSGroup, onClaim("group", "0"), top(0o2770, 0, 0)).denied(); denied {
		t.Error(verdict)
	}
}
