package perms

import (
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

// onEveryStore runs a test on a local file system, and on one whose client keeps attributes and
// shows no birth time. What is done in backing is done as by another client.
func onEveryStore(t *testing.T, test func(t *testing.T, root, backing string)) {
	t.Helper()
	t.Run("local", func(t *testing.T) {
		root := newVolume(t)
		test(t, root, root)
	})
	t.Run("remote", func(t *testing.T) {
		fs := faultfs.New(t)
		test(t, fs.Dir, fs.Backing)
	})
}

func TestAnOwnersChmodOvertakesADecision(t *testing.T) {
	for _, c := range []struct {
		rule                  Rule
		age                   time.Duration
		from, meanwhile, want string
	}{
		{Safe, oldDecision, "f 0644 7:7", "f 0600 7:7", "f 0600 7:7"},
		{Safe, oldDecision, "f 0644 7:7", "f 0755 7:7", "f 0775 7:100"},
		{Kubelet, 0, "f 4755 7:7", "f 0755 7:7", "f 0775 7:100"},
	} {
		root := newVolume(t)
		build(t, root, "./ 2770 0:100", c.from)
		mustFix(t, root, Target{Group: team, Rule: c.rule}, before("f", func() {
			build(t, root, c.meanwhile)
			time.Sleep(c.age)
		}))
		expect(t, root, c.want)
	}
}

func TestAChmodJustAfterTheJudgementStands(t *testing.T) {
	for name, c := range map[string]struct{ from, meanwhile, want string }{
		"600 before a chown":             {"e 0644 7:7", "e 0600 7:7", "e 0600 7:7"},
		"640 before a chown":             {"e 0644 7:7", "e 0640 7:7", "e 0640 7:7"},
		"640 before a chown alone":       {"e 0664 7:7", "e 0640 7:7", "e 0640 7:7"},
		"600 before a chmod alone":       {"e 0644 7:100", "e 0600 7:100", "e 0600 7:100"},
		"640 before a chmod alone":       {"e 0644 7:100", "e 0640 7:100", "e 0660 7:100"},
		"750 on a directory":             {"e/ 0755 7:7", "e/ 0750 7:7", "e/ 0750 7:7"},
		"755, which is shared":           {"e 0644 7:7", "e 0755 7:7", "e 0775 7:100"},
		"another pass":                   {"e 0644 0:0", "e 0664 0:100", "e 0664 0:100"},
		"another pass, in a directory":   {"e/ 0755 0:0", "e/ 0775 0:100", "e/ 2775 0:100"},
		"another pass, past a directory": {"e/ 0755 0:0", "e/ 2775 0:100", "e/ 2775 0:100"},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryStore(t, func(t *testing.T, root, backing string) {
				overtake := func() Options {
					build(t, backing, "./ 2770 0:100", c.from)
					return before("e", func() { build(t, backing, c.meanwhile) })
				}
				if r := mustFix(t, root, Target{Group: team}, overtake()); r.Failed > 0 {
					t.Errorf("failures: %v", r.Failures)
				}
				expect(t, backing, c.want)

				// A repair that is overtaken gives up, and the chmod's own event causes the next.
				mustRepair(t, openTreeAt(t, root), Target{Group: team}, overtake())
				mustRepair(t, openTreeAt(t, root), Target{Group: team}, Options{})
				expect(t, backing, c.want)
			})
		})
	}
}

func TestAChmodBetweenTheChownAndTheChmodStands(t *testing.T) {
	fs := faultfs.New(t)
	// The first changes are read back. These come before the others, which then have only the chown's reply.
	build(t, fs.Backing, "./ 2770 0:100", "later/ 2775 7:100", "later/private 0644 7:7", "later/closed 0644 7:7", "first 0644 7:7")
	fill(t, fs.Backing, 2*changesToVerify)
	must(t, fs.Set(faultfs.Faults{ModeAfterChown: map[string]uint32{"first": 0o600, "private": 0o600, "closed": 0o640}}))
	r := mustFix(t, fs.Dir, Target{Group: team}, Options{Workers: 1})
	expect(t, fs.Backing, "first 0600 7:7", "later/private 0600 7:7", "later/closed 0640 7:7")
	if r.LeftBy[CausePrivate] != 2 || r.LeftBy[CauseClosed] != 1 || r.Failed > 0 {
		t.Errorf("left %v, and failed at %v", r.Examples, r.Failures)
	}
}

func TestAFileThatGetsASecondNameAfterTheJudgementIsLeft(t *testing.T) {
	for _, file := range []string{"f 0644 7:7", "f 0644 7:100"} {
		root := newVolume(t)
		build(t, root, "./ 2770 0:100", "home/ 0700 7:7", file)
		mustFix(t, root, Target{Group: team}, before("f", func() {
			must(t, unix.Link(filepath.Join(root, "f"), filepath.Join(root, "home/f")))
		}))
		expect(t, root, file)
	}
}
