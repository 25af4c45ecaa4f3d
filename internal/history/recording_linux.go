package history

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Recording is a pass that runs. It has neither a journal nor an object until its first change.
type Recording struct {
	keeper *Keeper
	pass   Pass
	// writer is nil under journalMaxSize: 0.
	writer *journal.Writer
	// asked says that the object may exist, and created that it does.
	asked, created bool
}

// Begin starts to record a pass. earlier is all the passes that overlap its scope.
func (k *Keeper) Begin(pass Pass, earlier Passes) *Recording {
	now := time.Now()
	pass.Node, pass.Started = k.Node, metav1.NewTime(now)
	pass.Order = max(pass.Order, earlier.nextOrder(now))
	pass.Journal.Location = None
	r := &Recording{keeper: k, pass: pass}
	if !k.Journals.IsOff() {
		r.pass.Journal.Location = OnNode
		r.writer = k.Journals.Begin(pass.Name, k.sizeOfEarlierParts(append(earlier.Of(pass.Path()), pass)))
	}
	return r
}

// sizeOfEarlierParts returns the disk space of the journals of the interrupted passes that the
// last of ofScope resumes. Those that are copied do not count, since the store may drop them.
func (k *Keeper) sizeOfEarlierParts(ofScope Passes) (size int64) {
	groups := ofScope.wholePasses()
	for _, part := range groups[len(groups)-1] {
		if onDisk, err := k.Journals.Size(part.Name); err == nil && part.Journal.Location == OnNode {
			size += journal.OnDisk(onDisk)
		}
	}
	return size
}

// Append writes a batch of changes to the journal, before they are made. The error wraps journal.ErrUnwritten.
func (r *Recording) Append(batch []perms.Change) error {
	if r.writer == nil {
		return nil
	}
	return r.writer.Append(batch)
}

// HasObject reports whether Create has succeeded.
func (r *Recording) HasObject() bool { return r.created }

// Create makes the pass's object. It is called between the first Append and the first change.
func (r *Recording) Create(ctx context.Context) error {
	k := r.keeper
	k.mu.Lock()
	k.unended[r.pass.Name] = nil
	k.mu.Unlock()
	err := k.Create(ctx, r.pass)
	r.asked, r.created = true, err == nil
	return err
}

// Close waits until the journal is on the disk. The error wraps journal.ErrUnwritten.
func (r *Recording) Close() error {
	if r.writer == nil {
		return nil
	}
	return r.writer.Close()
}

// End writes the outcome to the API, after Close. If the API does not answer, the Keeper goes on trying.
func (r *Recording) End(ctx context.Context, outcome Outcome, changedNothing bool) {
	k := r.keeper
	if !r.asked {
		k.Journals.Remove(r.pass.Name)
		return
	}
	end := ending{pass: r.pass, Outcome: outcome, at: time.Now(), changedNothing: changedNothing || !r.created}
	if err := k.end(ctx, end); err != nil {
		k.mu.Lock()
		k.unended[r.pass.Name] = &end
		k.mu.Unlock()
		k.Failed()
		k.queue.Add(struct{}{})
	}
}
