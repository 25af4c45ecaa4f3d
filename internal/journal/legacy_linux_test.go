package journal

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// legacyStore holds the files that the Store of commit 02ff538 has written. Never write them anew.
// Each is given its serial number as its time, in seconds.
func legacyStore(t *testing.T) *Store {
	t.Helper()
	const golden = "testdata/named-by-scope"
	store := newStore(t, 1<<20)
	entries, err := os.ReadDir(golden)
	must(t, err)
	for _, entry := range entries {
		_, serial := splitLegacyName(entry.Name())
		must(t, os.WriteFile(store.path(entry.Name()), contents(t, filepath.Join(golden, entry.Name())), 0o600))
		must(t, os.Chtimes(store.path(entry.Name()), time.Time{}, time.Unix(int64(serial), 0)))
	}
	return reopen(t, store)
}

func TestAnOlderAgentsJournalsAreFound(t *testing.T) {
	store := legacyStore(t)
	for name, c := range map[string]struct {
		ids, changed []string
		from, until  time.Time
		gap          string
		isPending    bool
	}{
		"both IDs":            {ids: []string{"present", "former"}, changed: []string{"first", "second", "third"}, isPending: true},
		"from a time":         {ids: []string{"present", "former"}, from: time.Unix(4, 0), changed: []string{"second", "third"}, isPending: true},
		"until a time":        {ids: []string{"present", "former"}, until: time.Unix(4, 0), changed: []string{"first"}, isPending: true},
		"all undone":          {ids: []string{"undone"}, changed: []string{".", "file"}},
		"undone, then a pass": {ids: []string{"present", "undone"}, changed: []string{"second", "third"}, isPending: true},
		"dropped":             {ids: []string{"dropped"}, gap: legacyGap(".dropped"), isPending: true},
		"outgrown":            {ids: []string{"outgrown"}, gap: legacyGap(".outgrown"), isPending: true},
		"unwritten":           {ids: []string{"unwritten"}, gap: legacyGap(".unwritten"), isPending: true},
		"absurd IDs":          {ids: []string{"", "..", "../journals/present", "pres", "*"}},
	} {
		found, err := FindLegacy(store.dir, c.ids, c.from, c.until)
		must(t, err)
		opened, err := Open(t.Context(), found.Paths...)
		must(t, err)
		var changed []string
		for change, err := range opened.Changes() {
			must(t, err)
			changed = append(changed, change.Path)
		}
		opened.Close()
		if !slices.Equal(slices.Compact(changed), c.changed) || found.Gap != c.gap || found.FirstNotUndone.IsZero() == c.isPending {
			t.Errorf("%s: %+v, with changes of %q", name, found, changed)
		}
	}
}

func TestRetiringKeepsTheJournalsOfAFormerID(t *testing.T) {
	store := legacyStore(t)
	found, err := FindLegacy(store.dir, []string{"present", "former", "dropped", "outgrown", "unwritten"}, time.Time{}, time.Time{})
	must(t, err)
	store.RetireLegacy(found, "present")
	wantNames(t, store, "former.3.journal", "present.4.undone", "present.5.undone", "undone.2.undone")
	store.SetMaxSize(blockSize)
	wantNames(t, store, "former.3.journal")
}
