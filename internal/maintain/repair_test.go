//go:build linux

package maintain

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func TestWhatAPodWritesIsJudgedAsByAPass(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name string
		// Each script runs once all before it has been dealt with.
		scripts, want []string
	}{
		{"a file", []string{"touch f; touch r; chmod 444 r"}, []string{"f 0664 0:100", "r 0444 0:100"}},
		{"directories that are filled before they are watched", []string{"mkdir -p a/b/c; touch a/b/c/f a/g"},
			[]string{"a 2775 0:100", "a/b/c 2775 0:100", "a/b/c/f 0664 0:100", "a/g 0664 0:100"}},
		{"a later chmod or chown", []string{"mkdir d; touch d/f d/g", "chgrp 0 d/g; chmod 644 d/f d/g; chmod 0755 d; chmod g-s d"},
			[]string{"d 2775 0:100", "d/f 0664 0:100", "d/g 0664 0:100"}},
		{"a tree that is moved in", []string{"mkdir -p ../out/x/y; touch ../out/x/y/f", "mv ../out/x x"},
			[]string{"x 2775 0:100", "x/y/f 0664 0:100"}},
		{"a renamed directory", []string{"mkdir -p a/b", "touch a/b/f; mv a z; touch z/b/g; mkdir a; touch a/h", "touch z/b/i"},
			[]string{"z/b/f 0664 0:100", "z/b/g 0664 0:100", "a/h 0664 0:100", "z/b/i 0664 0:100"}},
		{"directories that change places", []string{"mkdir -p a/b", "mv a/b b; mv a b/a; touch b/a/f", "touch b/a/g"},
			[]string{"b/a/f 0664 0:100", "b/a/g 0664 0:100"}},
		{"a directory that is made again", []string{"mkdir d", "rmdir d; mkdir d; touch d/f", "touch d/g"},
			[]string{"d/f 0664 0:100", "d/g 0664 0:100"}},
		{"a symlink", []string{"mkdir ../out; touch ../out/f; ln -s ../out ../link; mv ../link .; ln -s ../out/f f"},
			[]string{"link 0777 0:100", "../out 0755 0:0", "../out/f 0644 0:0"}},
		{"private entries", []string{"(umask 077; touch key; mkdir d); touch d/f; mkdir .ssh; touch .ssh/config"},
			[]string{"key 0600 0:100", "d 2700 0:100", "d/f 0644 0:100", ".ssh 2755 0:100", ".ssh/config 0644 0:100"}},
		{"a watched directory that is made private", []string{"mkdir -p d/e", "chmod 700 d; touch d/e/f d/g"},
			[]string{"d 2700 0:100", "d/e/f 0644 0:100", "d/g 0644 0:100"}},
		{"a right directory that becomes a database's", []string{"mkdir -p d/e; chown 999 d", "touch d/PG_VERSION d/e/f"},
			[]string{"d/PG_VERSION 0644 0:100", "d/e/f 0644 0:100"}},
		{"a private directory that is opened", []string{"mkdir -m 700 d; mkdir d/e; touch d/e/f", "chmod 755 d"},
			[]string{"d 2775 0:100", "d/e/f 0664 0:100"}},
		{"a watched directory that is moved into a private one", []string{"mkdir -m 700 p; mkdir d", "mv d p; touch p/d/f"},
			[]string{"p/d/f 0644 0:100"}},
		{"a watched directory that is moved out, and replaced by a link", []string{"mkdir d", "mv d ../d; ln -s ../d d; touch d/f"},
			[]string{"../d/f 0644 0:100"}},
		{"an excluded name, and another scope", []string{"mkdir .snapshot own; touch .snapshot/f own/f"},
			[]string{".snapshot 2755 0:100", ".snapshot/f 0644 0:100", "own 2755 0:100", "own/f 0644 0:100"}},
		{"a hard link to a file outside the scope", []string{"touch ../f; ln ../f f"}, []string{"../f 0644 0:0"}},
		{"what the group can read already", []string{"cd ..; touch roots own ours; chown 7:7 own; chmod 664 own; chown 7:100 ours; chmod 640 ours; mv roots own ours top"},
			[]string{"roots 0664 0:100", "own 0664 7:100", "ours 0660 7:100"}},
		{"what it cannot read", []string{"cd ..; touch key; chmod 640 key; mkdir -m 750 ann; touch ann/f; chown -R 7:7 ann; mv key ann top", "touch ann/g"},
			[]string{"key 0640 0:0", "ann 0750 7:7", "ann/f 0644 7:7", "ann/g 0644 0:0"}},
		{"what another group can write to", []string{"mkdir -m 775 ../out; mv ../out ."}, []string{"out 0775 0:0"}},
		{"a home", []string{"cd ..; mkdir dan; touch dan/.bashrc; chown -R 7:7 dan; mv dan top"}, []string{"dan 0755 7:7", "dan/.bashrc 0644 7:7"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, func(l *limits) { l.retry = nodeLimits().retry }) // The event that explains a rename may be late.
			top := filepath.Join(tmpfs(t), "top")
			must(t, os.Mkdir(top, 0o755))
			v := n.volumeAt(t, top)
			v.leave = func(path string) bool { return path == "own" }
			v.start()
			for _, script := range c.scripts {
				v.sh(script)
				v.settle()
			}
			v.expect(c.want...)
			v.expectNoMiss()
		})
	}
}

