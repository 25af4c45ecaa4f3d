//go:build linux

package maintain

import (
	"sync"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
)

// reporter collects what a scope's watchers have to tell package scope.
type reporter struct {
	// notify has the scope synced, which calls read.
	notify func()

	mu      sync.Mutex
	repairs scope.Repairs
	// delayed is set while a miss waits to be reported, and unread from its report until read is called.
	delayed, unread bool
	reported        time.Time
}

// miss reports a miss, and returns false if one is waiting to be reported already. Each report costs
// a write of the claim's record, so all misses within pause of the last report are reported as one.
func (r *reporter) miss(pause time.Duration) (isNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.delayed {
		return false
	}
	r.delayed = true
	if wait := pause - time.Since(r.reported); wait > 0 {
		time.AfterFunc(wait, r.flush)
	} else {
		r.report()
	}
	return true
}

// flush reports a miss that is being delayed.
func (r *reporter) flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.report()
}

func (r *reporter) report() {
	if r.delayed {
		r.delayed, r.unread, r.reported = false, true, time.Now()
		r.repairs.Missed++
		r.notify()
	}
}

func (r *reporter) countChange() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.repairs.Changed++
	if r.repairs.Changed == 1 { // The record notes only that there were repairs.
		r.notify()
	}
}

func (r *reporter) read() scope.Repairs {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unread = false
	return r.repairs
}

func (r *reporter) hasUnread() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unread
}
