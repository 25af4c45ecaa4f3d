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

// The obstacles. A pass that has NeedsNode, NeedsMount or OutOfTurn can still be undone, so the older
// passes over the same entries wait for it.
const (
	NoObstacle Obstacle = ""
	// NeedsNode is for a pass that only the journal on its own node can undo whole.
	NeedsNode Obstacle = "NeedsNode"
	// NeedsMount is for a pass whose scope is not mounted writable at the Site.
	NeedsMount Obstacle = "NeedsMount"
	// OutOfTurn is for a pass that waits for a newer one.
	OutOfTurn Obstacle = "OutOfTurn"
	// NoJournal is for a pass that can never be undone. Older passes do not wait for it:
	// their undo leaves what it has changed as "changed since".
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
	var waiting []string // The scopes of the newer passes that cannot be undone here.
	for _, p := range slices.Backward(ps) {
		step := Step{Pass: p}
		switch {
		case p.IsPendingIn(dir):
			step.Obstacle = site.obstacleTo(p, waiting)
		case p.Undo.Shortfall != "" && record.Overlap(p.Path(), dir):
			step.Obstacle = FellShort
		default:
			continue
		}
		if step.Waits() {
			waiting = append(waiting, p.Path())
		}
		steps = append(steps, step)
	}
	return steps
}

// obstacleTo says why a pass that is yet to be undone cannot be undone here and now.
func (s Site) obstacleTo(p Pass, waiting []string) Obstacle {
	location, nodeIsGone := p.Journal.Location, s.GoneNodes.Has(p.Node)
	switch {
	case location == Lost, location == None:
		return NoJournal
	case location == OnNode && nodeIsGone:
		return NoJournal
	case p.NeedsItsNode() && p.Node != s.Node && !nodeIsGone: // If it is gone, the copy restores what it can.
		return NeedsNode
	case !slices.ContainsFunc(s.Mounts, func(mount string) bool { return record.Within(p.Path(), mount) }):
		return NeedsMount
	case slices.ContainsFunc(waiting, func(scope string) bool { return record.Overlap(scope, p.Path()) }):
		return OutOfTurn
	}
	return NoObstacle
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
