package history

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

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

// Open prefers the node's own file, from which alone privileges come back, and takes the copy if that is
// not whole. The Records are for a tree whose top is the subPath mount. The caller closes the Source.
func (k *Keeper) Open(ctx context.Context, pass Pass, mount string) (*Source, error) {
	if !record.Within(pass.Path(), mount) {
		return nil, fmt.Errorf("pass %s lies outside the mount", pass.Name)
	}
	source, err := k.openOwn(ctx, pass)
	if isWhole := err == nil && source.Gap == ""; !isWhole && pass.Journal.Location == Copied {
		if err == nil {
			source.Close()
		}
		source = &Source{}
		if source.Journal, err = journal.Decode(ctx, pass.Journal.Copy); err == nil {
			source.Gap = gapOf(pass, source.Journal, int64(len(pass.Journal.Copy)))
		}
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

func (k *Keeper) openOwn(ctx context.Context, pass Pass) (*Source, error) {
	paths, legacy, err := k.ownFiles(pass)
	if err != nil {
		return nil, err
	}
	if listed := pass.Journal.Legacy; listed != nil && !listed.Tried && legacy.FirstNotUndone.IsZero() {
		paths = nil // The older agent has undone them itself, during the rollout.
	}
	source := &Source{Gap: legacy.Gap, legacy: legacy}
	if source.Journal, err = journal.Open(ctx, paths...); err != nil {
		return nil, err
	}
	switch listed := pass.Journal.Legacy; {
	case listed == nil:
		var size int64
		if info, err := os.Stat(paths[0]); err == nil {
			size = info.Size()
		}
		source.Gap = gapOf(pass, source.Journal, size)
	case listed.Gap && source.Gap == "":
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

// Undone is an undo's way through one pass.
type Undone struct {
	// Dir is the directory of the volume that it was limited to.
	Dir       string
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
	switch legacy := pass.Journal.Legacy; {
	case err != nil, !isDone:
	case legacy != nil && len(legacy.ScopeIDs) > 0:
		k.Journals.RetireLegacy(source.legacy, legacy.ScopeIDs[0])
	default:
		k.Journals.MarkUndone(pass.Name)
	}
	return err
}

// Adopt makes objects of the passes that only a claim's records know of, and strikes them off there.
func (k *Keeper) Adopt(ctx context.Context, storage Storage, store *record.Store, records record.Records, mounted []string) error {
	passes, err := storage.FromRecords(records, mounted)
	for _, pass := range passes {
		if err == nil {
			err = k.Create(ctx, pass)
		}
	}
	if err != nil {
		return err
	}
	if top := records.Of("").EmptyTop; top != nil {
		_, err = store.Update(ctx, record.Ref{Claim: storage.Claim}, record.DropEmptyTop(*top))
	}
	return errors.Join(err, store.UpdateEach(ctx, storage.Claim, records, func(s record.Status) record.Edit { return record.DropLegacyJournals(s.Journals) }))
}

// AdoptUnlisted makes an object of an older agent's journals of a scope that no record lists, as when that was
// deleted. It does so once, or a pass whose object is dropped or deleted would come back.
func (k *Keeper) AdoptUnlisted(ctx context.Context, storage Storage, subPath string, known Passes) (err error) {
	scopeIDs := storage.scopeIDs(subPath)
	marker := filepath.Join(k.Journals.Dir(), scopeIDs[0]+".adopted")
	if _, err := os.Lstat(marker); err == nil {
		return nil
	}
	files, err := journal.FindLegacy(k.Journals.Dir(), scopeIDs, time.Time{}, time.Time{})
	if err != nil || files.FirstNotUndone.IsZero() {
		return err
	}
	defer func() {
		if err == nil {
			_ = os.WriteFile(marker, nil, 0o600) // Without it, the object still counts for as long as it is kept.
		}
	}()
	if slices.ContainsFunc(known.Of(subPath), func(p Pass) bool { return p.Node == k.Node && p.Journal.Legacy != nil }) {
		return nil
	}
	pass := storage.LegacyPass(k.Node, subPath, files.FirstNotUndone)
	if len(files.Paths) > 0 {
		return k.Create(ctx, pass)
	}
	pass.Journal.Location = Lost
	if err = k.Create(ctx, pass); err == nil {
		k.Journals.RetireLegacy(files, scopeIDs[0])
	}
	return err
}
