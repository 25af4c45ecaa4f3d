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

func TestNoWriterGetsAGroupThatItsUserNamespaceLacks(t *testing.T) {
	writer := func(change func(*cluster.Consumer)) edit {
		return func(s *scene) {
			otherPod("", new(uint32(1000)), 1000)(s)
			s.OtherUsers.Consumers[0].UserNamespace = true
			change(&s.OtherUsers.Consumers[0])
		}
	}
	plain := writer(func(*cluster.Consumer) {})
	for name, c := range map[string]struct {
		edits []edit
		want  State
		lists bool
	}{
		"a writer":           {[]edit{data, plain}, GroupConflict, true},
		"of an empty top":    {[]edit{plain}, GroupConflict, true},
		"of a subPath":       {[]edit{data, writer(func(m *cluster.Consumer) { m.SubPath = "a" })}, GroupConflict, true},
		"a reader":           {[]edit{data, writer(func(m *cluster.Consumer) { m.ReadOnly = true })}, Fixing, true},
		"the host's users":   {[]edit{data, writer(func(m *cluster.Consumer) { m.UserNamespace = false })}, Fixing, true},
		"one in that group":  {[]edit{data, writer(func(m *cluster.Consumer) { m.GID = 100000 })}, Fixing, true},
		"the nodes map more": {[]edit{data, plain, widerMap}, Fixing, true},
		"an ordinary group":  {[]edit{data, plain, withFSGroup(65535)}, Fixing, false},
	} {
		s := newScene(append([]edit{top(0o777, 0, 0), withFSGroup(100000)}, c.edits...)...)
		got := s.decide()
		if got.State != c.want || strings.Contains(got.Remedy, "without hostUsers: false") != (c.want == GroupConflict) {
			t.Errorf("%s: got %+v, want %s", name, got.Verdict, c.want)
		}
		if lists := NeedsPods(s.top, got.Target); lists != c.lists {
			t.Errorf("%s: the pods are listed: %t", name, lists)
		}
	}
}

func TestNoWarningRestsOnAnAssumedSizeOfTheUserNamespace(t *testing.T) {
	assumed := func(s *scene) { noHostUsers(s); s.Pod.MappedIDsAssumed = true }
	s := newScene(withFSGroup(100000), assumed)
	if warning, warns := Caveat(s.Request, nil); warns || s.decide().State != NoGroup || strings.Contains(s.decide().Cause, "cannot start") {
		t.Errorf("the decision is %+v, and the Warning %+v", s.decide().Verdict, warning)
	}
	s = finishedScene(assumed)
	if warning, warns := Judge(s.Request, s.check("theirs 0664 70000:100")); warns {
		t.Errorf("of a file, the Warning is %+v", warning)
	}
}

// The first such pod on a node may be checked before kubelet has written its file userns, and is not checked again.
func TestACheckUnderAnAssumedSizeServesOnceTheSizeIsKnown(t *testing.T) {
	for mapped, wantWarning := range map[uint32]bool{65536: true, 131072: false} {
		s := finishedScene(noHostUsers)
		s.Pod.MappedIDsAssumed = true
		checked := s.check("theirs 0664 70000:100")

		s.Pod.MappedIDs, s.Pod.MappedIDsAssumed = mapped, false
		if verdict, warns := Judge(s.Request, checked); warns != wantWarning {
			t.Errorf("with %d IDs: got %+v, which warns: %t", mapped, verdict, warns)
		}
	}
}
