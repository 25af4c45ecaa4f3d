package record

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"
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

func (e *entry) migrationIsDue() bool {
	return e.hasLegacy() && time.Since(e.migrated) >= migrationSpacing
}

func (s *Store) migrateSoon(ref Ref) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[ref.key()]; e.hasLegacy() {
		s.queue.AddAfter(ref.key(), migrationSpacing-time.Since(e.migrated))
	}
}

// migrate reads a whole volume's record, moves its legacy fields to the scopes' own records,
// and returns it. They are dropped last, so a migration that is cut short loses nothing.
func (s *Store) migrate(ctx context.Context, root Ref) (current stored, err error) {
	isConflict := func(err error) bool { return errors.Is(err, cluster.ErrRecordChanged) }
	err = retry.OnError(retry.DefaultRetry, isConflict, func() (err error) {
		if current, err = s.get(ctx, root); err != nil || !current.status.hasLegacy() {
			return err
		}
		old := current.status
		if err := s.absorbSubPaths(ctx, root.Claim, old); err != nil {
			return err
		}
		if current, err = s.put(ctx, root, current, absorb(old, ""), dropLegacy()); err == nil {
			s.noteMigration(root)
		}
		return err
	})
	return current, err
}

func (s *Store) absorbSubPaths(ctx context.Context, claim *cluster.Claim, old Status) error {
	for _, subPath := range old.legacySubPaths() {
		if _, err := s.Update(ctx, Ref{claim, subPath}, absorb(old, subPath)); err != nil {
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

// saved is records/UID.json in the state directory. An older agent wrote one for each claim whose
// record held a Warning of its node, or had no room for all of its subPaths.
type saved struct {
	Version   int       `json:"version"`
	UID       types.UID `json:"uid"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Overflow  struct {
		Scopes []LegacyScope  `json:"scopes"`
		Served []LegacyServed `json:"served"`
	} `json:"overflow"`
}

// maxSavedSize is more than such a file has with the 1,024 subPaths that it may hold.
const maxSavedSize = 8 << 20

// migrateSaved moves those files into records, and removes them. One that cannot be read is left, and named.
func (s *Store) migrateSaved() error {
	dir := filepath.Join(s.StateDir, "records")
	paths, _ := filepath.Glob(filepath.Join(dir, "*.json")) // Only a bad pattern is an error.
	for _, path := range paths {
		file, err := readSaved(path)
		if err != nil {
			s.Log.Warn("A file of an earlier release is ignored", "file", path, "error", err)
			continue
		}
		claim := &cluster.Claim{UID: file.UID, Namespace: file.Namespace, Name: file.Name}
		if _, err = s.migrate(s.ctx, Ref{Claim: claim}); err == nil {
			err = s.absorbSubPaths(s.ctx, claim, Status{Legacy: Legacy{SubPaths: file.Overflow.Scopes, Served: file.Overflow.Served}})
		}
		if err != nil && !errors.Is(err, cluster.ErrClaimGone) {
			return err
		}
		if err := os.Remove(path); err != nil {
			s.Log.Warn("A migrated file cannot be removed", "error", err)
		}
	}
	_ = os.Remove(dir) // It stays if it is not empty.
	return nil
}

func readSaved(path string) (file saved, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return file, err
	}
	if info.Size() > maxSavedSize {
		return file, fmt.Errorf("it has %d bytes, over the limit of %d MiB", info.Size(), maxSavedSize>>20)
	}
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &file)
	}
	if err == nil && (file.Version != 1 || file.UID == "" || file.Namespace == "" || file.Name == "") {
		err = errors.New("it is not of version 1, or names no claim")
	}
	return file, err
}
