package history

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// Site is where an undo runs.
type Site struct {
	Node string
	// Mounts are the subPaths that are mounted writable there. The whole volume's is empty.
	Mounts []string
	// GoneNodes are from Store.GoneNodes.
	GoneNodes sets.Set[string]
}

// Obstacle is why an undo leaves changes of a pass.
type Obstacle string

// The obstacles. The first three can be removed, and keep the older passes over the same entries waiting.
const (
	NoObstacle Obstacle = ""
	NeedsNode  Obstacle = "NeedsNode"
	NeedsMount Obstacle = "NeedsMount"
	OutOfTurn  Obstacle = "OutOfTurn"
	// NoJournal holds up no older pass, whose undo leaves what this one has changed as "changed since".
	NoJournal Obstacle = "NoJournal"
	// FellShort is for a pass that an undo has gone through, and could not restore whole.
	FellShort Obstacle = "FellShort"
)

// Step is one pass of an undo.
type Step struct {
	Pass
	Obstacle Obstacle
}

// Plan returns, newest first, the passes that have left changes in a directory of the volume.
func (ps Passes) Plan(dir string, site Site) (steps []Step) {
	waiting := sets.New[string]() // The scopes of the newer passes that cannot be undone here.
	for _, p := range slices.Backward(ps) {
		step := Step{Pass: p}
		nodeIsGone := site.GoneNodes.Has(p.Node)
		isMounted := slices.ContainsFunc(site.Mounts, func(mount string) bool { return record.Within(p.Path(), mount) })
		switch {
		case !p.IsPendingIn(dir) && (p.Undo.Shortfall == "" || !record.Overlap(p.Path(), dir)):
			continue
		case !p.IsPendingIn(dir):
			step.Obstacle = FellShort
		case p.Journal.Location == Lost, p.Journal.Location == None, p.Journal.Location == OnNode && nodeIsGone:
			step.Obstacle = NoJournal
		case p.NeedsItsNode() && p.Node != site.Node && !nodeIsGone:
			step.Obstacle = NeedsNode
		case !isMounted:
			step.Obstacle = NeedsMount
		case overlapsAny(waiting, p.Path()):
			step.Obstacle = OutOfTurn
		}
		if step.Waits() {
			waiting.Insert(p.Path())
		}
		steps = append(steps, step)
	}
	return steps
}

func overlapsAny(subPaths sets.Set[string], subPath string) bool {
	for other := range subPaths {
		if record.Overlap(other, subPath) {
			return true
		}
	}
	return false
}

// Waits reports whether the pass can be undone, but not here and now.
func (s Step) Waits() bool {
	return s.Obstacle == NeedsNode || s.Obstacle == NeedsMount || s.Obstacle == OutOfTurn
}

// String names the pass, and says why its changes are left.
func (s Step) String() string {
	pass := fmt.Sprintf("pass %s of node %s", s.Name, text.Printable(s.Node))
	if s.SubPath != "" {
		pass += " over subPath " + text.Quote(s.SubPath)
	}
	switch s.Obstacle {
	case NeedsNode:
		return pass + " can be undone only on that node"
	case NeedsMount:
		return pass + " needs a pod on this node that mounts its scope, or the whole volume, writable"
	case OutOfTurn:
		return pass + " must wait until the newer ones are undone"
	case NoJournal:
		return pass + " cannot be undone, since " + s.whyNoJournal()
	case FellShort:
		return pass + " is not undone whole: " + text.Printable(s.Undo.Shortfall)
	default:
		return pass + " is not undone yet"
	}
}

func (s Step) whyNoJournal() string {
	switch s.Journal.Location {
	case None:
		return "journalMaxSize was 0"
	case Lost:
		return "its journal is lost"
	default:
		return "that node is gone, and its journal with it"
	}
}
