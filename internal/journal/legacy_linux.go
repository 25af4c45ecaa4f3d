package journal

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Agents that made no VolumeOwnershipPass named their journals SCOPE.N.SUFFIX, where N rises with time.
const (
	suffixLegacy       = ".journal"
	suffixLegacyUpkeep = ".upkeep"
	// legacySpareDir held empty files, to be renamed on a disk that had no inode left.
	legacySpareDir = "spare"
)

// legacyGap reads the suffix of an empty file that says why some of a scope's changes are not on record.
func legacyGap(suffix string) string {
	return map[string]string{
		".outgrown":  "a pass outgrew journalMaxSize",
		".dropped":   "the journal of a pass was dropped to stay within journalMaxSize",
		".unwritten": "a journal could not be written",
	}[suffix]
}

// LegacyFiles are such an agent's journals of one scope.
type LegacyFiles struct {
	// Paths has the oldest first. Journals that are marked as undone are left out, unless all are.
	Paths []string
	// Gap says why some of the scope's changes are in none of them, if that is known.
	Gap string
	// FirstNotUndone is when the oldest that is not undone was last written, or a gap was noted. It is zero without either.
	FirstNotUndone time.Time

	// markers are the files without a change that Gap comes from.
	markers []string
}

// FindLegacy returns the files in a store's directory that have one of a scope's IDs. From and until,
// where they are set, leave out the journals that were last written before the one, or since the other.
func FindLegacy(dir string, scopeIDs []string, from, until time.Time) (found LegacyFiles, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return found, err
	}
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool {
		scope, serial := splitLegacyName(entry.Name())
		return serial == 0 || !slices.Contains(scopeIDs, scope) || !entry.Type().IsRegular()
	})
	slices.SortFunc(entries, func(a, b fs.DirEntry) int {
		_, x := splitLegacyName(a.Name())
		_, y := splitLegacyName(b.Name())
		return cmp.Compare(x, y)
	})
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return found, err
		}
		const tick = 10 * time.Millisecond // A file's time may lag the clock by one tick of the kernel's.
		written := info.ModTime().Add(tick)
		isInRange := written.After(from) && (until.IsZero() || !written.After(until))
		path, suffix := filepath.Join(dir, entry.Name()), filepath.Ext(entry.Name())
		isJournal := suffix == suffixLegacy || suffix == suffixLegacyUpkeep || suffix == suffixUndone
		switch {
		case legacyGap(suffix) != "":
			found.Gap = legacyGap(suffix)
			found.markers = append(found.markers, path)
		case !isInRange, !isJournal:
			continue
		case info.Size() <= int64(len(header)):
			found.Gap = "a journal is empty"
			found.markers = append(found.markers, path)
		default:
			found.Paths = append(found.Paths, path)
		}
		if suffix != suffixUndone && found.FirstNotUndone.IsZero() {
			found.FirstNotUndone = info.ModTime()
		}
	}
	if !found.FirstNotUndone.IsZero() {
		found.Paths = slices.DeleteFunc(found.Paths, func(path string) bool { return filepath.Ext(path) == suffixUndone })
	}
	return found, nil
}

// splitLegacyName returns the serial 0 for any other name.
func splitLegacyName(name string) (scope string, serial uint64) {
	scope, rest, _ := strings.Cut(name, ".")
	number, _, _ := strings.Cut(rest, ".")
	serial, _ = strconv.ParseUint(number, 10, 63)
	return scope, serial
}

// Dir returns the store's directory.
func (s *Store) Dir() string { return s.dir }

// RetireLegacy marks as undone the files of a pass that is undone, or on record as lost. It leaves
// a journal whose name has another ID than scopeID as it is, since that may be another volume's.
func (s *Store) RetireLegacy(files LegacyFiles, scopeID string) {
	for _, path := range files.Paths {
		if name := filepath.Base(path); strings.HasPrefix(name, scopeID+".") {
			s.rename(name, strings.TrimSuffix(name, filepath.Ext(name))+suffixUndone)
		}
	}
	for _, marker := range files.markers {
		_ = os.Remove(marker)
	}
}
