//go:build linux

package main

import (
	"cmp"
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
	noJournalKey = "nojournal"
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

func (c contender) isAgent() bool { return c.key == agentKey || c.key == noJournalKey }

// lineUp returns the chosen contenders. Recipes are the best xargs ones for each pass.
func (b *bench) lineUp(recipes *[passes]recipe, asProcess bool) []contender {
	agent := func(journal string) func(context.Context, string, int, pass) error {
		return func(ctx context.Context, top string, _ int, _ pass) error {
			if asProcess {
				return errors.Join(b.fixAsProcess(ctx, top, journal), os.RemoveAll(journal))
			}
			return errors.Join(b.fixInProcess(ctx, top, journal), os.RemoveAll(journal))
		}
	}
	all := []contender{
		{key: agentKey, title: "rwx-fsgroup", run: agent(filepath.Join(b.work, "journal"))},
		{key: noJournalKey, title: "without journal", run: agent("")},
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

// agentTarget has the agent's default rule and exclusions.
func agentTarget() perms.Target {
	return perms.Target{Group: newGroup, Exclude: perms.DefaultExclude()}
}

// fix makes the agent's pass.
func fix(ctx context.Context, top string, opts perms.Options) error {
	tree, err := perms.Open(ctx, top)
	if err != nil {
		return fmt.Errorf("opening the tree: %w", err)
	}
	_, err = tree.Fix(ctx, agentTarget(), opts)
	return errors.Join(err, tree.Close())
}

// fixInProcess keeps a journal at path, unless that is empty.
func (b *bench) fixInProcess(ctx context.Context, top, path string) error {
	if path == "" {
		return fix(ctx, top, perms.Options{Workers: b.workers})
	}
	file, err := journal.OpenFile(ctx, path)
	if err != nil {
		return fmt.Errorf("opening the journal: %w", err)
	}
	return errors.Join(fix(ctx, top, perms.Options{Workers: b.workers, BeforeChange: file.Append}), file.Close())
}

// fixAsProcess is the same pass by nodeagent fix, whose start counts too.
func (b *bench) fixAsProcess(ctx context.Context, top, journal string) error {
	args := []string{"fix", top, "--group", strconv.Itoa(newGroup), "--workers", strconv.Itoa(cmp.Or(b.workers, perms.DefaultWorkers))}
	if journal != "" {
		args = append(args, "--journal", journal)
	}
	return runCommand(ctx, b.nodeagent, args...)
}
