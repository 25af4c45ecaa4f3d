//go:build linux

package scope

import (
	"errors"
	"hash/fnv"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// backoff counts tries in a row, for an exponential back-off: the pause after each is twice the last.
type backoff struct {
	count int
	// err and at are the error and the time of the last try.
	err error
	at  time.Time
}

func (s backoff) plus(err error, now time.Time) backoff { return backoff{s.count + 1, err, now} }

func (s backoff) pause(first, longest time.Duration) time.Duration {
	const maxDoublings = 20 // Enough for any of the limits, and short of an overflow.
	return min(longest, first<<min(max(s.count-1, 0), maxDoublings))
}

func (s backoff) retryAt(first, longest time.Duration) time.Time {
	return s.at.Add(s.pause(first, longest))
}

// failure describes the passes in a row that the storage has refused or failed. Nil is none.
type failure struct {
	backoff
	// result is what the last of them had done when it stopped.
	result perms.Result
	// settings and annotations are as they were then, the latter by PersistentVolume.
	// Whoever changes them may have cured the cause, and need not wait.
	settings    *config.Settings
	annotations map[string]string
}

// failureMemory outlasts the gaps between the pods of a frequent CronJob.
const failureMemory = 10 * time.Minute

func (f *failure) plus(run *Running, facts Facts) *failure {
	next := &failure{result: run.Pass, settings: facts.Settings, annotations: map[string]string{}}
	if f != nil {
		next.backoff = f.backoff
	}
	next.backoff = next.backoff.plus(run.Err, facts.Now)
	for _, mount := range facts.Mounts {
		if mount.Unresolved == nil {
			next.annotations[mount.Request.Volume.Name] = mount.Request.AnnotationsDigest()
		}
	}
	return next
}

func (f *failure) retryAt() time.Time {
	if f == nil {
		return time.Time{}
	}
	return f.backoff.retryAt(time.Second, 6*time.Hour)
}

// forgetAt returns when a scope with no pod may forget the failure, or zero if there is none.
func (f *failure) forgetAt() time.Time {
	if f == nil {
		return time.Time{}
	}
	return f.retryAt().Add(failureMemory)
}

// unlessOver returns nil if the failure no longer counts: the settings or annotations have changed, or another node has made the pass.
func (f *failure) unlessOver(s *state) *failure {
	if f == nil || f.settings != s.Settings {
		return nil
	}
	reannotated := s.anyPod(func(p *pod) bool {
		if p.Unresolved != nil {
			return false
		}
		before, known := f.annotations[p.Request.Volume.Name]
		return known && before != p.Request.AnnotationsDigest()
	})
	doneElsewhere := !anythingIsDue(s) && s.anyPod(func(p *pod) bool { return p.mayRescan() && p.record.Loaded })
	if reannotated || doneElsewhere {
		return nil
	}
	return f
}

func anythingIsDue(s *state) bool {
	return s.anyPod(func(p *pod) bool { return p.due != notDue })
}

// obstacle is what has kept the last passes from beginning: another node's Lease, the API, or other pods. Nil is none.
type obstacle struct {
	backoff
	// otherUsers is set if they stood in the way. No watch tells when they leave, so each try lists them again.
	otherUsers *policy.OtherUsers
}

func (o *obstacle) plus(run *Running, now time.Time) *obstacle {
	next := &obstacle{}
	if !run.LackedAPI() {
		next.otherUsers = run.OtherUsers
	}
	if o != nil && (o.otherUsers == nil) == (next.otherUsers == nil) {
		next.backoff = o.backoff
	}
	next.backoff = next.backoff.plus(run.Err, now)
	return next
}

// retryAt returns when a pass may be tried again, or zero if the obstacle is not in its way.
func (o *obstacle) retryAt(s *state, d duePass) time.Time {
	switch {
	case o == nil:
		return time.Time{}
	case o.otherUsers == nil && (d.kind.Walks() || policy.NeedsPods(s.top.Observation, d.via.decision.Target)):
		pause := o.pause(500*time.Millisecond, 8*time.Second)
		return o.at.Add(pause + jitter(pause, s.Node, o.at))
	case o.otherUsers == nil:
		return time.Time{}
	case d.via.blocked && d.via.Since.After(o.at): // A new pod may have replaced the one that stood in the way.
		return time.Time{}
	case d.via.blocked, d.kind == executor.Preview:
		return o.backoff.retryAt(2*time.Second, 2*time.Minute)
	default:
		return time.Time{}
	}
}

// jitter returns a part of a pause that differs from node to node, so that those which wait for one Lease drift apart.
func jitter(pause time.Duration, node string, at time.Time) time.Duration {
	hash := fnv.New64a()
	hash.Write([]byte(node + at.String()))
	return time.Duration(hash.Sum64() % uint64(pause))
}

// leaseHeld returns who has the Lease, if another node is known to.
func (o *obstacle) leaseHeld() *cluster.HeldError {
	if o == nil {
		return nil
	}
	held, _ := errors.AsType[*cluster.HeldError](o.err)
	return held
}

// apiErr returns the error, if it is the API that has failed.
func (o *obstacle) apiErr() error {
	if o == nil || o.otherUsers != nil || o.leaseHeld() != nil {
		return nil
	}
	return o.err
}

// unlessOver returns nil once nothing is due that it could stand in the way of, or a walk has got past it.
func (o *obstacle) unlessOver(s *state) *obstacle {
	if o == nil {
		return nil
	}
	previewIsDue := s.anyPod(func(p *pod) bool { return p.isDecided() && p.hasNewPreview() })
	walkHasBegun := s.Below != nil && s.Below.Kind.Walks() && s.Below.Writing
	// The Lease and the API are in every walk's way. Other pods are only in the way of the walk that they have blocked.
	gotPast := walkHasBegun && (o.otherUsers == nil || s.Below.WasBlocked)
	if gotPast || !anythingIsDue(s) && !previewIsDue {
		return nil
	}
	return o
}

// nextWake returns the first time still to come at which anything in this package may turn out otherwise, or zero.
func nextWake(s *state) time.Time {
	times := []time.Time{nextProbe(s), nextRoutineCheck(s), s.check.retryAt()}
	if len(s.pods) == 0 { // The pauses outlive the pods, or a CronJob could keep the agent at work.
		times = append(times, s.failure.forgetAt(), s.lastWalk.Add(record.ShortestPause), s.repairs.forgetAt(s.Now))
	}
	for _, d := range duePasses(s) {
		times = append(times, d.notBefore(s))
	}
	for _, p := range s.pods {
		switch {
		case p.Unresolved != nil:
			times = append(times, p.Since.Add(unresolvedGrace))
		case p.Request.Pod.Starting && probesTop(s, p):
			times = append(times, p.startEnds().Add(initWait))
		}
		if p.isDecided() && rescansPeriodically(s, p) {
			times = append(times, periodicRescanAt(s, p))
		}
		if p.answersRequests() && p.hasNewPreview() {
			times = append(times, s.ChangedAt.Add(previewWait))
		}
	}
	return earliest(slices.DeleteFunc(times, func(at time.Time) bool { return !at.After(s.Now) })...)
}

// hasCome reports whether a time has been reached. The zero time stands for never.
func hasCome(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// earliest returns the first of some times, of which a zero one stands for never.
func earliest(times ...time.Time) (first time.Time) {
	for _, at := range times {
		if !at.IsZero() && (first.IsZero() || at.Before(first)) {
			first = at
		}
	}
	return first
}
