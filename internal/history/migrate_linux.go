package history

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// Adopt makes objects of the passes that only a claim's records know of, and removes them from those.
func (k *Keeper) Adopt(ctx context.Context, storage Storage, store *record.Store, records record.Records, mounted []string) error {
	passes, err := storage.FromRecords(records, mounted)
	if err != nil {
		return err
	}
	for _, pass := range passes {
		if err := k.Create(ctx, pass); err != nil {
			return err
		}
	}
	if top := records.Of("").EmptyTop; top != nil {
		_, err = store.Update(ctx, record.Ref{Claim: storage.Claim}, record.DropEmptyTop(*top))
	}
	dropJournals := func(s record.Status) record.Edit { return record.DropLegacyJournals(s.Journals) }
	return errors.Join(err, store.UpdateEach(ctx, storage.Claim, records, dropJournals))
}

// AdoptUnlisted makes an object of an older agent's journals of a scope that no record lists, as when that was
// deleted. It does so once, or a pass whose object is dropped or deleted would come back.
func (k *Keeper) AdoptUnlisted(ctx context.Context, storage Storage, subPath string, known Passes) error {
	scopeIDs := storage.scopeIDs(subPath)
	marker := filepath.Join(k.Journals.Dir(), scopeIDs[0]+".adopted")
	if _, err := os.Lstat(marker); err == nil {
		return nil
	}
	files, err := journal.FindLegacy(k.Journals.Dir(), scopeIDs, time.Time{}, time.Time{})
	if err != nil || files.FirstNotUndone.IsZero() {
		return err
	}
	isAdopted := slices.ContainsFunc(known.Of(subPath), func(p Pass) bool { return p.Node == k.Node && p.Journal.Legacy != nil })
	if !isAdopted {
		pass := storage.LegacyPass(k.Node, subPath, files.FirstNotUndone)
		isLost := len(files.Paths) == 0
		if isLost {
			pass.Journal.Location = Lost
		}
		if err := k.Create(ctx, pass); err != nil {
			return err
		}
		if isLost {
			k.Journals.RetireLegacy(files, scopeIDs[0])
		}
	}
	_ = os.WriteFile(marker, nil, 0o600) // If this fails, the object prevents a second one for as long as it is kept.
	return nil
}
