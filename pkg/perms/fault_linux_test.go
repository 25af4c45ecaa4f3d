package perms

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func statsOf(t *testing.T, fs *faultfs.FS) faultfs.Stats {
	t.Helper()
	stats, err := fs.Stats()
	must(t, err)
	return stats
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Error("waited in vain")
			return
		}
	}
}

// start runs a pass until fs holds one of its calls. wait returns its outcome.
func start(t *testing.T, fs *faultfs.FS, pass func() (Result, error)) (wait func() (Result, error)) {
	t.Helper()
	var (
		r    Result
		err  error
		done = make(chan struct{})
	)
	go func() {
		defer close(done)
		r, err = pass()
	}()
	eventually(t, func() bool { return statsOf(t, fs).Held > 0 })
	return func() (Result, error) {
		<-done
		return r, err
	}
}

func failing(errno unix.Errno, name string, ops ...faultfs.Op) faultfs.Faults {
	return faultfs.Faults{Failures: []faultfs.Failure{{Ops: ops, Name: name, Errno: errno}}}
}

func TestStorageThatRefusesOrIgnoresTheTop(t *testing.T) {
	for _, c := range []struct {
		name, from, to string
		faults         faultfs.Faults
		want           []error
	}{
		{"root squash", "./ 0755 0:0", "./ 0755 0:0", faultfs.RootSquash(), []error{ErrRefused, unix.EPERM}},
		{"root squash, regrouping", "./ 2770 0:5", "./ 2770 0:5", faultfs.RootSquash(), []error{ErrRefused}},
		{"read-only", "./ 0755 0:0", "./ 0755 0:0", failing(unix.EROFS, "", faultfs.Writes()...), []error{ErrRefused, unix.EROFS}},
		{"unmapped group", "./ 0755 0:0", "./ 0755 0:0", failing(unix.EINVAL, "", faultfs.Chown), []error{ErrRefused}},
		{"chown ignored", "./ 0755 0:0", "./ 0755 0:0", faultfs.Faults{IgnoreChown: true}, []error{ErrIgnored}},
		{"chmod ignored", "./ 0755 0:0", "./ 0755 0:100", faultfs.Faults{IgnoreChmod: true}, []error{ErrIgnored}},
		{"setgid dropped", "./ 0755 0:0", "./ 0775 0:100", faultfs.Faults{DropSetgid: true}, []error{ErrIgnored}},
		{"stale", "./ 0755 0:0", "./ 0755 0:0", failing(unix.ESTALE, ""), []error{unix.ESTALE}},
	} {
		t.Run(c.name, func(t *testing.T) {
			fs := faultfs.New(t)
			tree := openTreeAt(t, fs.Dir)
			must(t, fs.Set(c.faults))
			check := func(_ Result, err error) {
				t.Helper()
				for _, want := range c.want {
					if !errors.Is(err, want) {
						t.Errorf("the error is %v, want %v", err, want)
					}
				}
				expect(t, fs.Backing, c.to)
			}
			build(t, fs.Backing, c.from)
			check(tree.FixEmpty(t.Context(), Target{Group: team}))
			build(t, fs.Backing, c.from, "f 0644 7:0")
			check(tree.Fix(t.Context(), Target{Group: team}, Options{}))
			if !c.faults.DropSetgid {
				expect(t, fs.Backing, "f 0644 7:0")
			}
		})
	}
}

func TestStorageThatFailsEveryChangeIsNotWalkedToItsEnd(t *testing.T) {
	const files = 4 * maxErrors
	fs := faultfs.New(t)
	fill(t, fs.Backing, files)
	for _, c := range []struct {
		faults faultfs.Faults
		want   error
	}{
		{faultfs.RootSquash(), ErrRefused},
		{faultfs.Faults{IgnoreChown: true}, ErrIgnored},
		{failing(unix.EROFS, "file*", faultfs.Writes()...), ErrRefused},
		{failing(unix.EDQUOT, "", faultfs.Chown), unix.EDQUOT},
	} {
		build(t, fs.Backing, "./ 0775 0:100")
		must(t, errors.Join(fs.Set(c.faults), fs.ResetStats()))
		_, err := openTreeAt(t, fs.Dir).Fix(t.Context(), Target{Group: team}, Options{})
		if calls := statsOf(t, fs).Calls; !errors.Is(err, c.want) || calls[faultfs.Chown] > maxErrors+DefaultWorkers || calls[faultfs.Chmod] > 0 {
			t.Errorf("%v after the calls %v, want %v", err, calls, c.want)
		}
		expect(t, fs.Backing, "./ 0775 0:100")
	}
}

