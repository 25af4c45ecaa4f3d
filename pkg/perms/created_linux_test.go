package perms

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// work calls f as id, under a umask and in a working directory of its own.
func work(dir string, id Identity, umask int, f func() error) error {
	opened, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(as(id, func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		unix.Umask(umask)
		if err := opened.Chdir(); err != nil {
			return err
		}
		return f()
	}), opened.Close())
}

// whileIn returns options that call f once, when the pass is about to change the first of the files that fill has made in dir.
// A single worker has by then noted what dir holds.
func whileIn(dir string, f func()) Options {
	return Options{Workers: 1, CreatorGroups: []uint32{0, 7, 3000}, BeforeChange: func(batch []Change) error {
		for _, c := range batch {
			if f != nil && strings.HasPrefix(c.Path, filepath.Join(dir, "file")) {
				f()
				f = nil
			}
		}
		return nil
	}}
}

// makeOld sets every mtime under root to long ago.
func makeOld(t *testing.T, root string) {
	t.Helper()
	for path := range snapshot(t, root) {
		must(t, os.Chtimes(filepath.Join(root, path), longAgo(), longAgo()))
	}
}

// manyFiles are more than the walk lists ahead of its visits.
const manyFiles = 3000

func TestWhatIsCreatedWhileSetgidIsWithheldGetsTheGroup(t *testing.T) {
	writers := []struct {
		umask     int
		gid       uint32
		file, dir string
	}{
		{0o002, 0, "0664", "2775"}, {0o002, 3000, "0664", "2775"}, {0o027, 0, "0660", "2770"}, {0o027, 3000, "0660", "2770"},
	}
	createIn := func(t *testing.T, root, backing, dir string, files int) {
		build(t, backing, "./ 0755 0:0", dir+"/ 0755 0:0")
		at := filepath.Join(backing, dir)
		fill(t, at, files)
		makeOld(t, backing)
		want := []string{"private 0600 1000:0"}
		mustFix(t, root, Target{Group: team}, whileIn(dir, func() {
			for i, w := range writers {
				n := fmt.Sprint("new", i)
				must(t, work(at, user(1000, w.gid, team), w.umask, func() error {
					return errors.Join(
						os.WriteFile(n, nil, 0o666),
						os.WriteFile(".tmp", nil, 0o666), os.Rename(".tmp", n+".saved"),
						os.MkdirAll(n+".d/sub", 0o777), os.WriteFile(n+".d/sub/f", nil, 0o666),
						os.WriteFile("private", nil, 0o600),
					)
				}))
				if got := stateOf(t, filepath.Join(at, n)); got.GID != w.gid {
					t.Errorf("setgid was not withheld: a new file is %v", got)
				}
				file, dir := " "+w.file+" 1000:100", " "+w.dir+" 1000:100"
				want = append(want, n+file, n+".saved"+file, n+".d"+dir, n+".d/sub"+dir, n+".d/sub/f"+file)
			}
		}))
		expect(t, at, want...)
	}
	for name, dir := range map[string]string{"the top": ".", "a wrong directory": "a"} {
		t.Run(name, func(t *testing.T) {
			onEveryStore(t, func(t *testing.T, root, backing string) { createIn(t, root, backing, dir, 3) })
			t.Run("large", func(t *testing.T) {
				testenv.NeedRoot(t)
				root := t.TempDir() // Unlike tmpfs, a disk shows new names in a listing that is under way.
				createIn(t, root, root, dir, manyFiles)
			})
		})
	}
}

