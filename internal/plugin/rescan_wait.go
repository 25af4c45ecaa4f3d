package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
)

const (
	// refusalTimeout is how long the command waits after one node has refused, since another may make the pass.
	refusalTimeout = 5 * time.Second
	// warningTimeout is that wait after any other Warning, which may be about one pod while the pass runs through another.
	warningTimeout = 15 * time.Second
	// answerTimeout is how long the records may show no work. A running pass writes to them twice as often.
	answerTimeout = time.Minute

	waitingForAgent = "Waiting for an agent to take up the request"
)

// errUnanswered is reported once, however many scopes it holds for.
var errUnanswered = errors.New("no agent has taken up the request")

// requestState is how a request stands, in one scope or in all. It has ended unless waitingFor is set.
type requestState struct {
	pass       *record.Pass
	waitingFor string
	err        error
}

// await follows the records until each scope has answered the request, or is known not to.
func (c *rescanCall) await(ctx context.Context) (*record.Pass, error) {
	last, lastWork := c.before, time.Now()
	outcome := requestState{waitingFor: waitingForAgent}
	err := c.progress.await(ctx, func() (string, error) {
		records, err := c.records(ctx, c.claim, "")
		if err == nil {
			err = c.dropUnmounted(ctx)
		}
		if err != nil {
			return "", err
		}
		if !slices.EqualFunc(last, records, showSameWork) {
			last, lastWork = records, time.Now()
		}
		outcome = c.outcome(records, time.Now(), lastWork)
		return outcome.waitingFor, outcome.err
	})
	if outcome.waitingFor != "" {
		err = fmt.Errorf("%w\nThe request stands, and is carried out while a pod mounts the claim: see `kubectl rwx-fsgroup status %s -n %s`", err, c.claim.Name, c.claim.Namespace)
	}
	return outcome.pass, err
}

func showSameWork(a, b record.Status) bool {
	return reflect.DeepEqual(a.InProgress, b.InProgress) && reflect.DeepEqual(a.LastPass, b.LastPass) && reflect.DeepEqual(a.Preview, b.Preview)
}

// outcome sums up the scopes, once none is left to wait for. At lastWork, the records last showed a pass moving.
func (c *rescanCall) outcome(records record.Records, now, lastWork time.Time) requestState {
	var passes []record.Pass
	var waits []string
	var failures []error
	var unanswered []string
	awaited := c.awaited(records)
	wholeIsRescanned := !c.dryRun && records.Of("").ObservedRescan == c.id
	for _, scope := range awaited {
		_, answered := c.answer(scope)
		if wholeIsRescanned && !answered {
			continue // The pass over the whole volume has covered this subPath.
		}
		v := c.judge(scope, now, lastWork)
		if v.pass != nil {
			passes = append(passes, *v.pass)
		}
		switch {
		case v.waitingFor != "":
			waits = append(waits, v.waitingFor)
		case errors.Is(v.err, errUnanswered):
			unanswered = append(unanswered, scope.SubPath)
		case v.err != nil && scope.SubPath != "":
			failures = append(failures, fmt.Errorf("%s: %w", scopeName(scope.SubPath), v.err))
		case v.err != nil:
			failures = append(failures, v.err)
		}
	}
	if len(waits) > 0 {
		return requestState{waitingFor: describeWaits(waits, len(awaited))}
	}
	if len(unanswered) > 0 {
		failures = append(failures, c.unansweredError(unanswered))
	}
	return requestState{pass: sum(passes), err: errors.Join(failures...)}
}

// describeWaits picks one line for all scopes: the first that says more than waitingForAgent, if any does.
func describeWaits(waits []string, scopes int) string {
	line := waitingForAgent
	if i := slices.IndexFunc(waits, func(wait string) bool { return wait != waitingForAgent }); i >= 0 {
		line = waits[i]
	}
	if scopes > 1 {
		line += fmt.Sprintf(" (%d of %d scopes to go)", len(waits), scopes)
	}
	return line
}

// answer returns the pass that a scope's own record has for the request.
func (c *rescanCall) answer(scope record.Status) (_ *record.Pass, answered bool) {
	if c.dryRun {
		return scope.Preview, scope.ObservedPreview == c.id
	}
	return scope.LastPass, scope.ObservedRescan == c.id
}

func (c *rescanCall) hasBegun(scope record.Status) bool {
	if c.dryRun {
		return scope.BegunPreview == c.id
	}
	return scope.InProgress != nil && scope.InProgress.Rescan == c.id
}

// hasFailed reports whether a pass for the request was refused or has failed.
func (c *rescanCall) hasFailed(scope record.Status) bool {
	pass := scope.LastPass
	if c.dryRun || pass == nil || !wasRefusedOrFailed(pass) {
		return false
	}
	isNew := !reflect.DeepEqual(pass, c.before.Of(scope.SubPath).LastPass)
	// A first pass that has changed nothing leaves no inProgress to name the request.
	isForRequest := c.hasBegun(scope) || scope.InProgress == nil
	return isNew && isForRequest
}