func TestAFaultKeepsTheTopUnfinishedAndTheNextPassEndsTheWork(t *testing.T) {
	for _, errno := range []unix.Errno{unix.EIO, unix.ESTALE, unix.ENOSPC, unix.EDQUOT} {
		fs := faultfs.New(t)
		for _, op := range []faultfs.Op{faultfs.Getattr, faultfs.Listxattr, faultfs.Chown, faultfs.Chmod, faultfs.Opendir, faultfs.Readdir} {
			t.Run(fmt.Sprint(unix.ErrnoName(errno), " on ", op), func(t *testing.T) {
				build(t, fs.Backing, "./ 0755 0:0", "bad\x1b/ 0755 0:0", "bad\x1b/f 0644 7:0", "good/ 0755 7:0", "good/f 0644 7:0")
				must(t, fs.Set(failing(errno, "bad?", op)))
				r, err := openTreeAt(t, fs.Dir).Fix(t.Context(), Target{Group: team}, Options{})
				if !errors.Is(err, errno) || errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), `"bad\x1b`) || r.Failed == 0 {
					t.Errorf("Fix counts %+v, and gives %v", r.Counts, err)
				}
				expect(t, fs.Backing, "./ 0775 0:100", "good/f 0664 7:100")

				must(t, fs.Set(faultfs.Faults{}))
				mustFix(t, fs.Dir, Target{Group: team}, Options{})
				expect(t, fs.Backing, "./ 2775 0:100", "bad\x1b/ 2775 0:100", "bad\x1b/f 0664 7:100")
			})
		}
	}
}

func TestAFaultInTheLastSweepTakesTheMarkBack(t *testing.T) {
	fs := faultfs.New(t)
	tree := openTreeAt(t, fs.Dir)
	must(t, fs.HoldAfter(2)) // The third change is the mark.
	wait := start(t, fs, func() (Result, error) { return tree.Fix(t.Context(), Target{Group: team}, Options{}) })
	build(t, fs.Backing, "late 0644 7:7")
	must(t, errors.Join(fs.Set(failing(unix.EIO, "late", faultfs.Chown)), fs.Resume()))
	if _, err := wait(); !errors.Is(err, unix.EIO) {
		t.Errorf("Fix gives %v", err)
	}
	expect(t, fs.Backing, "./ 0775 0:100")
}

func TestAStopInTheLastSweepTakesTheACLBack(t *testing.T) {
	root, full := newVolume(t), errors.New("the journal is full")
	build(t, root, "./ 2770 0:100", "0 0644 7:7")
	next := 0
	// Each file brings the next, so that the last sweep finds one.
	r, err := openTreeAt(t, root).Fix(t.Context(), Target{Group: team, ACL: true}, Options{BeforeChange: func(batch []Change) error {
		if stateOf(t, root).defaultACL != "" {
			return full
		}
		if batch[0].Path != "." {
			next++
			build(t, root, fmt.Sprint(next, " 0644 7:7"))
		}
		return nil
	}, Workers: 1})
	if now := stateOf(t, root); !errors.Is(err, full) || now.defaultACL != "" || r.After.DefaultACL != ACLAbsent {
		t.Errorf("Fix gives %v, and leaves the ACL %q", err, now.defaultACL)
	}
}

