//go:build linux

package sim

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const nodesInHistory = 3

func TestRandomHistories(t *testing.T) {
	setDefaultFlags(t, map[string]string{"rapid.seed": "1", "rapid.checks": "25", "rapid.nofailfile": "true"})
	// Faults that all come together mostly hide each other, so some kinds have histories of their own.
	for name, kinds := range map[string][]stepKind{
		"tenants":  slices.Concat(podSteps(), startSteps(), startSteps(), containerSteps(), gateSteps(), jobSteps()),
		"admins":   slices.Concat(podSteps(), containerSteps(), adminSteps()),
		"records":  slices.Concat(podSteps(), containerSteps(), recordSteps(), recordSteps()),
		"faults":   slices.Concat(podSteps(), faultSteps(), jobSteps()),
		"maintain": slices.Concat(podSteps(), containerSteps(), maintainSteps(), maintainSteps(), recordSteps()[:2], faultSteps()[2:]),
		"undos":    slices.Concat(podSteps(), podSteps(), undoSteps(), undoSteps(), recordSteps()[:1], adminSteps()[1:2], faultSteps()[1:]),
		"all":      slices.Concat(podSteps(), podSteps(), containerSteps(), adminSteps(), recordSteps(), faultSteps(), maintainSteps(), undoSteps(), startSteps(), gateSteps()),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checkHistories(t, kinds, setup{mayShareExport: name == "undos", mayHaveGates: name == "tenants" || name == "all", mayHaveOddDriver: name == "tenants"})
		})
	}
}

// setup is what a history may begin with. One node never has a gate.
type setup struct{ mayShareExport, mayHaveGates, mayHaveOddDriver bool }

func setDefaultFlags(t *testing.T, defaults map[string]string) {
	flag.Visit(func(given *flag.Flag) { delete(defaults, given.Name) })
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
}

// checkHistories remembers each failure, since rapid can only shrink what fails again.
func checkHistories(t *testing.T, kinds []stepKind, with setup) {
	failed := map[string]*breach{}
	rapid.Check(t, func(r *rapid.T) {
		h := rapid.Custom(func(r *rapid.T) history { return drawHistory(r, kinds, with) }).Draw(r, "history")
		found := failed[h.GoString()]
		if found == nil {
			found = simulate(t, nodesInHistory, h.play)
		}
		if found != nil {
			failed[h.GoString()] = found
			r.Log(found)
			r.Fatal(found.promise)
		}
	})
}

type history []timedStep

type timedStep struct {
	wait time.Duration // Before the step.
	step
}

func (h history) play(w *world) {
	for _, s := range h {
		if w.sleep(s.wait); w.breach != nil {
			return
		}
		w.do(s.step)
	}
}

// GoString is how rapid prints it.
func (h history) GoString() string {
	var b strings.Builder
	for _, s := range h {
		fmt.Fprintf(&b, "\n%8s  %s", "+"+s.wait.String(), s.text)
	}
	return b.String()
}

func drawHistory(r *rapid.T, kinds []stepKind, with setup) (h history) {
	d := dice{T: r, volumes: []string{"v1", "v2"}[:oneOf(r, 1, 1, 2)]}
	for _, name := range d.volumes {
		spec := d.volumeSpec(name)
		if name == "v2" && with.mayShareExport && oneOf(r, true, false) {
			spec = volumeSpec{name: name, exportOf: "v1"}
		}
		if with.mayHaveOddDriver {
			spec.managesGIDs, spec.underFile = d.seldom(), d.seldom()
		}
		h = append(h, timedStep{step: createVolume(spec)})
	}
	if with.mayHaveGates {
		for node := range oneOf(r, 0, 2, 1, 2) {
			h = append(h, timedStep{step: connectGate(node+1, !d.seldom())})
		}
	}
	// In a hectic history most steps fall into a pass, and in a calm one between two.
	const ms = time.Millisecond
	hectic := []time.Duration{300 * ms, 700 * ms, 100 * ms, 0, 25 * ms, 1500 * ms, 45 * ms, 4 * time.Second}
	calm := []time.Duration{7 * time.Second, 100 * ms, 40 * time.Second, 2 * time.Second, 70 * time.Second, 700 * ms}
	waits := oneOf(r, hectic, calm)
	steps := rapid.Custom(func(r *rapid.T) timedStep {
		return timedStep{oneOf(r, waits...), oneOf(r, kinds...)(dice{r, d.volumes})}
	})
	// One list would be short on average. Several still shrink to nothing.
	for range 3 {
		h = append(h, rapid.SliceOfN(steps, 0, 12).Draw(r, "steps")...)
	}
	return h
}

