//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"
)

// recipe is a parallel shell pipeline. Its script runs in the top, with the group
// in $G, the number of processes in $P and the size of a batch in $N.
type recipe struct {
	title, script string
	processes     int
}

func (r recipe) String() string { return fmt.Sprintf("%s, -P %d", r.title, r.processes) }

func (r recipe) run(ctx context.Context, top string, entries int, _ pass) error {
	batch := min(entries/r.processes+1, 4000)
	return runCommand(ctx, "sh", "-ec", `cd "$1"; export G=$2 P=$3 N=$4; `+r.script,
		"sh", top, strconv.Itoa(newGroup), strconv.Itoa(r.processes), strconv.Itoa(batch))
}

func recipes(processes int) []recipe {
	const (
		spread = ` -print0 | xargs -0 -r -P "$P" -n "$N" `
		wrong  = ` \( ! -gid "$G" -o -type d ! -perm -2070 -o -type f ! -perm -060 \) `
		change = ` -exec chgrp -h "$G" {} + \( -type d -exec chmod g+rwxs {} + -o -type f -exec chmod g+rw {} + \)`
	)
	all := []recipe{
		{title: "test and change in parallel", script: `find .` + spread + `sh -c 'exec find "$@" -maxdepth 0` + wrong + change + `' sh`},
		{title: "test in one find, change in parallel", script: `find .` + wrong + spread + `sh -c 'exec find "$@" -maxdepth 0` + change + `' sh`},
		{title: "change all in parallel", script: `find . -type d` + spread + `sh -ec 'chgrp "$G" "$@"; chmod g+rwxs "$@"' sh & dirs=$!
			find . -type f` + spread + `sh -ec 'chgrp "$G" "$@"; chmod g+rw "$@"' sh; wait $dirs`},
		{title: "find for each subtree", script: `find . -maxdepth 2` + wrong + change + ` & upper=$!
			find . -mindepth 2 -maxdepth 2 -type d -print0 |
			xargs -0 -r -P "$P" -n "$((64 / P + 1))" sh -c 'exec find "$@" -mindepth 1` + wrong + change + `' sh; wait $upper`},
	}
	for i := range all {
		all[i].processes = processes
	}
	return all
}

// bestRecipe tries each recipe on a tree, and then the quickest with more processes.
// One that has already taken longer than the best so far is stopped.
func (b *bench) bestRecipe(ctx context.Context, s *storage, t tree, p pass) (best recipe, err error) {
	if p == secondPass {
		if err := t.set(ctx, s.setup, allRight()); err != nil {
			return best, err
		}
	}
	record := time.Hour
	try := func(r recipe) error {
		if p == firstPass {
			if err := errors.Join(t.set(ctx, s.setup, allWrong()), s.flush()); err != nil {
				return err
			}
		}
		limited, cancel := context.WithTimeout(ctx, record)
		defer cancel()
		start := time.Now()
		err := r.run(limited, t.in(s.dir), t.entries, p)
		if took := time.Since(start); took < record {
			best, record = r, took
			return err
		}
		return nil
	}
	for _, r := range recipes(s.fewProcesses) {
		if err := try(r); err != nil {
			return best, fmt.Errorf("recipe %q: %w", r, err)
		}
	}
	wider := best
	wider.processes = s.manyProcesses
	if err := try(wider); err != nil {
		return best, fmt.Errorf("recipe %q: %w", wider, err)
	}
	b.logf("%s, %s, %s pass: the best recipe is %q", s.title, t.shape, p, best)
	return best, nil
}