func TestWhatIsOldAndClosedStaysSoWhateverIsDoneWithItDuringThePass(t *testing.T) {
	useIn := func(t *testing.T, root, backing, dir string, files int) {
		build(t, backing, dir+"/ 0755 0:0", "home/ 0700 7:7", "home/moved 0640 7:7", "home/moved.d/ 0750 7:7", "home/moved.d/f 0644 7:7")
		build(t, filepath.Join(backing, dir), "log 0640 7:0", "rotating 0640 7:0", "db/ 0750 7:7", "olddb/ 0750 7:7", "out/ 0775 0:0")
		fill(t, filepath.Join(backing, dir), files)
		makeOld(t, backing)
		at := func(name string) string { return filepath.Join(root, dir, name) }
		write := func(name string) error { return os.WriteFile(at(name), []byte("more"), 0o600) }
		mustFix(t, root, Target{Group: team}, whileIn(dir, func() {
			must(t, errors.Join(
				write("log"), write("db/table"), write("out/result"),
				write("rotating"), os.Rename(at("rotating"), at("rotated")),
				write("olddb/table"), os.Rename(at("olddb"), at("renamed")),
				os.Rename(filepath.Join(root, "home/moved"), at("moved")), os.Rename(filepath.Join(root, "home/moved.d"), at("moved.d")),
			))
			build(t, at("."), "restored 0640 7:7", "new 0640 7:7")
			must(t, os.Chtimes(at("restored"), longAgo(), longAgo()))
		}))
		expect(t, filepath.Join(backing, dir),
			"log 0640 7:0", "db/ 0750 7:7", "out/ 0775 0:0", "rotated 0640 7:0", "renamed/ 0750 7:7",
			"moved 0640 7:7", "moved.d/ 0750 7:7", "moved.d/f 0644 7:7", "restored 0640 7:7",
			"new 0660 7:100", // So the pass has seen the directory again.
		)
	}
	for name, dir := range map[string]string{"the top": ".", "a wrong directory": "a"} {
		t.Run(name, func(t *testing.T) {
			onEveryStore(t, func(t *testing.T, root, backing string) { useIn(t, root, backing, dir, 3) })
			t.Run("large", func(t *testing.T) {
				root := newVolume(t)
				useIn(t, root, root, dir, manyFiles)
			})
		})
	}
}

func TestWhatIsReplacedOrClosedOnPurposeDuringAPassStaysClosed(t *testing.T) {
	onEveryStore(t, func(t *testing.T, root, backing string) {
		build(t, backing, ".env 0640 7:7", "db.conf 0664 0:33")
		fill(t, backing, 3)
		makeOld(t, backing)
		mustFix(t, root, Target{Group: team}, whileIn(".", func() {
			build(t, root, "sed1 0640 7:7", "sed2 0664 0:33", "mysql/ 0750 999:999", "tls.key 0640 0:0", "new 0640 7:7")
			must(t, os.Rename(filepath.Join(root, "sed1"), filepath.Join(root, ".env")))
			must(t, os.Rename(filepath.Join(root, "sed2"), filepath.Join(root, "db.conf")))
		}))
		expect(t, backing, ".env 0640 7:7", "db.conf 0664 0:33", "mysql/ 0750 999:999", "tls.key 0640 0:0", "new 0660 7:100")
	})
}

func TestAnOldLogThatIsWrittenToAndMovedInStaysClosed(t *testing.T) {
	onEveryStore(t, func(t *testing.T, root, backing string) {
		build(t, backing, "home/ 0700 7:7", "home/log 0640 7:7")
		fill(t, backing, 3)
		makeOld(t, backing)
		log := filepath.Join(root, "home/log")
		mustFix(t, root, Target{Group: team}, whileIn(".", func() {
			must(t, errors.Join(os.WriteFile(log, []byte("more"), 0o600), os.Rename(log, filepath.Join(root, "log"))))
			build(t, root, "new 0640 7:7")
		}))
		expect(t, backing, "log 0640 7:7", "new 0660 7:100")
	})
}

func TestABirthTimeShowsTheAgeOfWhatIsReadWrittenAndMovedIn(t *testing.T) {
	root := newVolume(t)
	build(t, root, "home/ 0700 7:7", "home/log 0640 7:7")
	fill(t, root, 3)
	log := filepath.Join(root, "home/log")
	st, err := openTreeAt(t, log).top.Stat()
	must(t, err)
	if st.Born.IsZero() {
		testenv.Unavailable(t, "needs a birth time on tmpfs, as from Linux 5.18")
	}
	eventually(t, func() bool { return time.Since(st.Born) > 50*time.Millisecond }) // The pass allows for a coarse clock.
	mustFix(t, root, Target{Group: team}, whileIn(".", func() {
		must(t, errors.Join(os.Chtimes(log, time.Now(), time.Now()), os.Rename(log, filepath.Join(root, "log"))))
		build(t, root, "new 0640 7:7")
	}))
	expect(t, root, "log 0640 7:7", "new 0660 7:100")
}