// stepKind draws one step.
type stepKind func(dice) step

func podSteps() []stepKind {
	start := func(d dice) step { return startPod(d.podSpec()) }
	return []stepKind{start, start, start, func(d dice) step { return deletePod(d.pod()) }}
}

func startSteps() []stepKind {
	return []stepKind{
		func(d dice) step {
			spec := d.podSpec()
			spec.always, spec.userFromImage, spec.onRootMismatch = false, oneOf(d.T, true, false), d.seldom()
			if spec.pull = oneOf(d.T, 0, 3*time.Second); spec.subPath == "" && !spec.readOnly {
				spec.init = oneOf(d.T, "", writesAsRoot)
			}
			return startPod(spec)
		},
		func(d dice) step { return createEntry(d.pod(), oneOf(d.T, "w", "x", "y/", "z"), 0o022) },
	}
}

func jobSteps() []stepKind {
	return []stepKind{func(d dice) step {
		spec := d.podSpec()
		spec.user, spec.failsAfter = 1000, oneOf(d.T, 3*time.Second, 20*time.Millisecond)
		return startPod(spec)
	}}
}

func gateSteps() []stepKind {
	return []stepKind{
		func(d dice) step { return oneOf(d.T, dropGate(d.node(), d.duration()), limitHolds(5*time.Second)) },
	}
}

func containerSteps() []stepKind {
	return []stepKind{
		func(d dice) step {
			return createEntry(d.pod(), oneOf(d.T, "new", "a/", "late", ".ssh/"), oneOf[perms.Mode](d.T, 0o022, 0o077, 0o002))
		},
		func(d dice) step { return chmodTop(d.pod(), oneOf[perms.Mode](d.T, 0o755, 0o700, 0o770, 0o2750)) },
	}
}

func adminSteps() []stepKind {
	return []stepKind{
		func(d dice) step { return annotate(d.object(), d.volume(), "enabled", oneOf(d.T, "false", "true", "")) },
		func(d dice) step {
			return annotate(d.object(), d.volume(), "group", oneOf(d.T, "200", "100", "fsGroup", ""))
		},
		func(d dice) step { return annotate(d.object(), d.volume(), "rule", oneOf(d.T, "Kubelet", "")) },
		func(d dice) step { return annotate(onClaim, d.volume(), misspeltKey, oneOf(d.T, "", "", "false")) },
		func(d dice) step {
			return configure(oneOf(d.T, config.ModeFix, config.ModeFix, config.ModeAudit, config.ModeOptIn),
				oneOf(d.T, perms.Safe, perms.Safe, perms.Kubelet), oneOf(d.T, config.StaticOptIn, config.StaticFix))
		},
	}
}

func recordSteps() []stepKind {
	const legacy = `{"root": {"owed": [{"kind": "Rescan"}, {"kind": "Reopen"}], "unfinished": {"group": 200, "checkpoint": "v1.AAAA"}}}`
	const forged = `{"stale": {"token": "x"}, "topResetBy": "x", "inProgress": {"group": 200, "cause": "Requested", "checkpoint": "v1.AAAA"}}`
	return []stepKind{
		func(d dice) step {
			return annotate(d.object(), d.volume(), oneOf(d.T, "rescan", "preview"), oneOf(d.T, "1", "2", "3"))
		},
		func(d dice) step { return oneOf(d.T, undo, undo, undoDryRun)(d.node(), d.volume()) },
		func(d dice) step {
			v := d.volume()
			return oneOf(d.T, deleteRecord(v), overwriteRecord(v, `{"holds": 7}`), overwriteRecord(v, forged), overwriteRecord(v, legacy))
		},
	}
}

