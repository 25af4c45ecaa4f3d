//go:build linux

package agent

import (
	"context"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// stallAfter is how long a storage may be silent before its scope is Stalled.
const stallAfter = 10 * time.Second

// errand is a goroutine that has gone into a volume, and may never come back.
// Whatever it writes is the loop's to read only once it has ended.
type errand struct {
	via      *use
	began    time.Time
	stop     context.CancelCauseFunc
	done     chan struct{}
	progress perms.Progress

	answers    int64
	lastAnswer time.Time
}

// start runs work, which reports whether the loop has anything to learn from it.
func (e *errand) start(ctx context.Context, via *use, wake func(), work func(context.Context) (news bool)) {
	e.via, e.began, e.lastAnswer, e.done = via, time.Now(), time.Now(), make(chan struct{})
	ctx, e.stop = context.WithCancelCause(ctx)
	go func() {
		news := work(ctx)
		e.stop(nil)
		close(e.done)
		if news {
			wake()
		}
	}()
}

func (e *errand) ended() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

func (e *errand) endsWithin(ctx context.Context, limit time.Duration) bool {
	select {
	case <-e.done:
	case <-ctx.Done():
	case <-time.After(limit):
	}
	return e.ended()
}

// silence returns how long the storage has not answered.
func (e *errand) silence(now time.Time) time.Duration {
	if answers := e.progress.Calls(); answers != e.answers || e.ended() {
		e.answers, e.lastAnswer = answers, now
	}
	return now.Sub(e.lastAnswer)
}
