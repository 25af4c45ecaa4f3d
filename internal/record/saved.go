package record

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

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

	path     string
	modified time.Time
	// failed says that a try at its migration has failed, and was logged.
	failed bool
}

// maxSavedSize is more than such a file has with the 1,024 subPaths that it may hold.
const maxSavedSize = 8 << 20

// readSavedFiles returns the state directory's. One that cannot be read is left, and named.
func readSavedFiles(stateDir string, log *slog.Logger) (files []saved) {
	if stateDir == "" {
		return nil
	}
	dir := filepath.Join(stateDir, "records")
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("The files of an earlier release are ignored", "error", err)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if filepath.Ext(path) != ".json" {
			continue
		}
		if file, err := readSaved(path); err != nil {
			log.Warn("A file of an earlier release is ignored", "file", path, "error", err)
		} else {
			files = append(files, file)
		}
	}
	return files
}

func readSaved(path string) (saved, error) {
	info, err := os.Stat(path)
	if err != nil {
		return saved{}, err
	}
	if info.Size() > maxSavedSize {
		return saved{}, fmt.Errorf("it has %d bytes, over the limit of %d MiB", info.Size(), maxSavedSize>>20)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return saved{}, err
	}
	file := saved{path: path, modified: info.ModTime()}
	if err := json.Unmarshal(content, &file); err != nil {
		return saved{}, err
	}
	namesClaim := file.UID != "" && file.Namespace != "" && file.Name != ""
	if file.Version != 1 || !namesClaim {
		return saved{}, errors.New("it is not of version 1, or names no claim")
	}
	return file, nil
}

// migrateSaved moves files into records, and removes them. It returns those that must be tried again.
func (s *Store) migrateSaved(files []saved) (left []saved) {
	for _, file := range files {
		claim := &cluster.Claim{UID: file.UID, Namespace: file.Namespace, Name: file.Name}
		_, err := s.migrate(s.ctx, Ref{Claim: claim})
		if err == nil {
			overflow := Status{Legacy: Legacy{SubPaths: file.Overflow.Scopes, Served: file.Overflow.Served}}
			err = s.absorbSubPaths(s.ctx, claim, overflow, file.modified)
		}
		if err != nil && !errors.Is(err, cluster.ErrClaimGone) {
			if !file.failed && s.ctx.Err() == nil {
				s.Log.Warn("A file of an earlier release cannot be migrated yet", "file", file.path, "error", err)
			}
			file.failed = true
			left = append(left, file)
			continue
		}
		if err := os.Remove(file.path); err != nil {
			s.Log.Warn("A migrated file cannot be removed", "error", err)
		}
		_ = os.Remove(filepath.Dir(file.path)) // It stays if it is not empty.
	}
	return left
}
