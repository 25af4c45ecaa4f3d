package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func change(path string, inode uint64, kind fs.FileMode, before, after perms.Mode) perms.Change {
	return perms.Change{
		Path: path, Inode: inode, Type: kind, Born: time.Unix(1_700_000_000, 123),
		Before: perms.Attrs{UID: 1000, GID: 7, Mode: before},
		After:  perms.Attrs{UID: 1000, GID: 100, Mode: after},
	}
}

// version1Passes is what testdata/version1.journal holds: passes, of batches, of
// changes. It uses every field and type of that version.
func version1Passes() [][][]perms.Change {
	top := change(".", 2, fs.ModeDir, 0o755, 0o775)
	top.Born, top.AddedACL = time.Unix(1_600_000_000, 1), true
	sealed := change("bin/su", 40, 0, 0o4755, 0o4775)
	sealed.Seal = &perms.Seal{Digest: bytes.Repeat([]byte{7}, 32), Capabilities: []byte{1, 0, 0, 2}}
	extreme := change("\x01\xff\n name", math.MaxUint64, 0, 0, 0o7777)
	extreme.Born = time.Time{}
	extreme.Before.UID, extreme.After.UID, extreme.Before.GID = math.MaxUint32, math.MaxUint32, 0
	return [][][]perms.Change{
		{
			{top},
			{change("bin", 39, fs.ModeDir, 0o755, 0o2775), change("bin/sh", 12, fs.ModeSymlink, 0o777, 0o777), sealed},
			{
				change("dev/block", 50, fs.ModeDevice, 0o600, 0o660),
				change("dev/char", 51, fs.ModeDevice|fs.ModeCharDevice, 0o600, 0o660),
				change("dev/fifo", 52, fs.ModeNamedPipe, 0o644, 0o664),
				change("dev/socket", 53, fs.ModeSocket, 0o755, 0o775),
			},
			{change("dev/block and dev/socket again", 54, 0, 0o644, 0o664)},
		},
		{{extreme}},
	}
}

// version2Pass uses what version 2 has added.
func version2Pass() [][]perms.Change {
	top := change(".", 2, fs.ModeDir, 0o2775, 0o2775)
	top.Before.UID, top.RemovedACL = 0, 0o775
	keys := change(".ssh", 60, fs.ModeDir, 0o700, 0o700)
	keys.After, keys.RemovedACL = keys.Before, 0o770
	taken := change("taken", 61, 0, 0o644, 0o664)
	taken.Before.UID = math.MaxUint32 - 1
	return [][]perms.Change{{top}, {keys, taken}}
}

// samplePasses is what testdata/version2.journal holds.
func samplePasses() [][][]perms.Change { return append(version1Passes(), version2Pass()) }

func changesOf(passes ...[][]perms.Change) []perms.Change {
	return slices.Concat(slices.Concat(passes...)...)
}

func writeFile(t testing.TB, path string, batches ...[]perms.Change) {
	t.Helper()
	file, err := OpenFile(t.Context(), path)
	must(t, err)
	for _, batch := range batches {
		must(t, file.Append(batch))
	}
	must(t, file.Close())
}

func sampleJournal(t testing.TB) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "journal")
	for _, batches := range samplePasses() {
		writeFile(t, path, batches...)
	}
	return contents(t, path)
}

func sampleChanges() []perms.Change { return changesOf(samplePasses()...) }