func TestAnOwnerGetsWhatRootWrites(t *testing.T) {
	t.Parallel()
	v := newNode(t, nil).localVolume(t)
	v.target.Owner = &perms.Owner{UID: 1000}
	must(t, os.Chown(v.dir, 1000, team))
	v.start()
	v.sh("touch f; mkdir -m 700 closed; mkdir closed/d; touch closed/d/f")
	v.settle()
	v.sh("touch closed/later")
	v.settle()
	v.expect("f 0664 1000:100", "closed 2700 1000:100", "closed/d/f 0644 1000:100", "closed/later 0644 1000:100")

	v.sh("chmod 755 closed")
	v.settle()
	v.expect("closed 2775 1000:100", "closed/d/f 0664 1000:100", "closed/later 0664 1000:100")
	v.expectNoMiss()
}

// A tenant who stalls for the whole quiet period gives up its promise, so such rounds do not count.
func TestNothingThatIsMadePrivateWithinTheQuietPeriodIsTouched(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.entriesPerSecond, l.backlog.node, l.backlog.scope = 1<<30, 1<<30, 1<<30 })
	v := n.localVolume(t)
	v.start()
	const files, perRound = 100_000, 250
	names := make([]string, perRound)
	for i := range names {
		names[i] = fmt.Sprint(i)
	}
	// inDir opens a directory for work on each of the names.
	inDir := func(dir string, work func(at int, name string) error) {
		at, err := unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0)
		must(t, err)
		defer unix.Close(at)
		for _, name := range names {
			if err := work(at, name); err != nil {
				t.Fatal(err)
			}
		}
	}
	countOthers := func(dir string, mode uint32) (others int) {
		var st unix.Stat_t
		inDir(dir, func(at int, name string) error {
			err := unix.Fstatat(at, name, &st, 0)
			if st.Mode&0o777 != mode {
				others++
			}
			return err
		})
		return others
	}

	want, opened := map[string]uint32{}, 0
	for round := 0; len(want)*perRound < files; round++ {
		dir, began := v.path(fmt.Sprint(round)), time.Now()
		must(t, os.Mkdir(dir, 0o777))
		inDir(dir, func(at int, name string) error {
			fd, err := unix.Openat(at, name, unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o666)
			return errors.Join(err, unix.Close(fd))
		})
		time.Sleep(5 * time.Millisecond) // Long enough for an agent that does not wait.
		early, mode := 0, uint32(0o644)
		if round%2 == 1 {
			must(t, unix.Chmod(dir, 0o700))
		} else {
			early, mode = countOthers(dir, mode), 0o600
			inDir(dir, func(at int, name string) error { return unix.Fchmodat(at, name, mode, 0) })
		}
		if time.Since(began) < 100*time.Millisecond {
			want[dir], opened = mode, opened+early
		}
	}
	v.settle()
	for dir, mode := range want {
		opened += countOthers(dir, mode)
	}
	if opened > 0 {
		t.Errorf("%d of %d files were opened to the group", opened, files)
	}
}

