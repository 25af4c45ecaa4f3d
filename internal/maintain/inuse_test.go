//go:build linux

package maintain

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// longWaits lets no wait for a program run out, however slow the machine is.
func longWaits(l *limits) {
	l.openWait, l.readerWait, l.gitPause, l.maxDirWaits = time.Hour, time.Hour, time.Hour, 20
}

// atOnce has no repair made until the agent has read the events of work, as if that took less than the quiet period.
func (v *volume) atOnce(m scope.WriterMount, work func()) {
	v.t.Helper()
	v.settle()
	v.stop(m)
	work()
	v.write("last")
	w := v.watcher()
	eventually(v.t, "the events are read", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.backlog.byKey[itemKey{w.tree.top, "last", repair}] != nil
	})
	v.writers(m)
}

// repairsGoOn returns once files that are written now, one after the other, have been repaired.
func (v *volume) repairsGoOn() {
	v.t.Helper()
	for _, name := range []string{"later", "latest"} {
		v.write(name)
		v.await(name + " 0664 0:100")
	}
}

func (v *volume) open(name string) *os.File {
	v.t.Helper()
	f, err := os.Open(v.path(name))
	must(v.t, err)
	v.t.Cleanup(func() { _ = f.Close() })
	return f
}

func TestTarReadsWhatWasJustWritten(t *testing.T) {
	t.Parallel()
	for name, operand := range map[string]string{"a file": "d/dump", "a directory": "d"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newNode(t, longWaits).localVolume(t)
			v.sh("mkdir d")
			var complaints bytes.Buffer
			tar := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "tar"), "czf", "-", operand)
			tar.Dir, tar.Stderr = v.dir, &complaints
			archive, err := tar.StdoutPipe()
			must(t, err)

			v.atOnce(v.start(), func() {
				v.sh("chmod g-w d; head -c 12000000 /dev/urandom >d/dump")
				must(t, tar.Start())
				_, err := archive.Read(make([]byte, 1)) // It is in mid-file now, and stays there until the pipe is read.
				must(t, err)
			})
			v.repairsGoOn()
			_, err = io.Copy(io.Discard, archive)
			must(t, err)
			if err := tar.Wait(); err != nil {
				t.Errorf("tar: %v\n%s", err, &complaints)
			}
			v.await("d 2775 0:100", "d/dump 0664 0:100")
			v.expectNoMiss()
		})
	}
}

func TestWhatIsBelowAnOpenDirectoryWaits(t *testing.T) {
	t.Parallel()
	v := newNode(t, longWaits).localVolume(t)
	v.sh("umask 002; mkdir -p d/e")
	var dir *os.File
	v.atOnce(v.start(), func() {
		dir = v.open("d")
		v.sh("touch d/e/f; ls d") // The end of another listing is not the end of this one.
	})
	v.repairsGoOn()
	v.expect("d/e/f 0644 0:100")
	must(t, dir.Close())
	v.await("d/e/f 0664 0:100")
}

func TestAWorkTreeWaitsWhileGitIsAtWork(t *testing.T) {
	t.Parallel()
	for name, pauses := range map[string]func(*limits){
		"any command": func(l *limits) { l.gitPause, l.rebasePause = time.Hour, time.Hour },
		"a rebase":    func(l *limits) { l.gitPause, l.rebasePause = 0, time.Hour },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newNode(t, pauses).localVolume(t)
			v.sh("umask 002; git init -q repo; mkdir repo/src")
			if name == "a rebase" {
				v.sh("umask 002; mkdir repo/.git/rebase-merge")
			}
			v.atOnce(v.start(), func() { v.sh("cd repo; git read-tree --empty; touch src/f") })
			v.repairsGoOn()
			v.expect("repo/src/f 0644 0:100")
		})
	}
}

func TestAFileWaitsForTheLastOfItsReaders(t *testing.T) {
	t.Parallel()
	v := newNode(t, longWaits).localVolume(t)
	var reader *os.File
	v.atOnce(v.start(), func() {
		v.sh(": >f") // A parallel test's fork could delay this process's close, and the two opens would be reported as one.
		reader = v.open("f")
		v.sh("chmod 755 f; cat f")
	})
	v.repairsGoOn()
	v.expect("f 0755 0:100")
	must(t, reader.Close())
	v.await("f 0775 0:100")
}

