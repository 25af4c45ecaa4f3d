package history

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func TestTheReleasesRecordGivesAPassForEachJournal(t *testing.T) {
	content, err := os.ReadFile("../record/testdata/one-record-per-claim/data.json")
	must(t, err)
	var raw cluster.RawRecord
	must(t, json.Unmarshal(content, &raw))
	status, err := record.Read(raw.Status)
	must(t, err)
	passes, err := storage().FromRecords(record.Records{status}, nil)
	must(t, err)
	n := newWorld(t).node("a")
	for _, pass := range passes {
		must(t, errors.Join(n.Create(t.Context(), pass), n.Create(t.Context(), pass)))
	}
	if passes = n.passes(""); len(passes) != 40 {
		t.Fatalf("%d passes", len(passes))
	}
	for i, entry := range status.Journals {
		pass := passes[i]
		isSame := pass.Node == entry.Node && pass.Path() == entry.SubPath && pass.Started.Time.Equal(entry.Began())
		if !isSame || !pass.NeedsItsNode() || len(pass.Journal.Legacy.ScopeIDs) != 2 {
			t.Errorf("%+v has become %+v", entry, pass)
		}
	}
}

func TestAnOlderAgentsTurnsKeepTheirOrderAndTheirFiles(t *testing.T) {
	at := func(second int64) *metav1.MicroTime { return new(record.Micro(time.Unix(second, 0))) }
	passes, err := storage().FromRecords(record.Records{{Journals: []record.LegacyJournal{
		{Node: "a"}, {Node: "behind", Since: at(5), Lost: true}, {Node: "behind", SubPath: record.Name("\xff"), Since: at(1)},
		{Node: "a", Since: at(30), Until: at(40), Undone: []string{"x"}},
	}}}, []string{"\xff"})
	must(t, err)
	first, last := passes[0].Journal.Legacy, passes[3].Journal.Legacy
	if !first.From.IsZero() || !first.Until.Equal(at(30)) || !last.From.Equal(at(30)) || !last.Until.Equal(at(40)) {
		t.Errorf("the bounds are %+v and %+v", first, last)
	}
	if passes[0].Ended.IsZero() || !passes[1].Journal.Legacy.Gap || passes[2].Path() != "\xff" || passes[3].IsPendingIn("x") {
		t.Errorf("%+v", passes)
	}
}

func TestAbsurdRecordsGiveNoPass(t *testing.T) {
	for status, want := range map[string]string{
		`{"journals": [{"node": "a", "subPath": "../other"}]}`:                                 "not a clean path",
		`{"journals": [{"node": "a", "undone": ["/"]}]}`:                                       "not a clean path",
		`{"emptyTop": {"before": {"mode": "17777"}, "after": {"mode": "0"}, "inode": "1"}}`:    "emptyTop",
		`{"emptyTop": {"before": {"mode": "0700"}, "after": {"mode": "2770"}, "inode": "-1"}}`: "emptyTop",
	} {
		read, err := record.Read(json.RawMessage(status))
		must(t, err)
		_, err = storage().FromRecords(record.Records{read}, nil)
		wantError(t, err, want)
	}
}

func TestAnEmptyVolumeIsRestoredFromItsRecord(t *testing.T) {
	w := newWorld(t)
	root, tree := newVolume(t, 0)
	before, n, claim := picture(t, root), w.node("b"), storage().Claim
	w.api.Put(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{UID: claim.UID, Namespace: claim.Namespace, Name: claim.Name}})
	store := record.NewStore(t.Context(), record.StoreConfig{Client: n.Client, Node: "b", Log: slog.New(slog.DiscardHandler), Failed: func() {}, ReadyChanged: func() {}})
	var edits []record.Edit
	_, err := tree.Fix(t.Context(), perms.Target{Group: 100}, perms.Options{BeforeChange: func(batch []perms.Change) error {
		for _, change := range batch {
			edits = append(edits, record.NoteEmptyTop("a", time.Now(), change))
		}
		return nil
	}})
	must(t, err)
	if picture(t, root) == before {
		t.Fatal("the fix has changed nothing")
	}
	status, err := store.Update(t.Context(), record.Ref{Claim: claim}, edits...)
	must(t, err)
	for range 2 { // As after a kill between the object and the record.
		must(t, n.Adopt(t.Context(), storage(), store, record.Records{status}, nil))
	}
	records, err := record.List(t.Context(), n.Client, record.Ref{Claim: claim})
	if err != nil || records.Of("").EmptyTop != nil || len(n.passes("")) != 1 {
		t.Fatalf("got %+v, %v, and %d passes", records, err, len(n.passes("")))
	}
	if gap, err := n.undo(n.newest(), tree); gap != "" || err != nil || picture(t, root) != before {
		t.Errorf("gap %q, error %v, and the volume is %s", gap, err, picture(t, root))
	}
}

