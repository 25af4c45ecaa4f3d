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
	// refusalPatience lets the nodes that can make the pass answer, after one that cannot.
	refusalPatience = 5 * time.Second
	// warningPatience is longer, since a Warning may be about one pod while the pass runs through another.
	warningPatience = 15 * time.Second
	// answerPatience is how long the records may show no work. A running pass writes to them twice as often.
	answerPatience = time.Minute

	waitingForAgent = "Waiting for an agent to take up the request"
)

// errUnanswered is reported once, however many scopes it holds for.
var errUnanswered = errors.New("no agent has taken up the request")

// verdict is how a request stands, in one scope or in all. It has ended unless waitingFor is set.
type verdict struct {
	pass       *record.Pass
	waitingFor string
	err        error
}

// await follows the records until each scope has answered the request, or is known not to.
func (c *rescanCall) await(ctx context.Context) (*record.Pass, error) {
	last, lastWork := c.before, time.Now()
	outcome := verdict{waitingFor: waitingForAgent}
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
func (c *rescanCall) outcome(records record.Records, now, lastWork time.Time) verdict {
	var passes []record.Pass
	var waits []string
	var failures []error
	var unanswered []string
	awaited := c.awaited(records)
	for _, scope := range awaited {
		_, answered := c.answer(scope)
		if coveredByWhole := !c.dryRun && records.Of("").ObservedRescan == c.id; coveredByWhole && !answered {
			continue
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
		telling := waits[max(0, slices.IndexFunc(waits, func(wait string) bool { return wait != waitingForAgent }))]
		if len(awaited) > 1 {
			telling += fmt.Sprintf(" (%d of %d scopes to go)", len(waits), len(awaited))
		}
		return verdict{waitingFor: telling}
	}
	if len(unanswered) > 0 {
		failures = append(failures, c.explainSilence(unanswered))
	}
	return verdict{pass: sum(passes), err: errors.Join(failures...)}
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

// hasFailed reports whether a pass for the request has fallen short. A first pass that has changed nothing leaves no inProgress.
func (c *rescanCall) hasFailed(scope record.Status) bool {
	pass := scope.LastPass
	isNew := pass != nil && !reflect.DeepEqual(pass, c.before.Of(scope.SubPath).LastPass)
	return !c.dryRun && isNew && fellShort(pass) && (c.hasBegun(scope) || scope.InProgress == nil)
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
func (c *rescanCall) judge(scope record.Status, now, lastWork time.Time) verdict {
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
		return verdict{pass: pass, err: fmt.Errorf("the pass did not complete, and the agent will try again. %s", text.Printable(scope.Remedy))}
	case c.hasBegun(scope):
		return verdict{waitingFor: c.describeProgress(scope)}
	case refusal != nil && now.Sub(lastWork) >= refusalPatience:
		remedy := cmp.Or(refusal.Remedy, "The request stands, and is carried out once a pod with an fsGroup mounts the claim.")
		return verdict{err: fmt.Errorf("%s\n%s", refusal.Cause, remedy)}
	case now.Before(pauseEnds):
		return verdict{waitingFor: fmt.Sprintf("Waiting until %s, when the pause after the last pass over %s ends", pauseEnds.UTC().Format(time.RFC3339), scopeName(scope.SubPath))}
	case obstacle != nil && idle >= warningPatience:
		return verdict{err: fmt.Errorf("the pass has not begun. For pod %s the state is %s: %s\n%s", obstacle.Pod, obstacle.State, obstacle.Cause, obstacle.Remedy)}
	case idle >= answerPatience:
		return verdict{err: errUnanswered}
	case scope.InProgress != nil:
		return verdict{waitingFor: "Waiting for an earlier pass over " + scopeName(scope.SubPath)}
	default:
		return verdict{waitingFor: waitingForAgent}
	}
}

func judgeAnswer(pass *record.Pass) verdict {
	switch {
	case pass == nil:
		return verdict{err: errors.New("the request was carried out, but its result is no longer on record")}
	case pass.Failed > 0:
		return verdict{pass: pass, err: fmt.Errorf("%d entries could not be changed", pass.Failed)}
	case fellShort(pass):
		return verdict{err: errors.New(text.Printable(pass.Message))}
	default:
		return verdict{pass: pass}
	}
}

// findWarning finds none for a dry run, whose refusal is an answer like any other.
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

// explainSilence lists what may keep the agents from answering for some subPaths.
func (c *rescanCall) explainSilence(subPaths []string) error {
	var where string
	if len(subPaths) > 1 {
		where = fmt.Sprintf(" for %s and %d more", scopeName(subPaths[0]), len(subPaths)-1)
	} else if subPaths[0] != "" {
		where = " for " + scopeName(subPaths[0])
	}
	err := fmt.Errorf("%w%s in %s. Either none is running where the claim is mounted, or it leaves this volume alone: "+
		"`kubectl rwx-fsgroup audit -n %s` tells why. A newer request, or the same annotation on the PersistentVolume, also overrides this one",
		errUnanswered, where, answerPatience, c.claim.Namespace)
	if c.mayNotCount {
		err = fmt.Errorf("%w\nThe agent's settings could not be read. If their claimAnnotations leaves out %s, an admin must set it on the PersistentVolume", err, c.annotation())
	}
	return err
}

func fellShort(pass *record.Pass) bool {
	result := report.PassResult(pass.Result)
	return result == report.PassRefused || result == report.PassFailed
}