func TestANewFileWaitsUntilItsCreatorClosesIt(t *testing.T) {
	t.Parallel()
	v := newNode(t, func(l *limits) { l.openWait = time.Hour }).localVolume(t)
	v.start()
	w := v.watcher()
	w.mu.Lock() // Or a slow machine might show the creation without the open.
	f, err := os.Create(v.path("f"))
	w.mu.Unlock()
	must(t, err)
	v.write("later")
	v.await("later 0664 0:100")
	v.expect("f 0644 0:100")
	must(t, f.Close())
	v.await("f 0664 0:100")
}

func TestAFileThatStaysOpenIsRepairedInTheEnd(t *testing.T) {
	t.Parallel()
	v := newNode(t, func(l *limits) { l.openWait = 200 * time.Millisecond }).localVolume(t)
	v.start()
	f, err := os.Create(v.path("log"))
	must(t, err)
	v.await("log 0664 0:100")
	must(t, f.Close())
}

func TestWhatWasWrittenJustBeforeTheWatchesIsRepaired(t *testing.T) {
	t.Parallel()
	v := newNode(t, nil).localVolume(t)
	v.sh("mkdir -p a/b; touch a/b/f; touch -d 2001-01-01 a/b a")
	v.start()
	v.await("a/b/f 0664 0:100", "a 2775 0:100")
}

func TestRepairsWaitWhileTheTopIsClosed(t *testing.T) {
	t.Parallel()
	n := newNode(t, nil)
	v := n.localVolume(t)
	v.start()
	v.sh("chmod 700 .; touch f")
	eventually(t, "the event and a round have both asked for a probe", func() bool { return n.topProbes.Load() >= 2 })
	v.expect(". 2700 0:100", "f 0644 0:100")
	v.sh("chmod 775 .")
	v.await("f 0664 0:100")
}

func TestAnotherNodesDirectoryIsFound(t *testing.T) {
	t.Parallel()
	for name, sign := range map[string]func(*volume, *limits) func(){
		"when it is opened": func(v *volume, _ *limits) func() { return func() { v.sh("ls a/theirs") } },
		"when a pod starts": func(v *volume, _ *limits) func() { return func() { v.writers(v.mount()) } },
		"after any write": func(v *volume, l *limits) func() {
			l.searchInterval = 0
			return func() { v.write("elsewhere") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, nil)
			v, storage := n.networkVolume(t)
			give := sign(v, &n.limits)
			must(t, os.Mkdir(filepath.Join(storage.Backing, "a"), 0o777))
			v.start()
			must(t, os.MkdirAll(filepath.Join(storage.Backing, "a/theirs/deep"), 0o777))
			v.write("a/theirs/deep/f")
			give()
			v.await("a/theirs/deep/f 0664 0:100")
		})
	}
}

func TestStorageThatIgnoresChangesIsNotTriedForEver(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.retry = time.Second })
	v, storage := n.networkVolume(t)
	v.start()
	must(t, storage.Set(faultfs.Faults{IgnoreChmod: true}))
	v.write("f")
	eventually(t, "the chmod is tried", func() bool { return calls(t, storage).Calls[faultfs.Chmod] > 1 })
	eventually(t, "nothing waits", func() bool { return n.pending() == 0 })
	if tries := calls(t, storage).Calls[faultfs.Chmod]; tries > 4 { // The first made the top.
		t.Errorf("%d calls of chmod", tries)
	}
	v.expectNoMiss()
}