func undoSteps() []stepKind {
	whole := func(d dice) step { return undo(d.node(), d.volume()) }
	return []stepKind{
		whole,
		func(d dice) step {
			return oneOf(d.T, whole(d), undoSubPath(d.node(), d.volume(), oneOf(d.T, "a", "a/b", "c")))
		},
		func(d dice) step { return oneOf(d.T, whole(d), loseStateDir(d.node()), deleteNode(d.node())) },
	}
}

func maintainSteps() []stepKind {
	return []stepKind{
		func(d dice) step { return annotate(onClaim, d.volume(), "maintain", oneOf(d.T, "true", "true", "")) },
		func(d dice) step { return createEntry(d.pod(), oneOf(d.T, "w", "x", "y/", "z"), 0o022) },
		func(d dice) step {
			return oneOf(d.T, overflowEvents(d.node(), d.duration()), startPod(helper(d.pod(), d.node(), d.volume())))
		},
	}
}

func faultSteps() []stepKind {
	return []stepKind{
		func(d dice) step {
			return failStorage(d.volume(), oneOf(d.T, hangs, isStale, refuses), oneOf(d.T, everyNode, 1, 2), d.duration())
		},
		func(d dice) step {
			return oneOf(d.T, cutOffAPI, loseReplies, slowAPI, overloadAPI)(d.node(), d.duration())
		},
		func(d dice) step { return oneOf(d.T, killAgent, stopAgent, loseMountSignals)(d.node(), d.duration()) },
	}
}

// dice draws the parts of a step.
type dice struct {
	*rapid.T
	volumes []string
}

// oneOf shrinks towards its first choice, which should be the plainest. It also favours that one.
func oneOf[T any](r *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(r, "") }

func (d dice) node() int      { return oneOf(d.T, 1, 2, 1, 2, nodesInHistory) }
func (d dice) pod() string    { return oneOf(d.T, "p", "q", "r", "s") }
func (d dice) volume() string { return oneOf(d.T, d.volumes...) }
func (d dice) object() object { return oneOf(d.T, onClaim, onPV) }
func (d dice) seldom() bool   { return oneOf(d.T, false, false, false, true, false) }

func (d dice) duration() time.Duration {
	return oneOf(d.T, time.Second, 5*time.Second, 20*time.Second, time.Minute)
}

func (d dice) podSpec() podSpec {
	return podSpec{
		name: d.pod(), node: d.node(), claim: d.volume(), subPath: oneOf(d.T, "", "", "", "a", "a/b", "c", ".ssh"),
		user: oneOf[uint32](d.T, 1000, 0, 1001, 0), fsGroup: oneOf[uint32](d.T, 100, 100, 200, 0),
		always: oneOf(d.T, false, false, true), readOnly: d.seldom(),
	}
}

func (d dice) volumeSpec(name string) volumeSpec {
	return volumeSpec{
		name: name, static: d.seldom(), resets: d.seldom(), bulky: d.seldom() && oneOf(d.T, false, true),
		latency: oneOf(d.T, 100*time.Millisecond, time.Millisecond, 900*time.Millisecond),
		tree: oneOf(d.T,
			[]string{"/ 0755 0:0", "a/ 0755 0:0", "a/b/ 0755 0:0", "a/b/f 0644 0:0", "a/f 0644 0:0", "f 0644 0:0", "g 0640 0:0"},
			[]string{"/ 0755 0:0"},
			[]string{"/ 0755 1000:0", "a/ 0755 1000:0", "a/f 0644 1000:0", "c/ 0700 1001:0", "c/f 0644 1001:0", "key 0600 1000:0"},
			[]string{"/ 0777 0:0"},
			[]string{"/ 2770 0:100", "a/ 0755 0:0", "a/f 0644 0:0", "c/ 2770 0:200", "c/f 0660 0:200", "f 0644 0:0"},
			[]string{"/ 0755 0:0", ".ssh/ 0755 1000:0", ".ssh/key 0644 1000:0", "a/ 0750 0:200", "a/f 0640 0:200"},
			[]string{"/ 0700 1000:0", "f 0644 1000:0"},
			[]string{"/ 0700 0:0", "a/ 0750 1000:0", "a/f 0644 1000:0", "c/ 0775 0:200", "c/f 0664 0:200"},
		),
	}
}
