package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func TestUndoTakesBackFix(t *testing.T) {
	root, file := plantSmallTree(t, t.TempDir()), filepath.Join(t.TempDir(), "journal")
	before := listTree(t, root)
	for range 2 {
		out := wantStatus(t, exitDone, "fix", root, "--group", "100", "--journal", file)
		wantWords(t, out.stdout, "nodeagent undo "+root+" --journal "+file)
		fixed := listTree(t, root)
		out = wantStatus(t, exitDone, "undo", root, "--journal", file, "--dry-run")
		wantWords(t, out.stdout, `0664 1000:100 -> 0644 1000:0 "docs/a\x1b[2J"`, "to restore 4")
		wantTree(t, root, fixed)
		wantWords(t, wantStatus(t, exitDone, "undo", root, "--journal", file).stdout, "Undid the changes", "restored 4")
		wantTree(t, root, before)
	}

	plant(t, root, "old.bak 0600 0:0")
	var got undoSummary
	noError(t, json.Unmarshal([]byte(wantStatus(t, exitDone, "undo", root, "--journal", file, "-o", "json", "--json-progress").stdout), &got))
	if s := got.Scopes[0]; s.Passes != 2 || s.Restored != 0 || s.Examples[perms.UndoChanged][0] != "old.bak" {
		t.Errorf("got %+v", got)
	}
}

func TestUndoOfOneDirectory(t *testing.T) {
	root, file := plantSmallTree(t, t.TempDir()), filepath.Join(t.TempDir(), "journal")
	wantStatus(t, exitDone, "fix", root, "--group", "100", "--journal", file)
	args := []string{"undo", root, "--journal", file, "--subpath"}
	for subPath, want := range map[string]string{"": "names no directory", "./": "names no directory", "/docs": "is absolute", "docs/../docs": `".."`} {
		wantWords(t, wantStatus(t, exitWrongCall, append(args, subPath)...).stderr, "--subpath", want)
	}
	wantWords(t, wantStatus(t, exitFailed, append(args, "doc")...).stderr, `"doc"`, "no such file")
	wantWords(t, wantStatus(t, exitDone, append(args, "./docs/", "--dry-run")...).stdout, `"docs/a\x1b[2J"`, "to restore 2")
	wantWords(t, wantStatus(t, exitDone, append(args, "docs")...).stdout, `within "docs"`, "restored 2")
	wantTree(t, root, map[string]string{".": "2775 0:100", "./old.bak": "0664 0:100", "./docs": "0755 1000:0", "./docs/a\x1b[2J": "0644 1000:0"})
}

func TestUndoNamesWhatIsWrong(t *testing.T) {
	root, file := plantSmallTree(t, t.TempDir()), filepath.Join(t.TempDir(), "journal")
	wantStatus(t, exitDone, "fix", root, "--group", "100", "--journal", file)
	fixed := listTree(t, root)
	data, err := os.ReadFile(file)
	noError(t, err)
	data[len(data)/2]++
	noError(t, os.WriteFile(file+".damaged", data, 0o600))
	noError(t, os.WriteFile(file+".text", []byte("notes"), 0o600))
	noError(t, os.WriteFile(file+".empty", nil, 0o600))

	for want, args := range map[string][]string{
		"from another volume": {root + "/docs", "--journal", file},
		"damaged at byte":     {root, "--journal", file + ".damaged"},
		"not a journal":       {root, "--journal", file + ".text"},
		"no such file":        {root, "--journal", file + ".missing"},
		"not a directory":     {root + "/key", "--journal", file},
	} {
		wantWords(t, wantStatus(t, exitFailed, append([]string{"undo"}, args...)...).stderr, want)
	}
	wantWords(t, wantStatus(t, exitDone, "undo", root, "--journal", file+".empty").stdout, "Nothing to undo")
	wantWords(t, wantStatus(t, exitWrongCall, "undo", root).stderr, "--journal")
	wantTree(t, root, fixed)
}

