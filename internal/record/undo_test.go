package record

import (
	"fmt"
	"io/fs"
	"reflect"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func closedTop(inode uint64) perms.Change {
	return perms.Change{
		Path: ".", Type: fs.ModeDir, Inode: inode, Born: second(5), AddedACL: true,
		Before: perms.Attrs{UID: 33, GID: 33, Mode: 0o700}, After: perms.Attrs{UID: 33, GID: group, Mode: 0o2770},
	}
}

func TestEmptyTopKeepsWhatTheSameDirectoryHadFirst(t *testing.T) {
	for inode, keepsFirst := range map[uint64]bool{7: true, 8: false} {
		want := closedTop(inode)
		want.Before.Mode, want.After.GID = 0o755, group+1
		s := after(NoteEmptyTop("a", second(10), closedTop(7)), NoteEmptyTop("b", second(20), want))
		if keepsFirst {
			want.Before.Mode = 0o700
		}
		if got, err := s.EmptyTop.Change(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestOnlyWhatHasBecomeAPassIsStruckOff(t *testing.T) {
	moved, later := LegacyJournal{Node: "a", Since: new(Micro(second(1)))}, LegacyJournal{Node: "a", Since: new(Micro(second(2)))}
	s := Status{Journals: []LegacyJournal{moved, later}}.withAll(
		NoteEmptyTop("a", second(2), closedTop(7)), DropEmptyTop(EmptyTop{At: *moved.Since}), DropLegacyJournals([]LegacyJournal{moved}))
	if s.EmptyTop == nil || !reflect.DeepEqual(s.Journals, []LegacyJournal{later}) {
		t.Errorf("%s", encode(s))
	}
}

func TestAReleaseEndsTheUndosUnderItsHold(t *testing.T) {
	hold := Hold{SubPath: "a"}
	s := after(PutHolds(hold), NoteUndo(IncompleteUndo{Dir: DirOf("a/b")}), NoteUndo(IncompleteUndo{Dir: DirOf("ab")}), Release(hold))
	if len(s.Holds) != 0 || len(s.IncompleteUndos) != 1 || s.IncompleteUndos[0].SubPath != "ab" {
		t.Errorf("%s", encode(s))
	}
}

func TestARecordWithTheMostHoldsAndUndosCanBeRead(t *testing.T) {
	var s Status
	for i := range MaxHolds {
		dir := DirOf(fmt.Sprint(i, strings.Repeat("x", 4000)))
		s.Holds = append(s.Holds, Hold{SubPath: dir.SubPath, Groups: []uint32{1000680000, 1000690000}, At: new(metav1.NewTime(second(i)))})
		s.IncompleteUndos = append(s.IncompleteUndos, IncompleteUndo{Dir: dir, Shortfall: dir.Path()})
	}
	read, err := Read(encode(s.bounded()))
	if err != nil || len(read.Holds) != MaxHolds || len(read.IncompleteUndos) != maxUndos {
		t.Errorf("%d holds and %d undos, with error %v", len(read.Holds), len(read.IncompleteUndos), err)
	}
}
