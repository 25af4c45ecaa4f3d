package policy

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

func noHostUsers(s *scene) {
	s.Pod.MappedIDs = cluster.NewPod(&corev1.Pod{Spec: corev1.PodSpec{HostUsers: new(false)}}).MappedIDs
}

func widerMap(s *scene) { s.Pod.MappedIDs = 131072 }

func withFSGroup(group uint32) edit {
	return func(s *scene) { s.Pod.FSGroup, s.Pod.Groups = &group, []uint32{group} }
}

func TestNothingIsChangedForAPodWhoseIDIsNotMapped(t *testing.T) {
	for name, edits := range map[string][]edit{
		"its fsGroup":                {withFSGroup(100000)},
		"the first that is too high": {withFSGroup(65536)},
		"its user":                   {runAs(70000), onClaim("owner", "runAsUser")},
		"under a pin":                {withFSGroup(100000), onClaim("group", "100")},
	} {
		s := newScene(append(edits, noHostUsers)...)
		warning, warns := Caveat(s.Request, nil)
		if state := s.decide().State; state != NoGroup || s.MayBeDenied(state) {
			t.Errorf("%s: the state is %s, and the Warning waits for a check: %t", name, state, s.MayBeDenied(state))
		}
		if message := s.EventMessage(warning); !warns || warning.State != NoAccess || !strings.Contains(message, "hostUsers: false") || !strings.Contains(message, "below 65536") {
			t.Errorf("%s: the Warning is %+v", name, warning)
		}
	}
	for name, edits := range map[string][]edit{
		"the host's users":        {withFSGroup(100000)},
		"the last that is mapped": {withFSGroup(65535), noHostUsers},
		"its node maps more":      {withFSGroup(100000), widerMap},
	} {
		s := newScene(edits...)
		if warning, warns := Caveat(s.Request, nil); warns || s.decide().State != Fixing {
			t.Errorf("%s: the state is %s, and the Warning %+v", name, s.decide().State, warning)
		}
	}
}

func TestAPodIsToldOfEntriesWhoseIDsAreNotMapped(t *testing.T) {
	const mine = "mine 0644 1000:100, "
	for name, c := range map[string]struct {
		tree   string
		edits  []edit
		denied string
	}{
		"the owner":          {mine + "theirs 0664 70000:100", []edit{noHostUsers}, `"theirs" (0664 70000:100)`},
		"the group":          {mine + "tmp/ 0777 0:70000", []edit{noHostUsers}, `"tmp" (0777 0:70000)`},
		"the top":            {"mine 0644 1000:100", []edit{noHostUsers, top(0o2770, 70000, 100)}, "the volume (2770 70000:100)"},
		"beyond a wider map": {mine + "theirs 0666 140000:100", []edit{widerMap}, `"theirs"`},

		"within a wider map": {"theirs 0664 70000:100", []edit{widerMap}, ""},
		"the host's users":   {mine + "theirs 0664 70000:100", nil, ""},
		"a reader":           {mine + "theirs 0664 70000:100", []edit{noHostUsers, mountedReadOnly}, ""},
		"a private file":     {mine + "theirs 0600 70000:100", []edit{noHostUsers}, ""},
	} {
		s := finishedScene(c.edits...)
		v, warns := Judge(s.Request, s.check(c.tree))
		namesIt := v.State == NoAccess && strings.Contains(v.Cause, "cannot write to "+c.denied) && strings.Contains(v.Remedy, "Remove hostUsers: false")
		if warns != (c.denied != "") || warns && !namesIt {
			t.Errorf("%s: got %+v, which warns: %t", name, v, warns)
		}
	}
}