func TestAJournalThatNoRecordListsIsUndoneOnce(t *testing.T) {
	root, tree := newVolume(t, 3)
	before, dir := picture(t, root), t.TempDir()
	file, err := journal.OpenFile(t.Context(), filepath.Join(dir, storage().Key.ID()+".1.journal"))
	must(t, err)
	_, err = tree.Fix(t.Context(), perms.Target{Group: 100, Rule: perms.Kubelet}, perms.Options{BeforeChange: file.Append})
	must(t, errors.Join(err, file.Close()))
	n := newWorld(t).nodeIn("a", dir)
	must(t, n.AdoptUnlisted(t.Context(), storage(), "", nil))
	pass := n.newest()
	if gap, err := n.undo(pass, tree); gap != "" || err != nil || picture(t, root) != before {
		t.Fatalf("gap %q, error %v, and the volume is\n%s", gap, err, picture(t, root))
	}
	source, err := n.Open(t.Context(), pass, "")
	must(t, err)
	defer source.Close()
	must(t, n.MarkUndone(t.Context(), pass, source, Undone{}))
	must(t, n.Client.DeletePass(t.Context(), namespace, pass.Name))
	must(t, n.AdoptUnlisted(t.Context(), storage(), "", nil))
	if passes := n.passes(""); len(passes) > 0 {
		t.Errorf("it is adopted again: %+v", passes)
	}
}

func TestAJournalUnderAFormerIDIsAdoptedOnce(t *testing.T) {
	dir := t.TempDir()
	encoded, err := journal.Encode(perms.Change{Path: "f", Inode: 5, After: perms.Attrs{GID: 100}})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, storage().scopeIDs("")[1]+".1.journal"), encoded, 0o600))
	n := newWorld(t).nodeIn("a", dir)
	must(t, n.AdoptUnlisted(t.Context(), storage(), "", nil))
	must(t, n.Client.DeletePass(t.Context(), namespace, n.newest().Name))
	must(t, n.AdoptUnlisted(t.Context(), storage(), "", nil))
	if passes := n.passes(""); len(passes) > 0 {
		t.Errorf("it is adopted again: %+v", passes)
	}
}

func TestWhatAnOlderAgentHasUndoneIsNotReplayedUnlessItWasOutOfTurn(t *testing.T) {
	dir := t.TempDir()
	encoded, err := journal.Encode(perms.Change{Path: "f", Inode: 5, After: perms.Attrs{GID: 100}})
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, storage().Key.ID()+".1.undone"), encoded, 0o600))
	n := newWorld(t).nodeIn("a", dir)
	for tried, want := range map[*string]int64{nil: 0, new(""): 1} {
		passes, err := storage().FromRecords(record.Records{{Journals: []record.LegacyJournal{{Node: "a", Tried: tried}}}}, nil)
		must(t, err)
		source, err := n.Open(t.Context(), passes[0], "")
		must(t, err)
		if source.Close(); source.Count() != want {
			t.Errorf("tried is %v, and %d changes are to be undone, want %d", tried, source.Count(), want)
		}
	}
}

func TestAPassComesAfterWhatOnlyRecordsKnowWhateverTheClocksSay(t *testing.T) {
	ahead := record.Micro(time.Now().Add(time.Hour))
	records := record.Records{{Journals: []record.LegacyJournal{{Node: "b", Since: &ahead}, {Node: "c"}}}}
	listed, err := storage().FromRecords(records, nil)
	must(t, err)
	pass := newPass("", "late")
	pass.Order = OrderAfter(records)
	if order := newWorld(t).node("a").Begin(pass, nil).pass.Order; order <= listed[len(listed)-1].Order {
		t.Errorf("its order is %d, and the listed passes are %+v", order, listed)
	}
}

func TestAJournalWhosePassIsDeletedMakesRoomFirst(t *testing.T) {
	n := newWorld(t).node("a")
	kept, deleted := n.pass("kept", 8000), n.pass("deleted", 8000) // Too large to be copied.
	must(t, n.Client.DeletePass(t.Context(), namespace, deleted.Name))
	must(t, n.Sync(t.Context()))
	if needed := n.Journals.Needed(); len(needed) != 1 || needed[0] != kept.Name {
		t.Errorf("the node needs %v, want only %s, which is %s", needed, kept.Name, kept.Journal.Location)
	}
}
