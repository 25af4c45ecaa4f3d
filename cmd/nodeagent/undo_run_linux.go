package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cli"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// list prints an entry that a dry run would restore. The writer keeps an error, so that conclude returns it.
func (c *undoCall) list(change perms.Change) { _ = c.out.list(change) }

func (c *undoCall) undoPath(ctx context.Context, path string) error {
	began := time.Now()
	options := perms.UndoOptions{DryRun: c.dryRun, Within: c.subPath, ActAsOwner: c.actAsOwner, Progress: new(perms.Progress)}
	if c.dryRun {
		options.OnRestore = c.list
	}
	stop := showProgress(c.view, undoVerb(c.dryRun), func() reading { return readProgress(options.Progress) })
	result, err := await(ctx, func() (journal.UndoResult, error) {
		tree, err := perms.Open(ctx, path)
		if err != nil {
			return journal.UndoResult{}, err
		}
		defer func() { _ = tree.Close() }()
		return journal.UndoFile(ctx, c.journal, tree, options)
	})
	stop()
	if errors.Is(err, errNoAnswer) {
		result = resultSoFar(options.Progress.Counts())
	}
	scope := control.UndoneScope{Name: path, UndoResult: result}
	if err != nil && ctx.Err() != nil {
		scope.Error = interruption(err)
	} else if err != nil {
		scope.Error = err.Error()
	}
	return c.conclude([]control.UndoneScope{scope}, time.Since(began))
}

func (c *undoCall) undoClaim(ctx context.Context, name string) error {
	namespace, claim, _ := strings.Cut(name, "/")
	if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(claim)) > 0 {
		return cli.Usagef("%s is not NAMESPACE/CLAIM, and a PATH needs --journal FILE", text.Quote(name))
	}
	began := time.Now()
	var latest atomic.Pointer[perms.Counts]
	latest.Store(new(perms.Counts))
	stop := showProgress(c.view, undoVerb(c.dryRun), func() reading {
		counts := *latest.Load()
		return reading{Counts: counts, calls: counts.Entries()}
	})
	scopes, err := control.NewClient(c.stateDir).Undo(ctx,
		control.UndoRequest{Namespace: namespace, Claim: claim, SubPath: c.subPath, DryRun: c.dryRun},
		control.UndoObserver{Progress: func(counts perms.Counts) { latest.Store(&counts) }, Restore: c.list})
	stop()

	if err != nil && ctx.Err() != nil {
		scopes = append(scopes, control.UndoneScope{Name: name, UndoResult: resultSoFar(*latest.Load()), Error: interruption(err)})
	} else if err != nil {
		scopes = append(scopes, control.UndoneScope{Name: name, Error: err.Error()})
	}
	return c.conclude(scopes, time.Since(began))
}

func resultSoFar(c perms.Counts) journal.UndoResult {
	return journal.UndoResult{UndoResult: perms.UndoResult{Restored: c.Changed, AlreadyRestored: c.AlreadyRight, Left: c.Left, Failed: c.Failed}}
}

// conclude prints the summary, and returns what is still not undone.
func (c *undoCall) conclude(scopes []control.UndoneScope, took time.Duration) error {
	summary := undoSummary{DryRun: c.dryRun, SubPath: c.subPath, Seconds: took.Seconds(), Scopes: scopes, ofPath: c.journal != ""}
	if err := c.out.end(summary); err != nil {
		return err
	}
	var errs []error
	for _, scope := range scopes {
		if problem := undoProblem(scope); problem != "" {
			errs = append(errs, fmt.Errorf("%s: %s", summary.label(scope), problem))
		}
	}
	return errors.Join(errs...)
}