// Where setgid works, a new entry of another group was given that group on purpose.
func TestWhatIsCreatedUnderSetgidIsJudgedAsItIs(t *testing.T) {
	root := newVolume(t)
	build(t, root, "./ 2770 0:100", "a/ 2755 0:100")
	for _, dir := range []string{".", "a"} {
		fill(t, filepath.Join(root, dir), 3)
		makeOld(t, root)
		mustFix(t, root, Target{Group: team}, whileIn(dir, func() { build(t, filepath.Join(root, dir), "theirs 0640 7:33", "open 0644 7:33") }))
		expect(t, filepath.Join(root, dir), "theirs 0640 7:33", "open 0664 7:100")
		build(t, root, "a/ 2755 0:100")
	}
}

// afterFinishing returns options that call f once, when the pass has finished the directory done and is at work in the other one of a and b.
func afterFinishing(t *testing.T, root string, f func(done string)) Options {
	return Options{Workers: 1, CreatorGroups: []uint32{7}, BeforeChange: func([]Change) error {
		for _, dir := range []string{"a", "b"} {
			if f != nil && stateOf(t, filepath.Join(root, dir)).Mode.Has(setgid) {
				f(filepath.Join(root, dir))
				f = nil
			}
		}
		return nil
	}}
}

func TestWhatIsCreatedInTheTopAndRenamedIntoAFinishedDirectoryGetsTheGroup(t *testing.T) {
	onEveryStore(t, func(t *testing.T, root, backing string) {
		for _, dir := range []string{"a", "b"} {
			build(t, backing, dir+"/ 0755 0:0", dir+"/f 0644 0:0", dir+"/log 0640 7:7", dir+"/rotating 0640 7:7", dir+"/.env 0640 7:7")
		}
		makeOld(t, backing)
		var finished string
		mustFix(t, root, Target{Group: team}, afterFinishing(t, root, func(done string) {
			finished = filepath.Base(done)
			at := func(name string) string { return filepath.Join(done, name) }
			build(t, root, "tmp 0660 7:7", "tmp.d/ 0750 7:7", "tmp.d/f 0640 7:7", "sed 0640 7:7", "theirs 0640 7:33")
			must(t, errors.Join(
				os.Rename(filepath.Join(root, "tmp"), at("new")), os.Rename(filepath.Join(root, "tmp.d"), at("new.d")),
				os.Rename(filepath.Join(root, "sed"), at(".env")), os.Rename(filepath.Join(root, "theirs"), at("theirs")),
				os.Chtimes(at("log"), time.Now(), time.Now()),
				os.Chtimes(at("rotating"), time.Now(), time.Now()), os.Rename(at("rotating"), at("rotated")),
			))
		}))
		expect(t, filepath.Join(backing, finished),
			"new 0660 7:100", "new.d/ 2770 7:100", "new.d/f 0660 7:100",
			".env 0640 7:7", "theirs 0640 7:33", "log 0640 7:7", "rotated 0640 7:7",
		)
	})
}

// A pod that waits for the top to open is there before the walk's first listing.
func TestWhatIsCreatedAsSoonAsTheTopOpensGetsTheGroup(t *testing.T) {
	onEveryStore(t, func(t *testing.T, root, backing string) {
		build(t, backing, "./ 0750 0:0", "old 0660 7:7")
		makeOld(t, backing)
		create := sync.OnceFunc(func() { build(t, root, "new 0660 7:7") })
		beforeListing := func(context.Context) (func(), error) {
			create()
			return func() {}, nil
		}
		mustFix(t, root, Target{Group: team}, Options{Workers: 1, CreatorGroups: []uint32{7}, Acquire: beforeListing})
		expect(t, backing, "new 0660 7:100", "old 0660 7:7")
	})
}
