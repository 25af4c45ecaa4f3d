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
	silence    time.Duration // As of the last reading.
}

// start runs work, and calls ended after that.
func (e *errand) start(ctx context.Context, via *use, ended func(), work func(context.Context)) {
	e.via, e.began, e.lastAnswer, e.done = via, time.Now(), time.Now(), make(chan struct{})
	ctx, e.stop = context.WithCancelCause(ctx)
	go func() {
		work(ctx)
		e.stop(nil)
		close(e.done)
		ended()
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

// takeReading notes whether the storage has answered since the last one.
func (e *errand) takeReading(now time.Time) {
	if answers := e.progress.Calls(); answers != e.answers {
		e.answers, e.lastAnswer = answers, now
	}
	e.silence = now.Sub(e.lastAnswer)
}

func (e *errand) moving() bool  { return e.silence < 2*tick }
func (e *errand) stalled() bool { return e.silence > stallAfter }
