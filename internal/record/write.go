package record

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

const (
	// writers is how many queued records are written at a time.
	writers = 4
	// writeSpacing keeps a Warning that comes and goes from costing more than a few writes a second.
	writeSpacing = 250 * time.Millisecond
	// maxRejections is how often a quota or a webhook may refuse the record of a scope that has left the node.
	maxRejections = 20
)

// Update applies edits to a record and writes it, again after each conflict. It
// returns the status that the API then has. Edits that change nothing cost no write.
func (s *Store) Update(ctx context.Context, ref Ref, edits ...Edit) (Status, error) {
	s.mu.Lock()
	e := s.entries[ref.key()]
	current, err := e.current()
	cached := err == nil && e.isWatched() && !e.lastUpdateFailed // An edit may change nothing only because the record is out of date.
	s.mu.Unlock()

	conflicts := wait.Backoff{Duration: 10 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 8}
	isConflict := func(err error) bool { return errors.Is(err, cluster.ErrRecordChanged) && ctx.Err() == nil }
	err = retry.OnError(conflicts, isConflict, func() (err error) {
		if !cached {
			if current, err = s.get(ctx, ref); err != nil {
				return err
			}
		}
		cached = false
		current, err = s.put(ctx, ref, current, edits...)
		return err
	})
	if e != nil {
		s.mu.Lock()
		e.lastUpdateFailed = err != nil
		s.mu.Unlock()
	}
	if err != nil && ctx.Err() == nil {
		s.Failed()
	}
	return current.status, err
}

func (s *Store) get(ctx context.Context, ref Ref) (stored, error) {
	raw, err := s.Client.GetRecord(ctx, ref.Claim.Namespace, ref.ObjectName())
	if err != nil {
		return stored{}, err
	}
	record := decode(ref, raw)
	s.remember(ref, record)
	return record, record.err
}

// put writes the edited record in place of old, if that is still the newest.
func (s *Store) put(ctx context.Context, ref Ref, old stored, edits ...Edit) (stored, error) {
	status := old.status
	for _, edit := range edits {
		status = status.With(edit)
	}
	if status = status.bounded(); same(status, old.status.bounded()) {
		return old, nil
	}
	// A subPathExpr may give each pod a subPath of its own, and each of them a Warning.
	if ref.SubPath != "" && len(status.Warnings) == 0 && !status.hasHistory() {
		return stored{}, s.Client.DeleteRecord(ctx, old.object)
	}
	return s.write(ctx, ref, old, status)
}

func (s *Store) write(ctx context.Context, ref Ref, old stored, status Status) (stored, error) {
	object := &cluster.RawRecord{}
	if old.object != nil {
		object.ObjectMeta = old.object.ObjectMeta
	}
	status.SubPath = ref.SubPath
	object.Name, object.Labels = ref.ObjectName(), ref.labels(object.Labels, status)
	object.Status = encode(status.summarized(ref.Claim, time.Now()))
	raw, err := s.Client.PutRecord(ctx, ref.Claim, object)
	if err != nil {
		return old, err
	}
	written := decode(ref, raw)
	s.remember(ref, written)
	return written, written.err
}

// Queue has an edit written soon, and tried until it is. It does not block.
func (s *Store) Queue(ref Ref, edit Edit) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.enqueue(s.entry(ref), edit)
}

func (s *Store) enqueue(e *entry, edit Edit) {
	waits := len(e.edits) > 0 // It is in the queue already, perhaps after a failure, whose pause must stand.
	e.edits = append(without(e.edits, func(old *Edit) bool { return old.topic == edit.topic }), &edit)
	if !waits {
		s.queue.AddAfter(e.ref.key(), writeSpacing-time.Since(e.written))
	}
}

// writeQueued migrates and writes the records in the queue, until that is shut down.
func (s *Store) writeQueued() {
	for {
		key, shutDown := s.queue.Get()
		if shutDown {
			return
		}
		migrationErr, err := s.migrateIfDue(s.ctx, key), s.flush(s.ctx, key)
		if cluster.IsRejection(err) && s.queue.NumRequeues(key) >= maxRejections && s.abandon(key) {
			s.Log.Warn("A record is refused, and its last changes are given up", "error", err)
			err = nil
		}
		if err := errors.Join(migrationErr, err); err != nil {
			s.Log.Debug("A record cannot be written yet", "error", err)
			s.queue.AddRateLimited(key)
		} else {
			s.queue.Forget(key)
		}
		s.queue.Done(key)
	}
}

// abandon drops the queued edits of a record, unless it is followed.
func (s *Store) abandon(key key) (dropped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[key]; e != nil && len(e.followers) > 0 {
		return false
	}
	delete(s.entries, key)
	return true
}

// flush writes a record's queued edits.
func (s *Store) flush(ctx context.Context, key key) error {
	s.mu.Lock()
	e := s.entries[key]
	idle := e == nil || len(e.edits) == 0
	s.mu.Unlock()
	if idle {
		return nil
	}
	select {
	case e.flushing <- struct{}{}:
		defer func() { <-e.flushing }()
	case <-ctx.Done():
		return fmt.Errorf("waiting for an earlier write of %s: %w", e.ref.ObjectName(), ctx.Err())
	}
	s.mu.Lock()
	taken := slices.Clone(e.edits)
	s.mu.Unlock()

	var err error
	if len(taken) > 0 {
		edits := make([]Edit, len(taken))
		for i, edit := range taken {
			edits[i] = *edit
		}
		_, err = s.Update(ctx, e.ref, edits...)
	}
	if err != nil && !errors.Is(err, cluster.ErrClaimGone) {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	e.edits, e.written = without(e.edits, func(edit *Edit) bool { return slices.Contains(taken, edit) }), time.Now()
	if len(e.edits) > 0 {
		s.queue.AddAfter(key, writeSpacing)
	}
	if s.entries[key] == e {
		s.dropIfUnused(e)
	}
	return nil
}

// Close makes one last try at the edits that are still queued. It is for after the Store's context has ended.
func (s *Store) Close(ctx context.Context) {
	s.writers.Wait()
	s.mu.Lock()
	keys := slices.Collect(maps.Keys(s.entries))
	s.mu.Unlock()
	for _, key := range keys {
		if err := s.flush(ctx, key); err != nil {
			s.Log.Warn("A record was not written before the exit", "error", err)
		}
	}
}
