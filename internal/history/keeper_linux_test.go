package history

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/report"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

func TestAnotherNodeUndoesAPassFromItsCopy(t *testing.T) {
	w := newWorld(t)
	root, tree := newVolume(t, 20)
	before, a := picture(t, root), w.node("a")
	pass := a.fix(tree)
	if pass.Journal.Location != Copied || pass.Ended.IsZero() || pass.Changed != 21 || picture(t, root) == before {
		t.Fatalf("%+v", pass)
	}
	if files := a.files(); len(files) != 1 || filepath.Ext(files[0]) != ".copied" {
		t.Errorf("the node has %v", files)
	}
	if gap, err := w.node("b").undo(pass, tree); gap != "" || err != nil || picture(t, root) != before {
		t.Errorf("gap %q, error %v, and the volume is\n%s", gap, err, picture(t, root))
	}
}

func TestCopiesAreBoundedForAPassAndForAClaim(t *testing.T) {
	const large, tooLarge = 6500, 8000
	n := newWorld(t).node("a")
	if got := n.pass("", tooLarge).Journal; got.Location != OnNode || got.Copy != nil || got.Size <= maxCopy {
		t.Fatalf("a journal of %d bytes is %s", got.Size, got.Location)
	}
	var copied Passes
	for i, want := range []Location{Copied, Copied, Copied, Copied, OnNode} {
		pass := n.pass(fmt.Sprint("home", i), large)
		if pass.Journal.Location != want {
			t.Fatalf("journal %d, of %d bytes, is %s", i, pass.Journal.Size, pass.Journal.Location)
		}
		copied = append(copied, pass)
	}
	if got := n.pass("small", 1).Journal.Location; got != Copied {
		t.Errorf("a tiny journal is %s", got)
	}
	must(t, n.MarkUndone(t.Context(), copied[0], &Source{}, Undone{}))
	if got := n.pass("later", large).Journal.Location; got != Copied {
		t.Errorf("after an undo has made room, a journal is %s", got)
	}
}

func TestAJournalWithPrivilegesStaysOnItsNodeToo(t *testing.T) {
	w := newWorld(t)
	root, tree := newVolume(t, 0)
	program := filepath.Join(root, "program")
	must(t, errors.Join(os.WriteFile(program, []byte("x"), 0o700), os.Chmod(program, 0o755|os.ModeSetuid)))
	a := w.node("a")
	pass := a.fix(tree)
	if pass.Journal.Location != Copied || !pass.NeedsItsNode() || filepath.Ext(a.files()[0]) != ".pass" {
		t.Fatalf("%+v, in %v", pass.Journal, a.files())
	}
	for n, untrusted := range map[*node]bool{a: false, w.node("b"): true} {
		source, err := n.Open(t.Context(), pass, "")
		must(t, err)
		if source.Records[0].Untrusted != untrusted {
			t.Errorf("on %s, Untrusted is not %t", n.Node, untrusted)
		}
		source.Close()
	}
}

func TestRunWritesAnEndAfterAnOutageAndMarksADroppedJournal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newWorld(t).node("a")
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		r := n.begin("", false)
		must(t, n.write(r, 8000))
		go n.Run(ctx, func() {})
		synctest.Wait()
		if !n.newest().Ended.Time.IsZero() {
			t.Fatal("a pass that still runs was ended")
		}
		n.conn.SetUnreachable(true)
		r.End(ctx, Outcome{Changed: 8000}, false)
		time.Sleep(10 * time.Minute)
		n.conn.SetUnreachable(false)
		time.Sleep(time.Minute)
		if pass := n.newest(); pass.Changed != 8000 || time.Since(pass.Ended.Time) < 10*time.Minute || pass.Journal.Location != OnNode {
			t.Fatalf("%+v", pass)
		}
		n.Journals.SetMaxSize(8 << 10)
		synctest.Wait()
		if got := n.newest().Journal.Location; got != Lost {
			t.Errorf("a dropped journal is %s", got)
		}
	})
}

func TestSyncAfterAKill(t *testing.T) {
	for _, want := range []Location{Copied, Lost} {
		w := newWorld(t)
		n := w.node("a")
		must(t, n.write(n.begin("", false), 5))
		must(t, w.node("b").Sync(t.Context()))
		if !n.newest().Ended.Time.IsZero() {
			t.Fatal("another node has ended the pass")
		}
		if want == Lost {
			must(t, os.RemoveAll(n.Journals.Dir()))
		}
		must(t, n.restarted().Sync(t.Context()))
		if pass := n.newest(); pass.Ended.IsZero() || pass.Result != string(report.PassInterrupted) || pass.Journal.Location != want {
			t.Errorf("want %s: %+v", want, pass)
		}
	}
}

func TestALostStateDirectoryCostsOnlyTheJournalsWithoutACopy(t *testing.T) {
	w := newWorld(t)
	n := w.node("a")
	n.pass("", 8000)
	n.pass("", 5)
	must(t, w.node("a").Sync(t.Context()))
	if passes := n.passes(""); passes[0].Journal.Location != Lost || passes[1].Journal.Location != Copied {
		t.Errorf("they are %s and %s", passes[0].Journal.Location, passes[1].Journal.Location)
	}
}