func contents(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

// read returns all the changes in a journal, each pass's top first.
func read(t testing.TB, data []byte) ([]perms.Change, error) {
	t.Helper()
	passes, _, err := scan(t.Context(), bytes.NewReader(data))
	var changes []perms.Change
	for _, p := range passes {
		changes = append(changes, p.top...)
		for c, err := range p.entries {
			must(t, err) // scan has vouched for it.
			changes = append(changes, c)
		}
	}
	return changes, err
}

func wantChanges(t testing.TB, data []byte, want []perms.Change) {
	t.Helper()
	got, err := read(t, data)
	must(t, err)
	if len(got) != len(want) {
		t.Fatalf("read %d changes, want %d", len(got), len(want))
	}
	for i := range got {
		if !reflect.DeepEqual(got[i], want[i]) {
			t.Fatalf("change %d is\n%+v, want\n%+v", i, got[i], want[i])
		}
	}
}

func TestWhatIsWrittenIsRead(t *testing.T) {
	wantChanges(t, sampleJournal(t), sampleChanges())
}

// These files stand for the journals on users' nodes. Never write them anew.
func TestEveryVersionStillOpens(t *testing.T) {
	wantChanges(t, contents(t, "testdata/version1.journal"), changesOf(version1Passes()...))
	wantChanges(t, contents(t, "testdata/version2.journal"), sampleChanges())
}

func TestPassIsAddedToJournalOfVersion1(t *testing.T) {
	path := filepath.Join(t.TempDir(), "journal")
	must(t, os.WriteFile(path, contents(t, "testdata/version1.journal"), 0o600))
	writeFile(t, path, version2Pass()...)
	wantChanges(t, contents(t, path), sampleChanges())
	if got := contents(t, path)[len(magic)]; got != 2 {
		t.Errorf("the file says that it has version %d", got)
	}
}

func TestBirthIsRoundedUpToOneSeenBefore(t *testing.T) {
	born := func(path string, at time.Time) perms.Change {
		c := change(path, 9, 0, 0o644, 0o664)
		c.Born = at
		return c
	}
	early, late, future := time.Unix(1000, 1), time.Unix(2000, 2), time.Unix(time.Now().Unix()+1e6, 0)
	path := filepath.Join(t.TempDir(), "journal")
	writeFile(t, path, []perms.Change{born("a", early), born("b", late)}, []perms.Change{born("c", future)}, []perms.Change{born("d", early)})
	wantChanges(t, contents(t, path), []perms.Change{born("a", late), born("b", late), born("c", future), born("d", early)})
}

func TestLongPathsSpanFrames(t *testing.T) {
	var batch []perms.Change
	for i := range 5 {
		batch = append(batch, change(fmt.Sprint(i, strings.Repeat("/"+strings.Repeat("n", 255), 5000)), 3, 0, 0o644, 0o664))
	}
	path := filepath.Join(t.TempDir(), "journal")
	writeFile(t, path, batch)
	wantChanges(t, contents(t, path), batch)
}

func TestCutOffJournalGivesWhatItHolds(t *testing.T) {
	data, all := sampleJournal(t), sampleChanges()
	var held []int
	for size := range len(data) + 1 {
		got, err := read(t, data[:size])
		must(t, err)
		wantChanges(t, data[:size], all[:len(got)])
		held = append(held, len(got))
	}
	if got, want := slices.Compact(held), []int{0, 1, 4, 8, 9, 10, 11, 13}; !slices.Equal(got, want) {
		t.Errorf("as the file grows it holds %v changes, want whole batches: %v", got, want)
	}
	wantChanges(t, append(data, make([]byte, 5000)...), all)
}

func TestPassIsAddedToCutOffJournal(t *testing.T) {
	data, more := sampleJournal(t), change("more", 77, 0, 0o600, 0o660)
	for size := 0; size < len(data); size += 7 {
		path := filepath.Join(t.TempDir(), "journal")
		must(t, os.WriteFile(path, data[:size], 0o600))
		held, err := read(t, data[:size])
		must(t, err)
		writeFile(t, path, []perms.Change{more})
		wantChanges(t, contents(t, path), append(held, more))
	}
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	data := sampleJournal(t)
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		want := errDamaged
		if bit/8 < len(header) {
			want = errNotJournal
		}
		if _, err := read(t, data); !errors.Is(err, want) {
			t.Fatalf("with a bit of byte %d flipped: got %v, want %v", bit/8, err, want)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

// framed makes a journal with good checksums around any records.
func framed(records []byte) []byte { return framedAfter(frameBegin, records) }

func framedAfter(begin frameKind, records []byte) []byte {
	data := []byte(header)
	data = appendFrame(data, int64(len(data)), begin, nil)
	// A stored block spares the fuzzer a compressor's set-up.
	size := uint16(len(records))
	block := append([]byte{0, byte(size), byte(size >> 8), byte(^size), byte(^size >> 8)}, records[:size]...)
	return appendFrame(data, int64(len(data)), frameChanges, append(block, 0))
}

func TestWellFramedNonsenseIsDamage(t *testing.T) {
	record := func(path string) []byte { return new(encoder).append(nil, change(path, 1, 0, 0, 0)) }
	sample := sampleJournal(t)
	if _, err := read(t, framed(record("a/b"))); err != nil {
		t.Fatalf("the control is refused: %v", err)
	}
	bomb := appendFrame([]byte(header), int64(len(header)), frameBegin, nil)
	bomb = appendFrame(bomb, int64(len(bomb)), frameChanges, new(packers).pack(nil, bytes.Repeat([]byte("\x00\x00a\x00\x00"), maxFrame/4)))
	for name, data := range map[string][]byte{
		"a path that climbs":     framed(record("a/../../etc")),
		"an absolute path":       framed(record("/etc")),
		"an empty path":          framed(record("")),
		"a top that is a file":   framed(record(".")),
		"half a record":          framed(record("name")[:4]),
		"an unknown type":        framed([]byte("\x07\x00a\x00\x00")),
		"an ACL for everyone":    framed([]byte("\x81\x00a\x00\x00\xff\x03")),
		"a prefix of nothing":    framed([]byte("\x00\x05a\x00\x00")),
		"a frame that explodes":  bomb,
		"changes before a begin": appendFrame([]byte(header), int64(len(header)), frameChanges, nil),
		"two journals joined":    slices.Concat(sample, sample[len(header):]),
		"a hole":                 slices.Concat(sample, make([]byte, 100), []byte("x")),
	} {
		if _, err := read(t, data); !errors.Is(err, errDamaged) {
			t.Errorf("%s: got %v, want errDamaged", name, err)
		}
	}
}

func FuzzRead(f *testing.F) {
	var records []byte
	var e encoder
	for _, c := range sampleChanges() {
		records = e.append(records, c)
	}
	f.Add(records)
	f.Add(contents(f, "testdata/version1.journal"))
	f.Add(contents(f, "testdata/version2.journal"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// Checksums would stop the fuzzer at the door, so it also gets in behind them.
		packed := appendFrame([]byte(header), int64(len(header)), frameBegin, nil)
		packed = appendFrame(packed, int64(len(packed)), frameChanges, data)
		for _, journal := range [][]byte{data, packed, framed(data), framedAfter(frameBegin1, data)} {
			changes, err := read(t, journal)
			if err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, errNotJournal) {
				t.Fatalf("unclear error: %v", err)
			}
			for _, c := range changes {
				if !filepath.IsLocal(c.Path) || filepath.Clean(c.Path) != c.Path || c.Before.Mode > 0o7777 || c.RemovedACL&^0o775 != 0 {
					t.Fatalf("accepted %+v", c)
				}
			}
		}
	})
}

func TestOpenFileRefusesAndKeepsWhatItCannotTrust(t *testing.T) {
	testenv.NeedRoot(t)
	sample := sampleJournal(t)
	for _, c := range []struct {
		want    string
		data    []byte
		prepare func(path string) error
	}{
		{want: "not a journal", data: []byte("my thesis")},
		{want: "not a journal", data: []byte("x")},
		{want: "version 3", data: []byte(magic + "\x03")},
		{want: "damaged at byte", data: slices.Concat(sample[:40], sample[41:])},
		{"others can write", sample, func(path string) error { return os.Chmod(path, 0o620) }},
		{"belongs to user 1000", sample, func(path string) error { return os.Chown(path, 1000, 0) }},
		{"symbolic link", sample, func(path string) error {
			return errors.Join(os.Rename(path, path+".real"), os.Symlink(path+".real", path))
		}},
		{"in use", sample, func(path string) error {
			other, err := OpenFile(t.Context(), path)
			t.Cleanup(func() { must(t, other.Close()) })
			return err
		}},
	} {
		path := filepath.Join(t.TempDir(), "journal")
		must(t, os.WriteFile(path, c.data, 0o600))
		if c.prepare != nil {
			must(t, c.prepare(path))
		}
		if _, err := OpenFile(t.Context(), path); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
		if !bytes.Equal(contents(t, path), c.data) {
			t.Errorf("%s: the file was changed", c.want)
		}
	}
	fifo := filepath.Join(t.TempDir(), "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))
	if _, err := UndoFile(t.Context(), fifo, nil, perms.UndoOptions{}); err == nil || !strings.Contains(err.Error(), "regular file") {
		t.Errorf("a FIFO: got %v", err)
	}
}

func TestFileIsForItsOwnerAlone(t *testing.T) {
	created, existing := filepath.Join(t.TempDir(), "a"), filepath.Join(t.TempDir(), "b")
	must(t, os.WriteFile(existing, nil, 0o644))
	for _, path := range []string{created, existing} {
		writeFile(t, path, sampleChanges())
		wantMode(t, path, 0o600)
	}
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	info, err := os.Lstat(path)
	must(t, err)
	if got := info.Mode() &^ fs.ModeType; got != want {
		t.Errorf("%s has mode %v, want %v", path, got, want)
	}
}
