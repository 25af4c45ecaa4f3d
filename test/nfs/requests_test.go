//go:build linux && nfs

package nfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/kubeletway"
)

// awaitIdle lets new files reach the age from which a pass judges them by the listing.
func awaitIdle() { time.Sleep(3100 * time.Millisecond) }

func filesInDirectories(dirs, files int) (before, after listing) {
	before, after = listing{"./": "0755 0:0"}, listing{"./": "2775 0:100"}
	for d := range dirs {
		dir := fmt.Sprintf("dir%d/", d)
		before[dir], after[dir] = "0755 1000:1000", "2775 1000:100"
		for f := range files {
			file := fmt.Sprint(dir, "file", f)
			before[file], after[file] = "0644 1000:1000", "0664 1000:100"
		}
	}
	return before, after
}

func TestRequestsForEachEntry(t *testing.T) {
	before, after := filesInDirectories(5, 100)
	cases := []struct {
		share
		// each is what a file costs: chown, chmod, and perhaps its ACL.
		each float64
	}{
		{newShare(t, "3,noacl", trusting, before), 2},
		{newShare(t, "3", trusting, before), 3},
		{newShare(t, "4.2", onExt4, before), 3},
	}
	awaitIdle()
	for _, c := range cases {
		t.Run("v"+c.version, func(t *testing.T) {
			measure := func(what string, walk func(top string)) (perEntry float64, rpcs map[string]int) {
				s := c.mountAgain(t)
				start := time.Now()
				rpcs = s.rpcs(t, func() { walk(s.client) })
				perEntry = float64(rpcs["all"]) / float64(len(before))
				t.Logf("%s: %.2f requests an entry, in %.1f s: %v", what, perEntry, time.Since(start).Seconds(), rpcs)
				after.expect(t, s.server)
				return perEntry, rpcs
			}
			// A file whose listing has grown old, as on a busy machine, costs a stat more.
			var late int
			n, rpcs := measure("first pass", func(top string) { late = fixCountingLate(t, top) })
			if limit := c.each + 0.25 + float64(late)/float64(len(before)); n < c.each || n > limit {
				t.Errorf("%.2f requests for each changed entry, want %.2f to %.2f: %v", n, c.each, limit, rpcs)
			}
			n, rpcs = measure("second pass", func(top string) { late = fixCountingLate(t, top) })
			if rpcs["SETATTR"] != 0 || n > 0.2+float64(late)/float64(len(before)) {
				t.Errorf("%.2f requests for each correct entry: %v", n, rpcs)
			}
			measure("kubelet's way", func(top string) {
				_, err := kubeletway.Apply(t.Context(), top, 100)
				must(t, err)
			})
		})
	}
}

// The mode is read again just before a chmod. With no chown, whose reply has it, that takes a request.
func TestRequestsForAFileThatNeedsOnlyAChmod(t *testing.T) {
	type layout struct{ dirs, files int }
	cases := []struct {
		layout
		version, export string
		// each is what a file costs: a stat, the chmod, and perhaps its ACL.
		each float64
	}{
		{layout{3, 100}, "3,noacl", trusting, 2},
		{layout{3, 100}, "4.2", onExt4, 3},
		// The client keeps so large a listing in many pages, and each chmod must not cost a new one.
		{layout{1, 1200}, "3,noacl", trusting, 2},
		{layout{1, 1200}, "4.2", onExt4, 3},
	}
	for _, c := range cases {
		t.Run(fmt.Sprintf("v%s, %d files in a directory", c.version, c.files), func(t *testing.T) {
			before, after := filesInDirectories(c.dirs, c.files)
			for name, attrs := range before {
				before[name] = strings.Replace(attrs, ":1000", ":100", 1)
			}
			s := newShare(t, c.version, c.export, before)
			awaitIdle()
			var late int
			rpcs := s.rpcs(t, func() { late = fixCountingLate(t, s.client) })
			after.expect(t, s.server)

			entries := float64(len(before))
			n := float64(rpcs["all"]) / entries
			t.Logf("%.2f requests an entry, with %d entries late: %v", n, late, rpcs)
			if limit := c.each + 0.25 + float64(late)/entries; n > limit {
				t.Errorf("%.2f requests for each changed entry, want at most %.2f: %v", n, limit, rpcs)
			}
			// The top needs a chown too, and each directory gets its setgid by itself.
			if most := len(before) + c.dirs + 2; rpcs["SETATTR"] > most {
				t.Errorf("%d SETATTR calls, want at most %d", rpcs["SETATTR"], most)
			}
		})
	}
}