func TestNestedScopesShareAWatchAndOutliveEachOther(t *testing.T) {
	t.Parallel()
	n := newNode(t, func(l *limits) { l.instances = 1 })
	outer := n.localVolume(t)
	outer.sh("mkdir -p sub/d")
	inner := n.volumeAt(t, outer.path("sub"))
	outer.start()
	inner.start()
	ended := outer.watcher().ended
	outer.writers()
	<-ended
	if got, want := outer.watched(), []string{"./sub", "./sub/d"}; !slices.Equal(got, want) {
		t.Errorf("watched: %q, want %q", got, want)
	}
	inner.write("d/f")
	inner.await("d/f 0664 0:100")
}

func TestEachSuperblockOfAScopeIsWatched(t *testing.T) {
	t.Parallel()
	v, storage := newNode(t, nil).networkVolume(t)
	second := v.node.volumeAt(t, storage.Backing)
	v.writers(v.mount(), second.mount())
	eventually(t, "the watches are set up", func() bool { return v.node.Repairs(v.key).Watching })
	v.write("one")
	second.write("other")
	v.await("one 0664 0:100", "other 0664 0:100")
}

func TestAChmodThatIsReportedDuringARepairIsNotOverwritten(t *testing.T) {
	t.Parallel()
	v := newNode(t, nil).localVolume(t)
	v.sh("umask 002; mkdir d")
	var armed atomic.Bool
	v.afterStat(func(string) {
		if !armed.CompareAndSwap(true, false) {
			return
		}
		if err := unix.Chmod(v.path("d"), 0o2700); err != nil {
			t.Error(err)
		}
		for w, reported := v.watcher(), false; !reported && t.Context().Err() == nil; time.Sleep(time.Millisecond) {
			w.mu.Lock()
			reported = w.backlog.byKey[itemKey{w.tree.top, "d", repair}] != nil
			w.mu.Unlock()
		}
	})
	v.start()
	v.settle()
	armed.Store(true)
	must(t, unix.Chmod(v.path("d"), 0o2755))
	v.settle()
	v.expect("d 2700 0:100")
}

func TestBothEntriesOfAnExchangeAreRepaired(t *testing.T) {
	t.Parallel()
	top := filepath.Join(tmpfs(t), "top")
	must(t, os.Mkdir(top, 0o755))
	v := newNode(t, nil).volumeAt(t, top)
	v.sh("mkdir -p ../new/d d; touch ../new/d/f ../new/f ../new/g f g")
	v.start()
	v.settle()
	v.sh("touch f.new")
	for from, to := range map[string]string{"f.new": "f", "../new/g": "g", "../new/d": "d"} {
		must(t, unix.Renameat2(unix.AT_FDCWD, v.path(from), unix.AT_FDCWD, v.path(to), unix.RENAME_EXCHANGE))
	}
	v.settle()
	v.expect("f 0664 0:100", "g 0664 0:100", "d 2775 0:100", "d/f 0664 0:100")
}

func TestANewFileWaitsThoughItsOpenIsReportedFirst(t *testing.T) {
	t.Parallel()
	v, storage := newNode(t, func(l *limits) { l.openWait = time.Hour }).networkVolume(t)
	v.start()
	must(t, os.WriteFile(filepath.Join(storage.Backing, "f"), nil, 0o666))
	w := v.watcher()
	report := func(mask uint32) { w.handle(event{watch: w.tree.top.watch, mask: mask, name: []byte("f")}, time.Now()) }
	report(unix.IN_OPEN)
	report(unix.IN_CREATE)
	v.write("later")
	v.await("later 0664 0:100")
	v.expect("f 0644 0:100")
	report(unix.IN_CLOSE_WRITE)
	v.await("f 0664 0:100")
}

func TestAddingAWatchAgainLosesNoEvent(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	must(t, err)
	defer unix.Close(fd)
	add := func(int) error {
		_, err := unix.InotifyAddWatch(fd, dir, watchedEvents)
		return err
	}
	must(t, add(0))
	defer loop(t, add)()
	buf := make([]byte, 4096)
	for began := time.Now(); time.Since(began) < 300*time.Millisecond; {
		must(t, unix.Chmod(dir, 0o700))
		if _, err := unix.Read(fd, buf); err != nil {
			t.Fatal("a chmod was not reported: ", err)
		}
	}
}
