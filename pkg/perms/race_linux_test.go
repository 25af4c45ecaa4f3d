package perms

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// raceRounds is far more than a careless walker survives: it is caught within a few dozen.
func raceRounds() int {
	if testing.Short() {
		return 500
	}
	return 3000
}

// contest plays rounds against an attack for as long as more says so, each on
// the volume as prepare left it. It returns an outside entry that was changed, or "".
func contest(t *testing.T, at attack, prepare func(arena) func(round int), more func(round int) bool) string {
	t.Helper()
	a := newArena(t)
	move := at.lay(t, a)
	play := prepare(a)
	inside, outside := pinAll(t, a.volume), pinAll(t, a.outside)

	ctx, stop := context.WithCancel(t.Context())
	var tenant sync.WaitGroup
	defer tenant.Wait()
	defer stop()
	var moves atomic.Int64
	tenant.Go(func() {
		for ctx.Err() == nil {
			if err := errors.Join(move(), move()); err != nil {
				t.Errorf("the attack itself failed: %v", err)
				return
			}
			moves.Add(1)
		}
	})
	// On a busy machine the tenant may be slow to start, and the rounds wait for it.
	for round := 0; (more(round) || moves.Load() < 100) && !t.Failed(); round++ {
		for _, p := range inside {
			p.restore(t)
		}
		play(round)
		if round%16 != 0 && more(round+1) {
			continue // A change outside stays, and need not be looked for each time.
		}
		for _, p := range outside {
			if p.changed() {
				return p.path
			}
		}
	}
	return ""
}

// runRaces checks that nothing outside the volume changes under any attack, on
// any kernel. prepare runs before the attack starts, and returns one round's work.
func runRaces(t *testing.T, prepare func(t *testing.T, tree *Tree) (play func(round int))) {
	t.Helper()
	for _, at := range attacks() {
		t.Run(at.name, func(t *testing.T) {
			onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
				escaped := contest(t, at, func(a arena) func(int) {
					tree := openTreeAt(t, a.volume)
					tree.top = tree.top.WithKernel(k)
					return prepare(t, tree)
				}, func(round int) bool { return round < raceRounds() })
				if escaped != "" {
					t.Errorf("%q was changed, outside the volume", escaped)
				}
			})
		})
	}
}

func TestNoRaceLeadsAPassOutside(t *testing.T) {
	runRaces(t, func(t *testing.T, tree *Tree) func(int) {
		tree.openDirs = 1 // So that directories are closed, and must be found again.
		// Half the rounds ask for an ACL, and so also mark the top and sweep it.
		must(t, errors.Join(tree.top.Chgrp(team), tree.top.Chmod(0o2775)))
		return func(round int) {
			target, opts := Target{Group: team, Rule: Rule(round & 1), ACL: round&2 != 0}, Options{Workers: 1}
			if round&4 != 0 {
				opts.BeforeChange = func([]Change) error { return nil }
			}
			if round&8 != 0 {
				target.Owner = &Owner{UID: alice, All: true}
			}
			if round%24 >= 16 {
				opts.Workers = 0
			}
			fix := func() (Result, error) { return tree.Fix(t.Context(), target, opts) }
			// Some rounds go by paths, which needs a top that is finished.
			if !target.ACL && target.Owner == nil && round&16 != 0 {
				fix = func() (Result, error) { return tree.FixEntries(t.Context(), target, attackedPaths(), opts) }
			}
			// A directory that is swapped while it is closed cannot be finished, and the pass says so.
			if r, err := fix(); (err != nil || r.Failed > 0) && !errors.Is(err, fd.ErrReplaced) {
				t.Errorf("round %d: %v, with failures %v", round, err, r.Failures)
			}
		}
	})
}

// Without this, the test above could pass because its attacks are harmless.
func TestEveryRaceLeadsACarelessWalkerOutside(t *testing.T) {
	for _, at := range attacks() {
		t.Run(at.name, func(t *testing.T) {
			rounds, giveUp := 0, time.Now().Add(3*time.Minute)
			escaped := contest(t, at, func(a arena) func(int) {
				return func(int) { rounds++; at.control(t.Context(), a.volume) }
			}, func(int) bool { return time.Now().Before(giveUp) })
			if escaped == "" {
				t.Fatalf("no escape in %d rounds", rounds)
			}
			t.Logf("changed %q within %d rounds", escaped, rounds)
		})
	}
}

// attackedPaths are the entries of all attacks, as a check would name them.
func attackedPaths() []string {
	return []string{"file", "dir/file", "link/file", "in/dir", "in/moved/file", "in/last"}
}

// The races hit the moment between a decision and its change by chance. This hits it each time.
func TestAMoveAfterTheDecisionChangesNothingOutside(t *testing.T) {
	moveAtEachBatch(t, func(tree *Tree, opts Options) (Result, error) {
		return tree.Fix(t.Context(), Target{Group: team, ACL: true, Owner: &Owner{UID: alice}}, opts)
	})
}

func TestAMoveAfterTheDecisionLeadsFixEntriesNowhereOutside(t *testing.T) {
	moveAtEachBatch(t, func(tree *Tree, opts Options) (Result, error) {
		if err := errors.Join(tree.top.Chgrp(team), tree.top.Chmod(0o2775)); err != nil {
			return Result{}, err
		}
		return tree.FixEntries(t.Context(), Target{Group: team}, attackedPaths(), opts)
	})
}

func moveAtEachBatch(t *testing.T, fix func(*Tree, Options) (Result, error)) {
	t.Helper()
	for _, at := range attacks() {
		t.Run(at.name, func(t *testing.T) {
			onEveryKernel(t, func(t *testing.T, k fd.Kernel) {
				for moveAt, moved := 1, true; moved; moveAt++ {
					a := newArena(t)
					move, outside := at.lay(t, a), pinAll(t, a.outside)
					tree := openTreeAt(t, a.volume)
					tree.top, tree.openDirs = tree.top.WithKernel(k), 1

					batches := 0
					_, err := fix(tree, Options{Workers: 1, BeforeChange: func([]Change) error {
						if batches++; batches == moveAt {
							return move()
						}
						return nil
					}})
					must(t, err)
					moved = batches >= moveAt
					for _, p := range outside {
						if p.changed() {
							t.Errorf("after a move at batch %d, %q was changed, outside the volume", moveAt, p.path)
						}
					}
				}
			})
		})
	}
}
