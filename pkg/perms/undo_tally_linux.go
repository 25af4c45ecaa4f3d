package perms

import (
	"fmt"
	"sync"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/undo"
)

// undoTally gathers what the workers of one undo report, and says when to give up.
type undoTally struct {
	opts UndoOptions

	mu     sync.Mutex
	result UndoResult
}

func (t *undoTally) begin(own, others int) { t.result.Passes, t.result.OtherPasses = own, others }

func (t *undoTally) expect(changes int64) { t.opts.Progress.total.Add(changes) }

func (t *undoTally) alreadyRestored() {
	t.opts.Progress.alreadyRight.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.result.AlreadyRestored++
}

func (t *undoTally) done(done undo.Change, cause UndoCause) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// An entry that is left may still have been restored in part.
	changed := done.Before != done.After || done.AddedACL || done.RemovedACL != 0
	if t.opts.OnRestore != nil && (cause == undo.None || changed) {
		t.opts.OnRestore(done)
	}
	r := &t.result
	if cause == undo.None {
		t.opts.Progress.changed.Add(1)
		r.Restored++
		return
	}
	t.opts.Progress.left.Add(1)
	r.Left++
	r.LeftBy[cause]++
	if len(r.Examples[cause]) < maxExamples {
		r.Examples[cause] = append(r.Examples[cause], done.Path)
	}
}

// failed returns an error once it is plain that the storage will not go along.
func (t *undoTally) failed(path string, err error) error {
	f := Failure{Path: path, Err: err}
	t.opts.Progress.failed.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	r := &t.result
	r.Failed++
	if len(r.Failures) < maxFailures {
		r.Failures = append(r.Failures, f.Error())
	}
	if r.Failed < maxErrors || r.Restored+r.AlreadyRestored > 0 {
		return nil
	}
	return fmt.Errorf("gave up after %d failures and no success, the last at %w", maxErrors, f)
}