func TestAPassThatChangedNothingLeavesNothing(t *testing.T) {
	n := newWorld(t).node("a")
	n.begin("", false).End(t.Context(), Outcome{}, true)

	refused := n.begin("", false)
	must(t, n.write(refused, 1))
	refused.End(t.Context(), Outcome{}, true)

	unanswered := n.begin("", false)
	n.conn.Inject(fakeapi.Fault{Verb: fakeapi.VerbCreate, LoseReply: true})
	if n.write(unanswered, 1) == nil {
		t.Fatal("the answer was not lost")
	}
	unanswered.End(t.Context(), Outcome{}, false)
	if passes, files := n.passes(""), n.files(); len(passes)+len(files) > 0 {
		t.Errorf("left are %+v and %v", passes, files)
	}
}

func TestSizeZeroLeavesAnObjectAndNoFile(t *testing.T) {
	n := newWorld(t).node("a")
	n.Journals.SetMaxSize(0)
	if pass := n.pass("", 5); pass.Journal.Location != None || pass.Changed != 5 || len(n.files()) > 0 {
		t.Errorf("%+v, and %v", pass, n.files())
	}
}

func TestRetriesOfAPassShareHalfOfTheSpace(t *testing.T) {
	n := newWorld(t).node("a")
	n.Journals.SetMaxSize(1 << 20)
	n.pass("", 8000)
	if err := n.write(n.begin("", true), 8000); !errors.Is(err, journal.ErrOutgrown) {
		t.Errorf("a retry: %v", err)
	}
	must(t, n.write(n.begin("", false), 8000))
}

func TestAMissingCRDMakesTheKeeperUnready(t *testing.T) {
	n := newWorld(t).node("a")
	for code, isReady := range map[int]bool{http.StatusNotFound: false, http.StatusInternalServerError: true} {
		remove := n.conn.Inject(fakeapi.Fault{Code: code})
		if err := n.Sync(t.Context()); err == nil || (n.Ready() == nil) != isReady {
			t.Errorf("%d: Sync gave %v, and Ready %v", code, err, n.Ready())
		}
		remove()
		must(t, errors.Join(n.Sync(t.Context()), n.Ready()))
	}
}

func TestACutJournalIsNamedUnlessItHasACopy(t *testing.T) {
	for _, hasCopy := range []bool{true, false} {
		for _, halves := range []int64{0, 1} {
			n := newWorld(t).node("a")
			root, tree := newVolume(t, 100)
			before := picture(t, root)
			pass := n.fix(tree)
			if !hasCopy {
				pass.Journal.Location, pass.Journal.Copy = OnNode, nil
			}
			must(t, os.Truncate(n.files()[0], pass.Journal.Size*halves/2))
			gap, err := n.undo(pass, tree)
			switch {
			case hasCopy:
				if gap != "" || err != nil || picture(t, root) != before {
					t.Errorf("%d halves and a copy: gap %q, error %v", halves, gap, err)
				}
			case halves == 0:
				wantError(t, err, "no journal on this node")
			case !strings.Contains(gap, "cut off after") || !strings.Contains(gap, "where the pass made 101"):
				t.Errorf("half a journal: gap %q, error %v", gap, err)
			}
		}
	}
}

func TestAJournalThatIsCutBeforeItIsCopiedIsNamed(t *testing.T) {
	n := newWorld(t).node("a")
	_, tree := newVolume(t, 100)
	r, outcome := n.walk(tree)
	must(t, os.Truncate(n.files()[0], 1000))
	r.End(t.Context(), outcome, false)
	if gap, err := n.undo(n.newest(), tree); !strings.Contains(gap, "cut off") {
		t.Errorf("gap %q, error %v", gap, err)
	}
}

func TestAnUndoOfOneDirectoryLeavesTheRestPending(t *testing.T) {
	n := newWorld(t).node("a")
	outdated := n.pass("homes", 8000)
	for _, dir := range []string{"homes/ann", "homes/bob"} {
		must(t, n.MarkUndone(t.Context(), outdated, &Source{}, Undone{Dir: dir}))
	}
	pass := n.newest()
	if pass.IsPendingIn("homes/ann/x") || pass.IsPendingIn("homes/bob") || !pass.IsPendingIn("") || filepath.Ext(n.files()[0]) != ".pass" {
		t.Fatalf("%+v, in %v", pass.Undo, n.files())
	}
	for mount, want := range map[string]string{"": `"homes" [homes/ann homes/bob]`, "homes": `"" [ann bob]`} {
		source, err := n.Open(t.Context(), pass, mount)
		must(t, err)
		if got := fmt.Sprintf("%q %v", source.Records[0].At, source.Records[0].Except); got != want {
			t.Errorf("through %q: %s", mount, got)
		}
		source.Close()
	}
	_, err := n.Open(t.Context(), pass, "home")
	wantError(t, err, "outside the mount")

	must(t, n.MarkUndone(t.Context(), pass, &Source{}, Undone{}))
	if pass = n.newest(); pass.IsPendingIn("") || filepath.Ext(n.files()[0]) != ".undone" {
		t.Errorf("%+v, in %v", pass.Undo, n.files())
	}
}

func TestAJournalWithADeviceNeedsItsNode(t *testing.T) {
	n := newWorld(t).node("a")
	r := n.begin("", false)
	must(t, r.Append([]perms.Change{{Path: "null", Type: os.ModeDevice | os.ModeCharDevice, After: perms.Attrs{GID: 100}}}))
	must(t, n.write(r, 1))
	r.End(t.Context(), Outcome{Changed: 2}, false)
	if pass := n.newest(); pass.Journal.Location != Copied || !pass.NeedsItsNode() {
		t.Errorf("%+v", pass.Journal)
	}
}