func TestTheOpenOfAWaitingFileHoldsUpItsNeighboursOnce(t *testing.T) {
	t.Parallel()
	v := newNode(t, nil).localVolume(t)
	v.stop(v.start())
	w, now := v.watcher(), time.Now().Add(time.Hour)
	report := func(name string, masks ...uint32) {
		for _, mask := range masks {
			w.handle(event{watch: w.tree.top.watch, mask: mask, name: []byte(name)}, now)
		}
	}
	expectHeldUp := func(when string, want bool) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if got := w.inUse(w.backlog.byKey[itemKey{w.tree.top, "neighbour", repair}], now); got != want {
			t.Errorf("%s, the neighbour waits: %t", when, got)
		}
	}
	report("neighbour", unix.IN_CREATE, unix.IN_OPEN, unix.IN_CLOSE_WRITE)
	report("new", unix.IN_CREATE, unix.IN_OPEN, unix.IN_CLOSE_WRITE)
	report("old", unix.IN_OPEN, unix.IN_CLOSE_NOWRITE)
	expectHeldUp("after a write and the read of a right file", false)
	report("new", unix.IN_OPEN, unix.IN_CLOSE_NOWRITE)
	expectHeldUp("after the first read", true)
	now = now.Add(w.limits.quiet)
	report("new", unix.IN_OPEN, unix.IN_CLOSE_NOWRITE)
	expectHeldUp("after a later one", false)
}

func TestChangesToAFileDoNotProlongItsWaitForAReader(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		masks []uint32
		limit time.Duration
	}{
		"appends": {[]uint32{unix.IN_OPEN, unix.IN_CLOSE_WRITE}, nodeLimits().openWait},
		"touches": {[]uint32{unix.IN_OPEN, unix.IN_ATTRIB, unix.IN_CLOSE_WRITE}, nodeLimits().openWait},
		"chmods":  {[]uint32{unix.IN_ATTRIB}, nodeLimits().readerWait},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newNode(t, nil).localVolume(t)
			v.stop(v.start())
			w, began := v.watcher(), time.Now().Add(time.Hour)
			waitsAfter := func(elapsed time.Duration, masks ...uint32) bool {
				now := began.Add(elapsed)
				for _, mask := range masks {
					w.handle(event{watch: w.tree.top.watch, mask: mask, name: []byte("log")}, now)
				}
				w.mu.Lock()
				defer w.mu.Unlock()
				it := w.backlog.byKey[itemKey{w.tree.top, "log", repair}]
				if !w.inUse(it, it.due) {
					return false
				}
				w.backlog.move(it, w.postpone(it, it.due))
				return true
			}
			waitsAfter(0, unix.IN_CREATE, unix.IN_OPEN, unix.IN_CLOSE_WRITE, unix.IN_OPEN) // touch log; tail -f log
			elapsed := time.Second
			for elapsed < 2*c.limit && waitsAfter(elapsed, c.masks...) {
				elapsed += time.Second
			}
			if elapsed < c.limit || elapsed > c.limit+time.Second {
				t.Errorf("it waited for %s, want %s", elapsed, c.limit)
			}
		})
	}
}

func TestEachWaitForAProgramEnds(t *testing.T) {
	t.Parallel()
	const brief = 200 * time.Millisecond
	for name, c := range map[string]struct {
		edit func(*limits)
		use  func(*volume)
	}{
		"a reader stays":               {func(l *limits) { l.readerWait = brief }, func(v *volume) { v.open("d/f") }},
		"a daemon holds the directory": {func(l *limits) { l.openWait = brief }, func(v *volume) { v.open("d") }},
		"the directory is always busy": {func(l *limits) { l.maxDirWaits = 2 }, func(v *volume) { v.open("d") }},
		"git has finished":             {func(l *limits) { l.gitPause = brief }, func(v *volume) { v.write("d/.git/index.lock") }},
		"git never finishes":           {func(l *limits) { l.readerWait = brief }, func(v *volume) { v.write("d/.git/index.lock") }},
		"a close is not reported":      {func(l *limits) { l.openWait = brief }, func(v *volume) { v.open("d/f"); v.sh("touch d/g; cat d/f") }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newNode(t, func(l *limits) { longWaits(l); c.edit(l) }).localVolume(t)
			v.sh("umask 002; mkdir -p d/.git")
			v.atOnce(v.start(), func() { v.write("d/f"); c.use(v) })
			v.await("d/f 0664 0:100")
		})
	}
}

func TestAnOpenThatIsReportedDuringARepairStopsIt(t *testing.T) {
	t.Parallel()
	n := newNode(t, longWaits)
	if n.limits.seesOwnOpens {
		t.Skip("this kernel reports O_PATH descriptors, so a task cannot tell a program's open from its own")
	}
	v := n.localVolume(t)
	v.sh("umask 002; mkdir d")
	var armed atomic.Bool
	opened := make(chan *os.File, 1)
	v.afterStat(func(string) {
		if !armed.CompareAndSwap(true, false) {
			return
		}
		dir, err := os.Open(v.path("d"))
		if err != nil {
			t.Error(err)
		}
		for w, reported := v.watcher(), false; !reported && t.Context().Err() == nil; time.Sleep(time.Millisecond) {
			w.mu.Lock()
			reported = w.tree.top.children["d"].use.opens > 0
			w.mu.Unlock()
		}
		opened <- dir
	})
	v.start()
	v.settle()
	armed.Store(true)
	must(t, unix.Chmod(v.path("d"), 0o2755))
	dir := <-opened
	v.repairsGoOn()
	v.expect("d 2755 0:100")
	must(t, dir.Close())
	v.await("d 2775 0:100")
}
