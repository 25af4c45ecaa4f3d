package history

import (
	"context"
	"fmt"
	"os"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// Source is the journal that an undo of one pass goes by.
type Source struct {
	*journal.Journal
	// Gap says which of the pass's changes it lacks, if any.
	Gap string

	legacy journal.LegacyFiles
}

// Open returns the journal of a pass, for a tree whose top is the subPath mount. It prefers the
// node's own file, since the copy restores no set-ID bits or capabilities. It takes the copy if
// that file is missing, damaged or cut off. The caller closes the Source.
func (k *Keeper) Open(ctx context.Context, pass Pass, mount string) (*Source, error) {
	if !record.Within(pass.Path(), mount) {
		return nil, fmt.Errorf("pass %s lies outside the mount", pass.Name)
	}
	source, err := k.openOwn(ctx, pass)
	isWhole := err == nil && source.Gap == ""
	if !isWhole && pass.Journal.Location == Copied {
		if err == nil {
			source.Close()
		}
		source, err = openCopy(ctx, pass)
	}
	if err != nil {
		return nil, fmt.Errorf("pass %s: %w", pass.Name, err)
	}
	var except []string
	for _, undone := range pass.Undo.Within {
		except = append(except, record.Relative(undone.Path(), mount))
	}
	for i := range source.Records {
		source.Records[i].At, source.Records[i].Except = record.Relative(pass.Path(), mount), except
	}
	return source, nil
}

func openCopy(ctx context.Context, pass Pass) (*Source, error) {
	decoded, err := journal.Decode(ctx, pass.Journal.Copy)
	if err != nil {
		return nil, err
	}
	return &Source{Journal: decoded, Gap: gapOf(pass, decoded, int64(len(pass.Journal.Copy)))}, nil
}

func (k *Keeper) openOwn(ctx context.Context, pass Pass) (*Source, error) {
	paths, files, err := k.ownFiles(pass)
	if err != nil {
		return nil, err
	}
	legacy := pass.Journal.Legacy
	if legacy != nil && !legacy.Tried && files.FirstNotUndone.IsZero() {
		paths = nil // The older agent has undone them itself, during the rollout.
	}
	opened, err := journal.Open(ctx, paths...)
	if err != nil {
		return nil, err
	}
	source := &Source{Journal: opened, Gap: files.Gap, legacy: files}
	switch {
	case legacy == nil:
		var size int64
		if info, err := os.Stat(paths[0]); err == nil {
			size = info.Size()
		}
		source.Gap = gapOf(pass, opened, size)
	case legacy.Gap && source.Gap == "":
		source.Gap = "a pass could not write all of its journal"
	}
	return source, nil
}

// ownFiles returns the files of a pass on this node. The error may be journal.ErrNoJournal.
func (k *Keeper) ownFiles(pass Pass) (paths []string, legacy journal.LegacyFiles, err error) {
	if pass.Node != k.Node {
		return nil, legacy, journal.ErrNoJournal
	}
	if listed := pass.Journal.Legacy; listed != nil {
		legacy, err = journal.FindLegacy(k.Journals.Dir(), listed.ScopeIDs, listed.From.Time, listed.Until.Time)
		if err == nil && len(legacy.Paths) == 0 {
			err = journal.ErrNoJournal
		}
		return legacy.Paths, legacy, err
	}
	path, _, err := journal.Locate(k.Journals.Dir(), pass.Name)
	return []string{path}, legacy, err
}

// gapOf says what a journal of the given size lacks, by what the pass's object has noted. It is empty for a whole one.
func gapOf(pass Pass, found *journal.Journal, size int64) string {
	counts := fmt.Sprintf("has %d changes where the pass made %d", found.Count(), pass.Changed)
	lacksEnd := len(found.Records) == 0 || found.Unended() > 0
	switch {
	case size < pass.Journal.Size:
		return fmt.Sprintf("its journal is cut off after %d of %d bytes, and %s", size, pass.Journal.Size, counts)
	case lacksEnd && found.Count() < pass.Changed: // It was cut before its size was noted, as during an outage of the API.
		return "its journal is cut off, and " + counts
	}
	return ""
}

// Undone is what one undo has done with a pass.
type Undone struct {
	// Dir is the directory of the volume that it was limited to.
	Dir string
	// Shortfall and Held are as in [Undo].
	Shortfall string
	Held      []Claim
}

// MarkUndone keeps a pass from being undone in that directory again.
func (k *Keeper) MarkUndone(ctx context.Context, pass Pass, source *Source, undone Undone) error {
	isDone := record.Within(pass.Path(), undone.Dir)
	err := k.Update(ctx, pass, func(s *Status) {
		s.Undo.Node, s.Undo.At, s.Undo.Held = k.Node, metav1.Now(), undone.Held
		if undone.Shortfall != "" {
			s.Undo.Shortfall = undone.Shortfall
		}
		if !isDone {
			s.Undo.Within = append(slices.Clip(s.Undo.Within), record.DirOf(undone.Dir))
			return
		}
		s.Undo.Done, s.Undo.Within = true, nil
		if roomFor(int64(len(s.Journal.Copy))) > 0 { // The claim's next passes need the room more.
			s.Journal.Location, s.Journal.Copy = OnNode, nil
		}
	})
	if err != nil || !isDone {
		return err
	}
	if legacy := pass.Journal.Legacy; legacy != nil && len(legacy.ScopeIDs) > 0 {
		k.Journals.RetireLegacy(source.legacy, legacy.ScopeIDs[0])
	} else {
		k.Journals.MarkUndone(pass.Name)
	}
	return nil
}