// On NFS, this is how a file looks that another client has deleted.
func TestAStaleEntryThatIsGoneIsNoFailure(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "f 0644 7:0")
	r := mustFix(t, fs.Dir, Target{Group: team}, before("f", func() {
		must(t, errors.Join(os.Remove(filepath.Join(fs.Dir, "f")), fs.Set(failing(unix.ESTALE, "", faultfs.Chown))))
	}))
	if r.Failed != 0 {
		t.Errorf("failures: %v", r.Failures)
	}
}

func TestEntriesThatRefuseForGoodDoNotHoldTheTopBack(t *testing.T) {
	root := newVolume(t)
	build(t, root, "frozen/ 0755 7:0")
	fill(t, root, 2*maxErrors)
	for path := range snapshot(t, root) {
		if path == "frozen" {
			build(t, root, "frozen/free 0644 7:0")
		}
		if path != "." {
			freeze(t, filepath.Join(root, path))
		}
	}
	r := mustFix(t, root, Target{Group: team}, Options{Workers: 1})
	expect(t, root, "./ 2775 0:100", "file0 0644 1000:0", "frozen 0755 7:0", "frozen/free 0664 7:100")
	if r.Counts != (Counts{Changed: 2, Failed: 2*maxErrors + 1}) || len(r.Failures) != maxFailures || !errors.Is(r.Failures[0], unix.EPERM) {
		t.Errorf("counts are %+v, and the failures %v", r.Counts, r.Failures)
	}
}

func TestAReadOnlySnapshotIsNotEntered(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "~snapshot/ 0755 0:0", "~snapshot/~old 0644 0:0", "f 0644 7:0")
	must(t, fs.Set(failing(unix.EROFS, "~*", faultfs.Writes()...)))
	if r := mustFix(t, fs.Dir, Target{Group: team}, Options{}); r.Counts != (Counts{Changed: 2, Failed: 1}) {
		t.Errorf("counts are %+v", r.Counts)
	}
}

func TestAHungStorageHoldsFewThreadsAndThePassResumes(t *testing.T) {
	fs := faultfs.New(t)
	fill(t, fs.Backing, 300)
	tree := openTreeAt(t, fs.Dir)
	must(t, fs.HoldAfter(2))
	wait := start(t, fs, func() (Result, error) { return tree.Fix(t.Context(), Target{Group: team}, Options{}) })
	eventually(t, func() bool { return statsOf(t, fs).Held >= walk.FirstWidth })
	// A whole pass elsewhere is served meanwhile, and gives this one time to grow if it were to.
	other := newVolume(t)
	fill(t, other, 2000)
	mustFix(t, other, Target{Group: team}, Options{})
	if held := statsOf(t, fs).Held; held > 2*walk.FirstWidth {
		t.Errorf("%d calls are held", held)
	}
	must(t, fs.Resume())
	if r, err := wait(); err != nil || r.Changed != 301 {
		t.Errorf("Fix counts %+v, and gives %v", r.Counts, err)
	}
}

func TestWorkersIsAnUpperBound(t *testing.T) {
	fs := faultfs.New(t)
	fill(t, fs.Backing, 100)
	must(t, fs.Set(faultfs.Faults{Latency: time.Millisecond}))
	mustFix(t, fs.Dir, Target{Group: team}, Options{Workers: 3})
	if most := statsOf(t, fs).MaxInFlight; most > 3 {
		t.Errorf("%d calls were in flight", most)
	}
}

func TestACancelledPassLetsGoOfTheMount(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 0755 7:0", "a/b/ 0755 7:0", "c/ 0755 7:0")
	fill(t, filepath.Join(root, "a/b"), 1000)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tree := openTreeAt(t, root)
	r, err := tree.Fix(ctx, Target{Group: team}, before("a/b/file500", cancel))
	if !errors.Is(err, context.Canceled) || r.Changed < 3 || r.After.String() != "0775 0:100" {
		t.Errorf("Fix counts %+v, leaves %v, and gives %v", r.Counts, r.After, err)
	}
	expect(t, root, "a/b/file500 0644 1000:0")
	must(t, tree.Close())
	must(t, unix.Unmount(root, 0))
}
