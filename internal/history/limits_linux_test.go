package history

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func TestAnySequenceOfPassesIsBoundedAndSummedUp(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		resumesOf100 := []int{0, 30, 90, 100}[seed%4]
		var kept Passes
		var sum, want Dropped
		for i := range int64(500) {
			if len(kept) > 0 && random.IntN(20) == 0 {
				kept[random.IntN(len(kept))].Undo.Done = true
			}
			kept = append(kept, Pass{Name: fmt.Sprint(i), Status: Status{
				Started: metav1.Unix(i+1, 0), Outcome: Outcome{Changed: random.Int64N(100)},
				Resumes: random.IntN(100) < resumesOf100, ChangesTop: random.IntN(4) == 0,
			}})
			first := kept[slices.IndexFunc(kept, func(p Pass) bool { return !p.Undo.Done })]
			excess := kept.excess()
			sum = sum.plus(excess)
			for _, gone := range excess {
				if gone.Name == first.Name || gone.Name == fmt.Sprint(i) {
					t.Fatalf("seed %d: at pass %d, pass %s is dropped", seed, i, gone.Name)
				}
				kept = kept.where(func(p Pass) bool { return p.Name != gone.Name })
				if !gone.Undo.Done {
					want.Passes, want.Changed = want.Passes+1, want.Changed+gone.Changed
					want.Last = metav1.Unix(max(want.Last.Unix(), gone.Started.Unix()), 0)
					if want.First.IsZero() || gone.Started.Before(&want.First) {
						want.First = gone.Started
					}
				}
			}
			if len(kept.wholePasses()) > keptPasses || len(kept) > keptPasses*maxParts {
				t.Fatalf("seed %d: %d objects are kept", seed, len(kept))
			}
		}
		if hasParts := resumesOf100 > 0; hasParts && sum.Passes > 0 && sum.Passes < want.Passes {
			want.Passes = sum.Passes
		}
		if sum != want || sum.Passes == 0 {
			t.Fatalf("seed %d: the sum is %+v, want %+v", seed, sum, want)
		}
	}
}

func TestUndonePassesGoFirstAndThenRescans(t *testing.T) {
	var passes Passes
	for i := range keptPasses + 3 {
		passes = append(passes, Pass{Name: fmt.Sprint(i), Status: Status{ChangesTop: i != 5, Undo: Undo{Done: i == 9}}})
	}
	passes = slices.Insert(passes, 6, Pass{Name: "5b", Status: Status{Resumes: true}})
	var names []string
	for _, pass := range passes.excess() {
		names = append(names, pass.Name)
	}
	if sum := (Dropped{}).plus(passes.excess()); fmt.Sprint(names) != "[9 5 5b 1]" || sum.Passes != 2 {
		t.Errorf("%v are dropped, and count as %d", names, sum.Passes)
	}
}

func TestDroppedPassesAreCountedOnceWhateverTheAPIDoes(t *testing.T) {
	for name, fault := range map[string]fakeapi.Fault{
		"a lost answer":    {Verb: fakeapi.VerbUpdate, LoseReply: true, Times: 1},
		"a refused delete": {Verb: fakeapi.VerbDelete, Code: 500, Times: 1},
	} {
		n := newWorld(t).node("a")
		first := n.pass("", 2)
		for range keptPasses + 4 {
			remove := n.conn.Inject(fault)
			n.pass("", 2)
			remove()
			must(t, n.Sync(t.Context()))
		}
		passes := n.passes("")
		sum := passes.DroppedByScope()[""]
		if len(passes) != keptPasses || len(n.files()) != keptPasses || passes[0].Name != first.Name || sum.Passes != 5 || sum.Changed != 10 {
			t.Errorf("%s: %d objects, %d files, and %+v", name, len(passes), len(n.files()), sum)
		}
	}
}