// pauseEnds returns when the pause after a scope's last pass lets the requested one begin.
func (c *rescanCall) pauseEnds(scope record.Status) time.Time {
	switch {
	case c.dryRun:
		return scope.NotBefore.Preview.Time
	case scope.Completed == nil: // A first pass answers the request.
		return scope.NotBefore.Automatic.Time
	default:
		return scope.NotBefore.Requested.Time
	}
}

// judge tells how the request stands in one scope. The first case that matches wins.
func (c *rescanCall) judge(scope record.Status, now, lastWork time.Time) requestState {
	pass, answered := c.answer(scope)
	pauseEnds := c.pauseEnds(scope)
	idle := min(now.Sub(lastWork), now.Sub(pauseEnds))
	refusal := c.findWarning(scope, func(w record.Warning) bool { return w.RescanRefused })
	obstacle := c.findWarning(scope, func(w record.Warning) bool {
		return w.Reason == "" && w.State != policy.UpToDate && w.State != policy.Partial
	})
	switch {
	case answered:
		return judgeAnswer(pass)
	case c.hasFailed(scope):
		return requestState{pass: pass, err: fmt.Errorf("the pass did not complete, and the agent will try again. %s", text.Printable(scope.Remedy))}
	case c.hasBegun(scope):
		return requestState{waitingFor: c.describeProgress(scope)}
	case refusal != nil && now.Sub(lastWork) >= refusalTimeout:
		remedy := cmp.Or(refusal.Remedy, "The request stands, and is carried out once a pod with an fsGroup mounts the claim.")
		return requestState{err: fmt.Errorf("%s\n%s", refusal.Cause, remedy)}
	case now.Before(pauseEnds):
		return requestState{waitingFor: fmt.Sprintf("Waiting until %s, when the pause after the last pass over %s ends", pauseEnds.UTC().Format(time.RFC3339), scopeName(scope.SubPath))}
	case obstacle != nil && idle >= warningTimeout:
		return requestState{err: fmt.Errorf("the pass has not begun. For pod %s the state is %s: %s\n%s", obstacle.Pod, obstacle.State, obstacle.Cause, obstacle.Remedy)}
	case idle >= answerTimeout:
		return requestState{err: errUnanswered}
	case scope.InProgress != nil:
		return requestState{waitingFor: "Waiting for an earlier pass over " + scopeName(scope.SubPath)}
	default:
		return requestState{waitingFor: waitingForAgent}
	}
}

func judgeAnswer(pass *record.Pass) requestState {
	switch {
	case pass == nil:
		return requestState{err: errors.New("the request was carried out, but its result is no longer on record")}
	case pass.Failed > 0:
		return requestState{pass: pass, err: fmt.Errorf("%d entries could not be changed", pass.Failed)}
	case wasRefusedOrFailed(pass):
		return requestState{err: errors.New(text.Printable(pass.Message))}
	default:
		return requestState{pass: pass}
	}
}

// findWarning returns the scope's first Warning that matches. It finds none for a dry run, whose refusal is in its result.
func (c *rescanCall) findWarning(scope record.Status, matches func(record.Warning) bool) *record.Warning {
	at := slices.IndexFunc(scope.Warnings, matches)
	if at < 0 || c.dryRun {
		return nil
	}
	return new(scope.Warnings[at].Cleaned())
}

func (c *rescanCall) describeProgress(scope record.Status) string {
	worst, progress := record.Worst(scope.Warnings), scope.InProgress
	switch {
	case worst != nil && (worst.State == policy.Stalled || worst.State == policy.Failed):
		return fmt.Sprintf("%s: %s", worst.State, worst.Cause)
	case !c.dryRun && progress.Entries > 0:
		return fmt.Sprintf("Node %s has checked %d entries in %s", progress.Node, progress.Entries, scopeName(scope.SubPath))
	default:
		return "Waiting for the pass over " + scopeName(scope.SubPath)
	}
}

// unansweredError lists what may keep the agents from answering for some subPaths.
func (c *rescanCall) unansweredError(subPaths []string) error {
	var where string
	if len(subPaths) > 1 {
		where = fmt.Sprintf(" for %s and %d more", scopeName(subPaths[0]), len(subPaths)-1)
	} else if subPaths[0] != "" {
		where = " for " + scopeName(subPaths[0])
	}
	err := fmt.Errorf("%w%s in %s. Either none is running where the claim is mounted, or it leaves this volume alone: "+
		"`kubectl rwx-fsgroup audit -n %s` tells why. A newer request, or the same annotation on the PersistentVolume, also overrides this one",
		errUnanswered, where, answerTimeout, c.claim.Namespace)
	if c.mayNotCount {
		err = fmt.Errorf("%w\nThe agent's settings could not be read. If their claimAnnotations leaves out %s, an admin must set it on the PersistentVolume", err, c.annotation())
	}
	return err
}

func wasRefusedOrFailed(pass *record.Pass) bool {
	result := report.PassResult(pass.Result)
	return result == report.PassRefused || result == report.PassFailed
}
