//go:build linux

package executor

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Run is an operation that has been started. Its goroutine may never come back.
type Run struct {
	executor *Executor
	op       *Operation
	storage  Storage
	stop     context.CancelCauseFunc
	// A walk has a share of the budget, and an operation at the top its volume's.
	share         *share
	volume        *volumeBudget
	leaseReleased func()

	watchdog *watchdog

	writing, curing, pastShortCheck atomic.Bool
	curable                         atomic.Pointer[[]perms.Finding]
	// result is the goroutine's until done is closed.
	result Report
	done   chan struct{}
}

// Stop asks the operation to end, with cause as its error.
func (r *Run) Stop(cause error) { r.stop(cause) }

// Operation returns what was started.
func (r *Run) Operation() *Operation { return r.op }

// Done is closed when the operation has ended.
func (r *Run) Done() <-chan struct{} { return r.done }

// Report says how the operation stands.
func (r *Run) Report() Report {
	var report Report
	select {
	case <-r.done:
		report = r.result
	default:
		report.Silence = r.watchdog.lastSilence()
	}
	report.Progress, _ = r.storage.Progress()
	report.Writing, report.Curing, report.PastShortCheck = r.writing.Load(), r.curing.Load(), r.pastShortCheck.Load()
	if curable := r.curable.Load(); curable != nil {
		report.Curable = *curable
	}
	return report
}

func (r *Run) end(err error) {
	r.result.Ended, r.result.Err = true, err
	r.stop(nil)
	r.leaseReleased()
	r.watchdog.stop()
	close(r.done)
	r.executor.Changed(r.op.Via.Key)
}

// askAPI makes requests to the API server, and wraps their error in one of those that Report.LackedAPI knows.
func (r *Run) askAPI(failure error, requests func() error) error {
	defer r.watchdog.pause()()
	if err := requests(); err != nil {
		return fmt.Errorf("%w: %w", failure, err)
	}
	return nil
}

func (r *Run) updateRecord(ctx context.Context, ref record.Ref, edits ...record.Edit) error {
	return r.askAPI(ErrNoRecord, func() error {
		_, err := r.executor.Records.Update(ctx, ref, edits...)
		return err
	})
}
