//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// maxWalks bounds the node's threads and memory. Walks that hang do not count,
// so that they take nothing from the others, and empty scopes need no walk.
const maxWalks = 16

var (
	errPodGone   = errors.New("its pod ended, or its mount went away")
	errNewTarget = errors.New("its settings changed")
	errNoLease   = errors.New("no pass may run without the Lease")
)

// pass is an errand that fixes a scope.
type pass struct {
	errand
	request policy.Request
	target  perms.Target
	basis   policy.Sight // What it was decided on.
	walks   bool         // The scope holds data, so the pass needs the Lease.
	writing atomic.Bool  // It has all that it needs, and has decided again.
	counted perms.Counts // What the metrics have of its progress.

	sight      *policy.Sight // The top as the pass found it.
	result     perms.Result
	took       time.Duration
	err        error
	journalErr error
}

// wantsPass returns the request for the pass that the scope calls for, if any.
func (s *scope) wantsPass() *use {
	if s.sight == nil || s.lookErr != nil {
		return nil
	}
	for _, u := range s.uses {
		if u.decision.State == policy.Fixing {
			return u
		}
	}
	for _, u := range s.uses {
		further := u.request
		further.FurtherPass = true
		if s.owed && u.decision.State == policy.UpToDate && policy.Decide(further, s.sight).State == policy.Fixing {
			return u
		}
	}
	return nil
}

func (a *Agent) startPass(ctx context.Context, s *scope, now time.Time) {
	via := s.wantsPass()
	if via == nil {
		s.owed, s.heldBy, s.leasePause = s.owed && s.awaitsSight(), nil, 0
		return
	}
	if s.outcome != nil && !reflect.DeepEqual(s.outcome.volumeAnnotations, via.request.Volume.Annotations) {
		s.outcome, s.backoff = nil, backoff{} // An admin has stepped in, and should not have to wait.
	}
	if now.Before(s.backoff.until) || s.sight.HoldsData && (now.Before(s.leaseAt) || a.movingWalks(now) >= maxWalks) {
		return
	}

	p := &pass{request: via.request, target: via.decision.Target, basis: *s.sight, walks: s.sight.HoldsData}
	p.request.FurtherPass = via.decision.State == policy.UpToDate
	s.pass, s.owed, s.lookAt = p, false, now.Add(tick)
	id, mount, heldBy := s.id, via.mount, s.heldBy
	if !p.walks {
		p.start(ctx, via, a.wake, func(ctx context.Context) bool {
			p.err = p.fix(ctx, mount, func(tree *perms.Tree) (perms.Result, error) { return tree.FixEmpty(ctx, p.target) })
			return true
		})
		return
	}
	a.leasesHeld.Add(1)
	p.start(ctx, via, a.wake, func(ctx context.Context) bool {
		p.err = a.withLease(ctx, id, p.request.Volume, heldBy, &p.progress, func(ctx context.Context) error {
			return p.fix(ctx, mount, func(tree *perms.Tree) (perms.Result, error) { return a.walk(ctx, p, id, tree) })
		})
		return true
	})
}

func (s *scope) awaitsSight() bool {
	return slices.ContainsFunc(s.uses, func(u *use) bool { return u.needsTop() && u.decision.State == policy.Pending })
}

func (a *Agent) movingWalks(now time.Time) (count int) {
	for _, s := range a.scopes {
		if s.pass != nil && s.pass.walks && s.pass.silence(now) < 2*tick {
			count++
		}
	}
	return count
}

// withLease runs work as the scope's only writer in the cluster. The caller has
// added one to leasesHeld.
func (a *Agent) withLease(ctx context.Context, id scopeID, volume *cluster.Volume, last *cluster.HeldError,
	progress *perms.Progress, work func(context.Context) error,
) error {
	released := sync.OnceFunc(a.leasesHeld.Done)
	defer released()
	lease, err := a.leases.Take(ctx, "scope-"+string(id), volume, last)
	switch {
	case err == nil:
		return lease.Hold(ctx, progress.Calls, released, work)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	default:
		return fmt.Errorf("%w: %w", errNoLease, err)
	}
}

// fix decides again, on the descriptor that change will use, since another node
// may have been quicker.
func (p *pass) fix(ctx context.Context, mount kubeletdir.Mount, change func(*perms.Tree) (perms.Result, error)) error {
	err := inScope(ctx, mount, p.target, func(tree *perms.Tree, sight policy.Sight) (err error) {
		p.sight = &sight
		if policy.Decide(p.request, &sight).State != policy.Fixing || sight.HoldsData && !p.walks {
			return perms.ErrTopChanged
		}
		p.writing.Store(true)
		began := time.Now()
		p.result, err = change(tree)
		p.took = time.Since(began)
		return err
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (a *Agent) walk(ctx context.Context, p *pass, id scopeID, tree *perms.Tree) (perms.Result, error) {
	journal := a.journals.Begin(string(id))
	defer func() { p.journalErr = journal.Close() }()
	return tree.Fix(ctx, p.target, perms.Options{
		Workers:      p.request.Settings.Workers,
		Limiter:      a.pace,
		Progress:     &p.progress,
		BeforeChange: journal.Append,
	})
}

// stoppedError ends a pass whose scope has come into a state that allows none.
type stoppedError struct{ policy.Verdict }

func (e stoppedError) Error() string { return fmt.Sprintf("it is now %s: %s", e.State, e.Cause) }

// unwanted returns why the pass must stop, if it must. It asks about the top as
// it was, since the pass itself has changed it.
func (p *pass) unwanted(s *scope) error {
	if !slices.Contains(s.uses, p.via) {
		return errPodGone
	}
	request := p.via.request
	request.FurtherPass = p.request.FurtherPass
	decision := policy.Decide(request, &p.basis)
	switch {
	case decision.State != policy.Fixing:
		return stoppedError{decision.Verdict}
	case !reflect.DeepEqual(decision.Target, p.target):
		return errNewTarget
	default:
		return nil
	}
}
