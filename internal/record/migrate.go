package record

import (
	"context"
	"errors"
	"time"

	"k8s.io/client-go/util/retry"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// During a rollout an older agent writes the legacy fields again whenever it misses them,
// and erases the others. So ordinary writes keep those fields, and a node migrates a record
// only before a pass and once in each migrationSpacing. Or the two would write in turn without end.
const migrationSpacing = time.Minute

func (e *entry) hasLegacy() bool {
	current, err := e.current()
	return err == nil && current.status.hasLegacy()
}

func (s *Store) migrateSoon(ref Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scheduleMigration(s.entries[ref.key()])
}

func (s *Store) scheduleMigration(e *entry) {
	if e.hasLegacy() {
		s.queue.AddAfter(e.ref.key(), migrationSpacing-time.Since(e.migrated))
	}
}

// migrateIfDue migrates a record that a writer has taken from the queue, if its time has come, and tells its followers.
func (s *Store) migrateIfDue(ctx context.Context, key key) error {
	s.mu.Lock()
	e := s.entries[key]
	due := e.hasLegacy() && time.Since(e.migrated) >= migrationSpacing
	if !due { // The queue keeps only a key's earliest time, which may have been an edit's.
		s.scheduleMigration(e)
	}
	s.mu.Unlock()
	if !due {
		return nil
	}

	_, err := s.migrate(ctx, e.ref)
	s.mu.Lock()
	e.migrationErr = err
	s.mu.Unlock()
	s.changed(e.ref)
	if errors.Is(err, cluster.ErrClaimGone) {
		return nil
	}
	return err
}

// migrate reads a whole volume's record, moves its legacy fields to the scopes' own records,
// and returns it. They are dropped last, so a migration that is cut short loses nothing.
func (s *Store) migrate(ctx context.Context, root Ref) (current stored, err error) {
	isConflict := func(err error) bool { return errors.Is(err, cluster.ErrRecordChanged) }
	err = retry.OnError(retry.DefaultRetry, isConflict, func() (err error) {
		asOf := time.Now()
		if current, err = s.get(ctx, root); err != nil || !current.status.hasLegacy() {
			return err
		}
		old := current.status
		if err := s.absorbSubPaths(ctx, root.Claim, old, asOf); err != nil {
			return err
		}
		if current, err = s.put(ctx, root, current, absorb(old, "", asOf), dropLegacy()); err == nil {
			s.noteMigration(root)
		}
		return err
	})
	return current, err
}

func (s *Store) absorbSubPaths(ctx context.Context, claim *cluster.Claim, old Status, asOf time.Time) error {
	for _, subPath := range old.legacySubPaths() {
		if _, err := s.Update(ctx, Ref{claim, subPath}, absorb(old, subPath, asOf)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) noteMigration(root Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[root.key()]; e != nil {
		e.migrated = time.Now()
	}
}
