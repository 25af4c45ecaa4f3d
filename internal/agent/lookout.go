//go:build linux

package agent

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// lookout is what is known of a scope's top directory, and when to look again.
type lookout struct {
	sight *policy.Sight
	at    time.Time // When the call that brought it began.
	// lacksACLs is for a storage that shows it only when one is set.
	lacksACLs bool

	failures int
	err      error // Set from the second failure in a row: a mount on its way out gives one.

	next    time.Time // Zero leaves the next look to the resync.
	routine bool      // The resync has come.
}

func (l *lookout) seenSince(t time.Time) bool { return l.sight != nil && !l.at.Before(t) }

func (l *lookout) lookAgain(at time.Time) { l.next = earlier(l.next, at) }

func (l *lookout) calledFor(now time.Time) bool { return !l.next.IsZero() && !now.Before(l.next) }

// see takes a new sight. After a change, another look follows soon: that is how
// the loser of a race with another node finds out.
func (l *lookout) see(sight policy.Sight, at, now time.Time) {
	if l.lacksACLs && sight.DefaultACL == perms.ACLAbsent {
		sight.DefaultACL = perms.ACLUnsupported
	}
	if l.sight != nil && sight != *l.sight {
		l.lookAgain(now.Add(tick))
	}
	l.sight, l.at, l.failures, l.err = &sight, at, 0, nil
}

// outdate is for when a pass has changed the top in some unknown way.
func (l *lookout) outdate(now time.Time) {
	l.at = now
	l.lookAgain(now)
}

func (l *lookout) fail(err error, now time.Time) {
	if l.failures++; l.failures > 1 {
		l.err = err
	}
	l.lookAgain(now.Add(min(100*time.Millisecond<<min(l.failures, 10), resyncPeriod/3)))
}
