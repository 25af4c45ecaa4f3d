package perms

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func freeze(t *testing.T, path string) {
	t.Helper()
	const immutable = 0x10 // FS_IMMUTABLE_FL
	f, err := os.Open(path)
	must(t, err)
	must(t, errors.Join(unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, immutable), f.Close()))
}

func TestAnOwnerWhoKeepsChangingAFileCannotHoldThePass(t *testing.T) {
	root, mode := newVolume(t), uint32(0o4755)
	build(t, root, "./ 2770 0:100", "f 4755 7:7")
	r := mustFix(t, root, Target{Group: team, Rule: Kubelet}, Options{BeforeChange: func([]Change) error {
		mode ^= 1
		return unix.Chmod(filepath.Join(root, "f"), mode)
	}})
	if r.Failed != 1 || !errors.Is(r.Failures[0], errKeepsChanging) {
		t.Errorf("failures: %v", r.Failures)
	}
}

func TestATopThatItsOwnerClosesIsNotOpenedAgain(t *testing.T) {
	for meanwhile, want := range map[string]string{"./ 0700 26:100": "./ 0700 26:100", "PG_VERSION 0600 26:26": "./ 0775 26:100"} {
		root := newVolume(t)
		build(t, root, "./ 0755 26:0", "f 0644 26:0")
		_, err := openTreeAt(t, root).Fix(t.Context(), Target{Group: team}, before("f", func() { build(t, root, meanwhile) }))
		if !errors.Is(err, ErrTopChanged) {
			t.Errorf("after %q: %v", meanwhile, err)
		}
		expect(t, root, want)
	}
}

func TestWhatIsMovedBehindTheWalkEndsRight(t *testing.T) {
	// Each move is made while the walk is in one of a and b, and has yet to see the other.
	for name, move := range map[string]func(in, ahead string) error{
		"a right directory is renamed":  func(_, ahead string) error { return os.Rename(ahead, ahead+"-renamed") },
		"a directory moves behind":      func(in, ahead string) error { return os.Rename(ahead, filepath.Join(in, "moved")) },
		"an unlisted file moves behind": func(in, ahead string) error { return os.Rename(filepath.Join(ahead, "f"), filepath.Join(in, "f")) },
	} {
		t.Run(name, func(t *testing.T) {
			root := newVolume(t)
			build(t, root, "c/ 2775 7:100")
			for _, dir := range []string{"a", "b"} {
				build(t, root, dir+"/ 2775 7:100", dir+"/f 0644 7:7")
			}
			build(t, root, "d/ 2775 7:100")
			moved := false
			r := mustFix(t, root, Target{Group: team}, Options{Workers: 1, BeforeChange: func(batch []Change) error {
				in := filepath.Dir(batch[0].Path)
				if in == "." || moved {
					return nil
				}
				moved = true
				ahead, done := map[string]string{"a": "b", "b": "a"}[in], map[string]string{"a": "c", "b": "d"}[in]
				time.Sleep(20 * time.Millisecond) // The kernel's clock for files is coarser than ours.
				return move(filepath.Join(root, done), filepath.Join(root, ahead))
			}})
			for path, now := range snapshot(t, root) {
				if now.GID != team || r.Changed != 3 {
					t.Errorf("%q is %v, and counts are %+v", path, now, r.Counts)
				}
			}
		})
	}
}

func TestARefusalFirstMetInASweepCountsOnce(t *testing.T) {
	root := newVolume(t)
	build(t, root, "f 0644 7:7")
	r := mustFix(t, root, Target{Group: team}, before("f", func() {
		build(t, root, "late 0644 7:7")
		freeze(t, filepath.Join(root, "late"))
	}))
	if r.Failed != 1 {
		t.Errorf("failures: %v", r.Failures)
	}
}

func TestChmodsThatHoldDoNotVouchForChowns(t *testing.T) {
	fs := faultfs.New(t)
	build(t, fs.Backing, "./ 2770 0:100", "later/ 2775 7:100", "later/f 0644 7:7")
	for i := range 2 * changesToVerify {
		build(t, fs.Backing, fmt.Sprint(i, " 0644 7:100"))
	}
	must(t, fs.Set(faultfs.Faults{IgnoreChown: true}))
	if r := mustFix(t, fs.Dir, Target{Group: team}, Options{Workers: 1}); r.Failed != 1 {
		t.Errorf("counts are %+v", r.Counts)
	}
	expect(t, fs.Backing, "later/f 0644 7:7")
}

func TestAPassThatWaitsForTheLimiterDoesNotSeemStalled(t *testing.T) {
	root := newVolume(t)
	fill(t, root, 10)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	limiter, progress := rate.NewLimiter(rate.Every(24*time.Hour), 1), new(Progress)
	go func() {
		defer cancel()
		eventually(t, func() bool { return limiter.Tokens() < 0 })
		calls := progress.Calls()
		eventually(t, func() bool { return progress.Calls() > calls+1 })
	}()
	if _, err := openTreeAt(t, root).Fix(ctx, Target{Group: team}, Options{Workers: 1, Limiter: limiter, Progress: progress}); !errors.Is(err, context.Canceled) {
		t.Errorf("Fix gives %v", err)
	}
}

// initdb closes the top and writes PG_VERSION, after the caller has decided on it.
func TestATopThatHasJustBecomePrivateIsNotOpened(t *testing.T) {
	calls := map[string]func(*Tree, Target) (Result, error){
		"Fix": func(tree *Tree, target Target) (Result, error) { return tree.Fix(t.Context(), target, Options{}) },
		"RestoreTop": func(tree *Tree, target Target) (Result, error) {
			return tree.RestoreTop(t.Context(), target, Options{})
		},
		"OpenTop": func(tree *Tree, target Target) (Result, error) { return tree.OpenTop(t.Context(), target) },
	}
	for how, closeTop := range map[string]func(root string){
		"mode":   func(root string) { build(t, root, "./ 0700 26:100") },
		"marker": func(root string) { build(t, root, "PG_VERSION 0600 26:26") },
		"ACL": func(root string) {
			must(t, errors.Join(unix.Setxattr(root, fd.XattrAccessACL, namedACL(), 0), unix.Chmod(root, 0o750)))
		},
	} {
		for name, call := range calls {
			for _, rule := range []Rule{Safe, Kubelet} {
				root, target := newVolume(t), Target{Group: team, Rule: rule}
				build(t, root, "./ 0750 26:100", "f 0644 26:0")
				tree := openTreeAt(t, root)
				if name == "Fix" { // It alone opens a top that the caller knew to be private.
					_, err := tree.Look(t.Context(), target)
					must(t, err)
				}
				closeTop(root)
				was := stateOf(t, root)
				_, err := call(tree, target)
				if now := stateOf(t, root); errors.Is(err, ErrTopChanged) != (rule == Safe) || (now == was) != (rule == Safe) {
					t.Errorf("%s under %v, closed by its %s: the top is %v, with error %v", name, rule, how, now, err)
				}
			}
		}
	}
}