func TestUndoThroughTheAgentsSocket(t *testing.T) {
	root, stateDir := plantSmallTree(t, t.TempDir()), t.TempDir()
	before, file := listTree(t, root), filepath.Join(stateDir, "journal")
	wantStatus(t, exitDone, "fix", root, "--group", "100", "--journal", file)
	args := []string{"undo", "team/data", "--state-dir", stateDir}
	wantWords(t, wantStatus(t, exitFailed, args...).stderr, "no agent answers")

	undo := func(ctx context.Context, request control.UndoRequest, observer control.UndoObserver) ([]control.UndoneScope, error) {
		tree, err := perms.Open(ctx, root)
		if err != nil {
			return nil, err
		}
		options := perms.UndoOptions{DryRun: request.DryRun, Within: request.SubPath}
		if request.DryRun {
			options.OnRestore = observer.Restore
		}
		result, err := journal.UndoFile(ctx, file, tree, options)
		if !request.DryRun {
			result.Incomplete = "a pass outgrew journalMaxSize"
		}
		return []control.UndoneScope{{Name: request.Claim + " in " + request.Namespace, UndoResult: result}}, errors.Join(err, tree.Close())
	}
	listener, err := control.Listen(t.Context(), stateDir)
	noError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: control.Handler(nil, undo), ReadHeaderTimeout: time.Minute}}
	server.Start()
	defer server.Close()

	wantWords(t, wantStatus(t, exitDone, append(args, "--dry-run")...).stdout, `-> 0644 1000:0 "docs/a\x1b[2J"`, "data in team", "to restore 4")
	wantWords(t, wantStatus(t, exitDone, append(args, "--dry-run", "--subpath=docs/")...).stdout, "to restore 2")
	_, err = control.NewClient(stateDir).Undo(t.Context(), control.UndoRequest{SubPath: "/docs"}, control.UndoObserver{})
	wantWords(t, fmt.Sprint(err), "Bad Request")
	out := wantStatus(t, exitFailed, args...)
	wantWords(t, out.stdout+out.stderr, "Undid some", "restored 4", "not every change is on record, since a pass outgrew")
	wantTree(t, root, before)
	for _, name := range []string{"data", "team/", "/data", "a/b/c", "./dir"} {
		wantWords(t, wantStatus(t, exitWrongCall, "undo", name).stderr, "is not NAMESPACE/CLAIM")
	}
}

func TestUndoAfterKillsAtRandomMoments(t *testing.T) {
	t.Parallel()
	storage := faultfs.New(t)
	root := plant(t, storage.Backing, "./ 0750 0:0")
	for i := range 150 {
		mode := []string{"0644", "0600", "4755", "4750", "0444"}[i%5]
		plant(t, root, fmt.Sprintf("d%d/ 0750 1000:0", i%11), fmt.Sprintf("d%d/f%d %s 1000:%d", i%11, i, mode, i%3))
	}
	before := listTree(t, root)
	random := rand.New(rand.NewPCG(9, 9))
	// The storage holds the call that the kill is to meet. That call then either
	// takes effect or is lost, as it may be on a real server.
	kill := func(args []string, after int) {
		t.Helper()
		noError(t, storage.HoldAfter(after))
		child := childProcess(t, args...)
		noError(t, child.Start())
		noError(t, storage.WaitHeld(t.Context()))
		time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
		noError(t, child.Process.Kill())
		if random.IntN(2) == 0 {
			noError(t, storage.Set(faultfs.Faults{Failures: []faultfs.Failure{{Ops: faultfs.Writes(), Errno: syscall.EIO}}}))
		}
		noError(t, storage.Resume())
		if err := child.Wait(); child.ProcessState.Exited() {
			t.Fatalf("it ended by itself: %v", err)
		}
		noError(t, storage.Set(faultfs.Faults{}))
	}
	for round := range 8 {
		file := filepath.Join(t.TempDir(), "journal")
		fix := []string{"fix", storage.Dir, "--group", "100", "--rule", "kubelet", "--journal", file}
		undo := []string{"undo", storage.Dir, "--journal", file}
		kill(fix, round*random.IntN(10))
		kill(fix, random.IntN(60))
		if round%2 == 1 {
			wantStatus(t, exitDone, fix...)
			kill(undo, 1+random.IntN(200))
			wantTree(t, root, map[string]string{".": "0770 0:100"})
		}
		wantStatus(t, exitDone, undo...)
		wantTree(t, root, before)
	}
}

