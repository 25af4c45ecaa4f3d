package history

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

func TestPlan(t *testing.T) {
	by := func(node, subPath string, location Location) Pass {
		return Pass{Status: Status{Node: node, Dir: record.DirOf(subPath), Journal: Journal{Location: location}}}
	}
	privileged := func(node string) Pass {
		pass := by(node, "", Copied)
		pass.Journal.Privileged = true
		return pass
	}
	undone := func(undo Undo) Pass {
		pass := by("b", "", OnNode)
		pass.Undo = undo
		return pass
	}
	own, inX := by("a", "", OnNode), Undo{Within: []record.Dir{{SubPath: "x"}}}
	for name, c := range map[string]struct {
		passes     Passes
		dir, mount string
		want       []Obstacle // Newest first.
	}{
		"copies":                     {passes: Passes{own, by("b", "", Copied)}, want: []Obstacle{NoObstacle, NoObstacle}},
		"there and back":             {passes: Passes{own, by("b", "", OnNode), own}, want: []Obstacle{NoObstacle, NeedsNode, OutOfTurn}},
		"a later pass inside":        {passes: Passes{own, by("b", "x/y", OnNode)}, want: []Obstacle{NeedsNode, OutOfTurn}},
		"a later pass beside":        {passes: Passes{by("a", "x", OnNode), by("b", "xy", OnNode)}, want: []Obstacle{NeedsNode, NoObstacle}},
		"a wait is handed down":      {passes: Passes{by("a", "x", OnNode), own, by("b", "y", OnNode)}, want: []Obstacle{NeedsNode, OutOfTurn, OutOfTurn}},
		"outside the directory":      {passes: Passes{own, by("b", "y", OnNode)}, dir: "x", want: []Obstacle{NoObstacle}},
		"a mount of a subPath":       {passes: Passes{by("a", "x", OnNode), own, by("a", "x/y", OnNode)}, mount: "x", want: []Obstacle{NoObstacle, NeedsMount, OutOfTurn}},
		"no journal":                 {passes: Passes{own, by("gone", "", OnNode), by("a", "", Lost), by("a", "", None)}, want: []Obstacle{NoJournal, NoJournal, NoJournal, NoObstacle}},
		"privileges":                 {passes: Passes{privileged("b"), privileged("gone")}, want: []Obstacle{NoObstacle, NeedsNode}},
		"undone":                     {passes: Passes{own, undone(Undo{Done: true})}, want: []Obstacle{NoObstacle}},
		"undone, but not whole":      {passes: Passes{own, undone(Undo{Done: true, Shortfall: "why"})}, want: []Obstacle{FellShort, NoObstacle}},
		"undone in that directory":   {passes: Passes{undone(inX)}, dir: "x/y"},
		"undone in another, as well": {passes: Passes{undone(inX)}, want: []Obstacle{NeedsNode}},
	} {
		var got []Obstacle
		for _, step := range c.passes.Plan(c.dir, Site{Node: "a", Mounts: []string{c.mount}, GoneNodes: sets.New("gone")}) {
			got = append(got, step.Obstacle)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyANodeThatTheAPILacksIsGone(t *testing.T) {
	w := newWorld(t)
	w.api.Put(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}})
	n := w.node("a")
	n.pass("", 8000)
	w.node("b").pass("", 8000)
	passes := n.passes("")
	if gone, err := n.GoneNodes(t.Context(), passes); err != nil || !gone.Equal(sets.New("b")) {
		t.Errorf("got %v, %v", gone, err)
	}
	n.conn.SetUnreachable(true)
	if gone, err := n.GoneNodes(t.Context(), passes); err == nil {
		t.Errorf("during an outage: %v", gone)
	}
}

func TestOverlappingPassesAreOrderedWhateverTheClocksSay(t *testing.T) {
	n := newWorld(t).node("a")
	ahead := newPass("", "from a node whose clock is ahead")
	ahead.Order = 1 << 60
	must(t, n.Create(t.Context(), ahead))
	for _, subPath := range []string{"x/y/z", "xy", "x", "x/z", "x/y", "x/y/\xff"} {
		n.pass(subPath, 1)
	}
	var got []string
	for _, pass := range n.passes("x/y") {
		got = append(got, pass.Path())
	}
	if want := []string{"", "x/y/z", "x", "x/y", "x/y/\xff"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
