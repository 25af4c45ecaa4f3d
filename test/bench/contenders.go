//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/kubeletway"
)

const (
	agentKey     = "agent"
	journalKey   = "journal"
	kubeletKey   = "kubelet"
	coreutilsKey = "coreutils"
	xargsKey     = "xargs"
)

// pass says what a run meets.
type pass int

const (
	firstPass  pass = iota // every entry is wrong
	secondPass             // every entry is right
	passes
)

func (p pass) String() string { return [passes]string{"first", "second"}[p] }

// contender is a way to give a tree to newGroup.
type contender struct {
	key, title string
	serial     bool
	run        func(ctx context.Context, top string, entries int, p pass) error
}

func (c contender) isAgent() bool { return c.key == agentKey || c.key == journalKey }

// lineUp returns the chosen contenders. Recipes are the best xargs ones for each pass.
func (b *bench) lineUp(recipes *[passes]recipe) []contender {
	all := []contender{
		{key: agentKey, title: "rwx-fsgroup", run: func(ctx context.Context, top string, _ int, _ pass) error {
			return fix(ctx, top, perms.Options{Workers: b.workers})
		}},
		{key: journalKey, title: "rwx-fsgroup with journal", run: func(ctx context.Context, top string, _ int, _ pass) error {
			return b.fixWithJournal(ctx, top)
		}},
		{key: xargsKey, title: "best xargs -P", run: func(ctx context.Context, top string, entries int, p pass) error {
			return recipes[p].run(ctx, top, entries, p)
		}},
		{key: coreutilsKey, title: "chgrp; chmod; find", serial: true, run: func(ctx context.Context, top string, _ int, _ pass) error {
			const script = `cd "$1"; chgrp -R "$2" .; chmod -R g+rwX .; find . -type d -exec chmod g+s {} +`
			return runCommand(ctx, "sh", "-ec", script, "sh", top, strconv.Itoa(newGroup))
		}},
		{key: kubeletKey, title: "kubelet's way", serial: true, run: func(ctx context.Context, top string, _ int, _ pass) error {
			_, err := kubeletway.Apply(ctx, top, newGroup)
			return err
		}},
	}
	return slices.DeleteFunc(all, func(c contender) bool { return !b.contenders.has(c.key) })
}

// fix makes the agent's pass, under its default rule.
func fix(ctx context.Context, top string, opts perms.Options) error {
	tree, err := perms.Open(ctx, top)
	if err != nil {
		return fmt.Errorf("opening the tree: %w", err)
	}
	_, err = tree.Fix(ctx, perms.Target{Group: newGroup, Exclude: perms.DefaultExclude()}, opts)
	return errors.Join(err, tree.Close())
}

func (b *bench) fixWithJournal(ctx context.Context, top string) error {
	path := filepath.Join(b.work, "journal")
	file, err := journal.OpenFile(ctx, path)
	if err != nil {
		return fmt.Errorf("opening the journal: %w", err)
	}
	err = errors.Join(fix(ctx, top, perms.Options{Workers: b.workers, BeforeChange: file.Append}), file.Close())
	return errors.Join(err, os.RemoveAll(path))
}