// The agent has four capabilities. A user other than root who has them can do no more.
func TestUndoWithTheAgentsCapabilitiesAlone(t *testing.T) {
	const user = 4242
	root := plant(t, t.TempDir(), "./ 0700 0:0", "closed/ 0000 1000:7", "closed/file 0000 1000:7", "setuid 4711 1000:7", "setgid 2711 1000:7", "ping 0755 4242:0")
	file := filepath.Join(plant(t, t.TempDir(), "./ 0700 4242:4242"), "journal")
	capability := append([]byte{1, 0, 0, 2, 0, 0x20}, make([]byte, 14)...) // cap_net_raw=ep
	noError(t, unix.Setxattr(root+"/ping", "security.capability", capability, 0))
	before := listTree(t, root)
	run := func(status int, args ...string) string {
		t.Helper()
		child := childProcess(t, append(args, root, "--journal", file)...)
		child.SysProcAttr = &syscall.SysProcAttr{
			Credential:  &syscall.Credential{Uid: user, Gid: user},
			AmbientCaps: []uintptr{unix.CAP_CHOWN, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_DAC_READ_SEARCH},
		}
		out, err := child.CombinedOutput()
		if child.ProcessState.ExitCode() != status {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	wantWords(t, run(exitDone, "fix", "--group", "100", "--rule", "kubelet"), "changed 6")
	wantWords(t, run(exitFailed, "undo"), "2 entries could be restored only in part", "restored 4", `capabilities lost 1 "ping"`, "CAP_SETFCAP", `privileges withheld 1 "setgid"`)
	before["./setgid"] = "0711 1000:7" // Without CAP_LEASE, a writer of another's file cannot be ruled out.
	wantTree(t, root, before)
}

func TestUndoFailsOnACutJournal(t *testing.T) {
	root, file := plantSmallTree(t, t.TempDir()), filepath.Join(t.TempDir(), "journal")
	for i := range 300 {
		plant(t, root, fmt.Sprintf("docs/%x 0644 1000:0", uint32(i)*2654435761))
	}
	wantStatus(t, exitDone, "fix", root, "--group", "100", "--journal", file)
	data, err := os.ReadFile(file)
	noError(t, err)
	noError(t, os.WriteFile(file, data[:len(data)/2], 0o600))
	wantWords(t, wantStatus(t, exitFailed, "undo", root, "--journal", file).stderr, "the journal is cut off")
}

// A top that has setgid from the start must not make a killed pass look like one that has finished.
func TestUndoOfAKilledFixIsWhole(t *testing.T) {
	for _, top := range []string{"./ 0755 0:0", "./ 2755 0:0", "./ 2755 0:100", "./ 2775 0:0"} {
		storage, file := faultfs.New(t), filepath.Join(t.TempDir(), "journal")
		root := plant(t, storage.Backing, top)
		for i := range 100 {
			plant(t, root, fmt.Sprintf("f%d 0644 1000:0", i))
		}
		before := listTree(t, root)
		noError(t, storage.HoldAfter(20))
		child := childProcess(t, "fix", storage.Dir, "--group", "100", "--regroup", "--journal", file)
		var output bytes.Buffer
		child.Stdout, child.Stderr = &output, &output
		noError(t, child.Start())
		running, ended := context.WithCancel(t.Context())
		go func() {
			defer ended()
			_ = child.Wait()
		}()
		if storage.WaitHeld(running) != nil {
			t.Fatalf("%s: it ended by itself: %s", top, &output)
		}
		noError(t, errors.Join(child.Process.Kill(), storage.Resume()))
		<-running.Done()
		wantWords(t, wantStatus(t, exitDone, "undo", storage.Dir, "--journal", file).stdout, "it was killed")
		wantTree(t, root, before)
	}
}