// fixCountingLate makes a pass, and returns how many entries it took longer than 3 seconds to reach.
func fixCountingLate(t *testing.T, top string) int {
	t.Helper()
	progress, early := new(perms.Progress), make(chan perms.Counts, 1)
	timer := time.AfterFunc(3*time.Second, func() { early <- progress.Counts() })
	all := fix(t, top, perms.Options{Progress: progress, BeforeChange: func([]perms.Change) error { return nil }}).Counts
	if timer.Stop() {
		return 0
	}
	soon := <-early
	return int(all.Changed + all.AlreadyRight - soon.Changed - soon.AlreadyRight)
}

func fix(t testing.TB, top string, opts perms.Options) perms.Result {
	t.Helper()
	tree, err := perms.Open(t.Context(), top)
	must(t, err)
	result, err := tree.Fix(t.Context(), perms.Target{Group: 100}, opts)
	must(t, errors.Join(err, tree.Close()))
	if result.Failed > 0 {
		t.Errorf("failures: %v", result.Failures)
	}
	return result
}

// A chown overwrites these without a trace, so no cache may stand in for the server.
func TestWhatTheClientHasCachedIsNotTrusted(t *testing.T) {
	// The top needs no change before it is listed, which would empty the cache anyway.
	before := listing{"./": "0775 0:100"}
	changed := listing{}
	for i := range 4 {
		setuid, regrouped := fmt.Sprint("setuid", i), fmt.Sprint("regrouped", i)
		before[setuid], changed[setuid] = "0755 1000:1000", "4755 1000:1000"
		before[regrouped], changed[regrouped] = "0664 1000:1000", "0664 1000:500"
	}
	var shares []share
	for _, version := range []string{"3,noacl", "4.2", "3,noacl,nordirplus", "4.2,nordirplus"} {
		shares = append(shares, newShare(t, version+",actimeo=600", trusting, before))
	}
	awaitIdle()
	for _, s := range shares {
		before.expect(t, s.client)
		changed.set(t, s.server)
		before.expect(t, s.client) // It is stale.
	}
	for _, s := range shares {
		t.Run("v"+s.version, func(t *testing.T) {
			fix(t, s.client, perms.Options{})
			changed.with(listing{"./": "2775 0:100"}).expect(t, s.server)
		})
	}
}

func TestAnotherClientsChangeAfterTheListingIsKept(t *testing.T) {
	idle := listing{"./": "0755 0:0", "closed": "0644 1000:1000", "script": "0644 1000:1000", "chmod only": "0644 1000:100"}
	busy := listing{"./": "0755 0:0", "a": "0755 1000:1000", "b": "0755 1000:1000"}
	eachVersion(t, func(t *testing.T, version string) {
		s, slow := newShare(t, version, trusting, idle), newShare(t, version+",actimeo=600", trusting, busy)
		awaitIdle()
		modes := map[string]uint32{"closed": 0o600, "script": 0o755, "chmod only": 0o600}
		fix(t, s.client, perms.Options{BeforeChange: func(batch []perms.Change) (err error) {
			for _, c := range batch {
				if mode, ok := modes[c.Path]; ok {
					err = errors.Join(err, unix.Chmod(filepath.Join(s.server, c.Path), mode))
				}
			}
			return err
		}})
		listing{"./": "2775 0:100", "closed": "0600 1000:1000", "script": "0775 1000:100", "chmod only": "0600 1000:100"}.expect(t, s.server)

		// While the pass is at one file, the other is made setuid.
		setuidLater := func(t *testing.T, s share, delay time.Duration, atStart func()) {
			want := listing{"./": "2775 0:100"}
			fix(t, s.client, perms.Options{Workers: 1, BeforeChange: func(batch []perms.Change) error {
				if batch[0].Path == "." {
					atStart()
				}
				other, ok := map[string]string{"a": "b", "b": "a"}[batch[0].Path]
				if !ok || len(want) > 1 {
					return nil
				}
				want[batch[0].Path], want[other] = "0775 1000:100", "4755 1000:1000"
				err := os.Chmod(filepath.Join(s.server, other), 0o755|os.ModeSetuid)
				time.Sleep(delay)
				return err
			}})
			want.expect(t, s.server)
		}
		t.Run("a file that was just changed", func(t *testing.T) {
			s := newShare(t, version+",actimeo=600", trusting, busy)
			setuidLater(t, s, 200*time.Millisecond, func() { busy.set(t, s.server) })
		})
		t.Run("an old listing", func(t *testing.T) { setuidLater(t, slow, 3*time.Second, func() {}) })
	})
}
