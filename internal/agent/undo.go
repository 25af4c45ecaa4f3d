//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// undo is an errand that takes a scope's passes back.
type undo struct {
	errand
	restored chan perms.Change // Of a dry run.
	report   control.UndoReport
	err      error
}

// Undo takes back this node's passes over each mounted scope of a claim.
func (a *Agent) Undo(ctx context.Context, request control.UndoRequest, observer control.UndoObserver) ([]control.UndoReport, error) {
	a.mu.Lock()
	var scopes []*scope
	for _, s := range a.scopes {
		if s.writableUse(request) != nil {
			scopes = append(scopes, s)
		}
	}
	a.mu.Unlock()
	if scopes == nil {
		return nil, a.notMounted(request)
	}

	var reports []control.UndoReport
	for _, s := range scopes {
		u, err := a.startUndo(ctx, s, request)
		if err == nil {
			err = u.await(ctx, observer)
		}
		if err != nil {
			return reports, err
		}
		if !errors.Is(u.err, journal.ErrNoJournal) {
			reports = append(reports, u.report)
		}
	}
	if reports == nil {
		return nil, fmt.Errorf("node %s has no journal of claim %s/%s as it is mounted there: the pass was another node's, "+
			"found the volume empty, or made way for newer journals", a.Node, request.Namespace, request.Claim)
	}
	return reports, nil
}

func (a *Agent) startUndo(ctx context.Context, s *scope, request control.UndoRequest) (*undo, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// The annotation that allows it may have been set a moment ago, and be on its way.
	patience, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	for (s.forbidsUndo() != nil || s.busy()) && a.awaitNextTurn(patience) {
		continue
	}
	via := s.writableUse(request)
	switch forbidden := s.forbidsUndo(); {
	case a.leaving:
		return nil, errors.New("the agent is stopping")
	case via == nil:
		return nil, a.notMounted(request)
	case forbidden != nil && !request.DryRun:
		return nil, forbidden
	case s.busy():
		return nil, errors.New(subject(via.request) + ": the agent is still at work in it, or its storage does not answer")
	}

	u := &undo{restored: make(chan perms.Change), report: control.UndoReport{Scope: subject(via.request)}}
	s.undo, s.undoWrites = &u.errand, !request.DryRun
	id, mount, volume := s.id, via.mount, via.request.Volume
	work := func(ctx context.Context) error {
		tree, err := perms.OpenMount(ctx, mount.Point, mount.ID)
		if err != nil {
			return err
		}
		defer func() { _ = tree.Close() }()
		u.report.Result, err = a.journals.Undo(ctx, string(id), tree, u.options(ctx, request.DryRun))
		return err
	}
	if !request.DryRun {
		a.leasesHeld.Add(1)
	}
	u.start(ctx, via, a.wake, func(ctx context.Context) bool {
		if request.DryRun {
			u.err = work(ctx)
		} else {
			u.err = a.withLease(ctx, id, volume, nil, &u.progress, work)
		}
		if u.err != nil {
			u.report.Error = u.err.Error()
		}
		a.Log.Info("An undo ended", "scope", u.report.Scope, "dryRun", request.DryRun, "restored", u.report.Result.Restored, "error", u.err)
		return true
	})
	return u, nil
}

func (u *undo) options(ctx context.Context, dryRun bool) journal.UndoOptions {
	options := journal.UndoOptions{DryRun: dryRun, Progress: &u.progress}
	if dryRun {
		options.OnRestore = func(change perms.Change) {
			select {
			case u.restored <- change:
			case <-ctx.Done(): // A slow reader must not keep the volume from being unmounted.
			}
		}
	}
	return options
}

func (u *undo) await(ctx context.Context, observer control.UndoObserver) error {
	ticker := time.NewTicker(tick / 4)
	defer ticker.Stop()
	for {
		select {
		case <-u.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case change := <-u.restored:
			observer.Restore(change)
		case <-ticker.C:
			observer.Progress(u.progress.Counts())
		}
	}
}

func (s *scope) writableUse(request control.UndoRequest) *use {
	at := slices.IndexFunc(s.uses, func(u *use) bool {
		return u.unknown == nil && !u.mount.ReadOnly && u.request.Claim.Namespace == request.Namespace && u.request.Claim.Name == request.Claim
	})
	if at < 0 {
		return nil
	}
	return s.uses[at]
}

func (s *scope) forbidsUndo() error {
	for _, u := range s.uses {
		if u.screened.State != policy.Disabled && u.request.Settings.Mode != config.ModeAudit {
			return fmt.Errorf("%s would only be fixed again: first run `%s`, or set mode: Audit", subject(u.request), u.request.DisableCommand())
		}
	}
	return nil
}

func (a *Agent) notMounted(request control.UndoRequest) error {
	return fmt.Errorf("no running pod on node %s mounts claim %s/%s writable: start one there, and try again",
		a.Node, request.Namespace, request.Claim)
}
