//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// checkAndFix makes the agent's check for another user's pod in newGroup, and a pass over what that finds.
func (b *bench) checkAndFix(ctx context.Context, top string, entries int, _ pass) (err error) {
	tree, err := perms.Open(ctx, top)
	if err != nil {
		return fmt.Errorf("opening the tree: %w", err)
	}
	defer func() { err = errors.Join(err, tree.Close()) }()
	const readWrite = 0o6
	pod, opts := perms.Identity{GID: newGroup}, perms.Options{Workers: b.workers}
	found, err := tree.Check(ctx, agentTarget(), perms.CheckOptions{
		Size: max(entries, executor.StartCheckSize), Options: opts,
		Matters: func(_ fs.FileMode, a perms.Attrs) bool { return pod.Access(a)&readWrite != readWrite },
	})
	if err == nil && found.Read != entries-1 {
		err = fmt.Errorf("the check has read %d entries of %d", found.Read, entries-1)
	}
	if err != nil || len(found.Entries) == 0 {
		return err
	}
	var paths []string
	for _, f := range found.Entries {
		paths = append(paths, f.Path)
	}
	_, err = tree.FixEntries(ctx, agentTarget(), paths, opts)
	return err
}

// timeCure times the check and its pass where all but the top is wrong.
func (b *bench) timeCure(ctx context.Context, s *storage, t tree) (time.Duration, error) {
	top := t.in(s.setup)
	if err := errors.Join(t.set(ctx, s.setup, allWrong()), unix.Chown(top, 0, newGroup), unix.Chmod(top, allRight().dirMode)); err != nil {
		return 0, err
	}
	cured, err := measure(ctx, s, t, contender{run: b.checkAndFix}, firstPass, "")
	return cured.took, err
}

// statRecipes read every entry's group and mode, and change nothing.
func statRecipes() (all []recipe) {
	for _, processes := range []int{16, 64, 128} {
		all = append(all,
			recipe{"find, stat in parallel", `find . -print0 | xargs -0 -r -P "$P" -n "$N" stat -c '%g %a' >/dev/null`, processes},
			recipe{"find for each subtree", `find . -maxdepth 2 -print0 | xargs -0 -r -P "$P" -n "$N" stat -c '%g %a' >/dev/null & upper=$!
				find . -mindepth 2 -maxdepth 2 -type d -print0 |
				xargs -0 -r -P "$P" -n "$((64 / P + 1))" sh -c 'exec find "$@" -mindepth 1 -printf "%G %m\n"' sh >/dev/null; wait $upper`, processes})
	}
	return all
}

// checks measures the check of a tree that is right, beside the best way to stat it with xargs.
func (b *bench) checks(ctx context.Context) error {
	sizes := []int{1000, executor.StartCheckSize}
	if b.entries > 0 {
		sizes = []int{b.entries}
	}
	var rows [][]string
	for _, entries := range sizes {
		sized := *b
		sized.entries, sized.work = entries, filepath.Join(b.work, fmt.Sprint("check-", entries))
		err := sized.withStorage(ctx, "fuse", func(s *storage) error {
			for _, word := range s.shapes {
				row, err := b.checkRow(ctx, s, tree{shape(word), entries})
				if err != nil {
					return err
				}
				rows = append(rows, row)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	b.printTable("The check", fmt.Sprintf("A tree that is right, on FUSE at 1 ms. Medians of %d runs, with the least and the most. "+
		"The last column is one run, with every entry wrong below a finished top.", b.rounds),
		[]string{"Entries", "Tree", "Check, ms", "Calls an entry", "Best xargs -P, ms", "Its recipe", "All wrong: check and pass, ms"}, rows)
	return nil
}

func (b *bench) checkRow(ctx context.Context, s *storage, t tree) ([]string, error) {
	if err := t.set(ctx, s.setup, allRight()); err != nil {
		return nil, err
	}
	var (
		best   recipe
		record time.Duration
	)
	for _, r := range statRecipes() {
		run, err := measure(ctx, s, t, contender{run: r.run}, secondPass, "")
		if err != nil {
			return nil, fmt.Errorf("recipe %q: %w", r, err)
		}
		if run.took <= cmp.Or(record, run.took) {
			best, record = r, run.took
		}
	}
	var ours, theirs, calls []float64
	for round := range b.rounds {
		profile := ""
		if b.cpuProfile != "" {
			profile = fmt.Sprintf("%s-check-%s-%d-%d.pprof", b.cpuProfile, t.shape, t.entries, round+1)
		}
		checked, err := measure(ctx, s, t, contender{run: b.checkAndFix}, secondPass, profile)
		if err != nil {
			return nil, err
		}
		statted, err := measure(ctx, s, t, contender{run: best.run}, secondPass, "")
		if err != nil {
			return nil, fmt.Errorf("recipe %q: %w", best, err)
		}
		ours, theirs = append(ours, 1000*checked.took.Seconds()), append(theirs, 1000*statted.took.Seconds())
		calls = append(calls, float64(checked.calls.Total())/float64(t.entries))
	}
	cure, err := b.timeCure(ctx, s, t)
	if err != nil {
		return nil, err
	}
	spread := func(ms []float64) string {
		return fmt.Sprintf("%.0f (%.0f to %.0f)", quantile(ms, 0.5), slices.Min(ms), slices.Max(ms))
	}
	return []string{
		grouped(t.entries), string(t.shape), spread(ours), fmt.Sprintf("%.2f", quantile(calls, 0.5)),
		spread(theirs), best.String(), grouped(int(cure.Milliseconds())),
	}, nil
}
