package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
)

func TestFixSummarizes(t *testing.T) {
	root := plantSmallTree(t, t.TempDir())
	out := wantStatus(t, exitDone, "fix", root, "--group", "100", "--exclude", "*.bak", "--workers", "2")
	wantWords(t, out.stdout, "Shared", "top: 0755 0:0 -> 2775 0:100", `changed 3 already right 1 left 2 private 1 "key" excluded 1 "old.bak" failed 0`)
	wantTree(t, root, map[string]string{".": "2775 0:100", "./docs": "2775 1000:100", "./key": "0600 1000:0", "./old.bak": "0644 0:0"})

	// A finished top does not keep it from looking.
	out = wantStatus(t, exitDone, "fix", root, "--group", "100", "--rule", "kubelet")
	wantWords(t, out.stdout, "changed 2 already right 4")
}

func TestFixDryRunListsAndChangesNothing(t *testing.T) {
	root, file := plantSmallTree(t, t.TempDir()), filepath.Join(t.TempDir(), "journal")
	before := listTree(t, root)
	out := wantStatus(t, exitDone, "fix", root, "--group", "100", "--dry-run", "--journal", file)
	wantWords(t, out.stdout, `0644 1000:0 -> 0664 1000:100 "docs/a\x1b[2J"`, "Dry run", "to change 4")

	var got struct {
		fixSummary
		Changes []control.Change `json:"changes"`
	}
	out = wantStatus(t, exitDone, "fix", root, "--group", "100", "--dry-run", "-o", "json")
	noError(t, json.Unmarshal([]byte(out.stdout), &got))
	top := control.Change{Path: ".", Before: control.Attrs{Mode: "0755"}, After: control.Attrs{GID: 100, Mode: "2775"}}
	if len(got.Changes) != 4 || got.Changes[0] != top || got.Changed != 4 || got.LeftBy[perms.CausePrivate] != 1 || got.Outcome != fixDone {
		t.Errorf("got %s", out.stdout)
	}
	wantTree(t, root, before)
	if _, err := os.Stat(file); err == nil {
		t.Error("a dry run wrote a journal")
	}
}

func TestFixDeclinesWhatIsAnothers(t *testing.T) {
	for _, c := range []struct{ top, why, useless, remedy string }{
		{"./ 2770 0:7", "belongs to group 7", "--acl", "--regroup"},
		{"./ 0755 1000:7", "belongs to group 7", "--acl", "--rule=kubelet"},
		{"./ 0750 1000:1000", "belongs to group 1000", "--acl", "--regroup"},
		{"./ 0700 0:0", "is closed to group 100", "--acl", "--regroup"},
		{"./ 2700 0:100", "is closed to group 100", "--acl", "--regroup"},
		{"./ 0750 1000:0", "is closed to group 100", "--acl", "--regroup"},
		{"./ 0700 1000:0", "is private", "--regroup", "--rule=kubelet"},
	} {
		root := plant(t, t.TempDir(), c.top, "file 0644 1000:7")
		before := listTree(t, root)
		out := wantStatus(t, exitFailed, "fix", root, "--group", "100", c.useless, "-o", "json")
		wantWords(t, out.stderr, c.why)
		wantWords(t, out.stdout, `"outcome": "declined"`)
		wantTree(t, root, before)
		wantStatus(t, exitDone, "fix", root, "--group", "100", c.remedy)
		wantTree(t, root, map[string]string{"./file": "0664 1000:100"})
	}
}

func TestFixRejectsWrongCalls(t *testing.T) {
	root, link := plantSmallTree(t, t.TempDir()), filepath.Join(t.TempDir(), "link")
	noError(t, os.Symlink(root+"/docs", link))
	before := listTree(t, root)
	for want, args := range map[string][]string{
		`"group" not set`:   {root},
		"accepts 1 arg":     {"--group=1"},
		"PATH is empty":     {"", "--group=1"},
		"neither a GID":     {root, "--group=-1"},
		"is not a group":    {root, "--group=4294967295"},
		"neither a UID":     {root, "--owner="},
		"root cannot be":    {root, "--owner=root"},
		"is not a user":     {root, "--owner=4294967295"},
		"needs --owner":     {root, "--group=1", "--from-root"},
		"need --group":      {root, "--owner=1", "--acl"},
		"added and removed": {root, "--group=1", "--acl", "--remove-acl"},
		"unknown rule":      {root, "--group=1", "--rule=all"},
		"--workers must":    {root, "--group=1", "--workers=0"},
		"not a path":        {root, "--group=1", "--exclude=a/b"},
		"needs a file":      {root, "--group=1", "--journal="},
		"must lie outside":  {root, "--group=1", "--journal", link + "/journal"},
	} {
		wantWords(t, wantStatus(t, exitWrongCall, append([]string{"fix"}, args...)...).stderr, want)
	}
	wantWords(t, wantStatus(t, exitFailed, "fix", root+"/missing", "--group=1").stderr, "no such file")
	wantWords(t, wantStatus(t, exitFailed, "fix", root+"/key", "--group=1").stderr, "not a directory")
	wantWords(t, wantStatus(t, exitFailed, "fix", root, "--group=1", "--journal", link+".d/journal").stderr, "opening the journal")
	wantTree(t, root, before)
}

// The check is asked by itself, about a tree of the test's own, so that no
// failure of it can start a pass over the machine.
func TestFixRefusesTheMachinesRoot(t *testing.T) {
	tree, err := perms.Open(t.Context(), t.TempDir())
	noError(t, err)
	defer func() { noError(t, tree.Close()) }()
	call := fixCall{path: "//.", target: perms.Target{Rule: perms.Kubelet}}
	wantWords(t, fmt.Sprint(call.check(t.Context(), tree)), "root of this machine")
}

func TestFixReportsWhatTheStorageDoes(t *testing.T) {
	fail := func(errno syscall.Errno) faultfs.Faults {
		return faultfs.Faults{Failures: []faultfs.Failure{{Ops: []faultfs.Op{faultfs.Chown}, Name: "old.bak", Errno: errno}}}
	}
	for _, c := range []struct {
		faults  faultfs.Faults
		status  int
		outcome fixOutcome
		words   string
	}{
		{faultfs.RootSquash(), exitFailed, fixRefused, "squashes root"},
		{faultfs.Faults{IgnoreChown: true}, exitFailed, fixRefused, "mount options"},
		{fail(syscall.EPERM), exitFailed, fixPartial, `"old.bak": chown: operation not permitted`},
		{fail(syscall.EIO), exitFailed, fixFailed, "input/output error"},
		{faultfs.Faults{NoACLs: true}, exitDone, fixDone, "umask 002"},
	} {
		storage := faultfs.New(t)
		plantSmallTree(t, storage.Backing)
		noError(t, storage.Set(c.faults))
		out := wantStatus(t, c.status, "fix", storage.Dir, "--group", "100", "--acl")
		wantWords(t, out.stdout+out.stderr, c.words)
		out = wantStatus(t, c.status, "fix", storage.Dir, "--group", "100", "--acl", "-o", "json")
		wantWords(t, out.stdout, fmt.Sprintf(`"outcome": %q`, c.outcome))
	}
}

func TestFixAnswersCtrlCOnHungStorage(t *testing.T) {
	t.Parallel()
	storage := faultfs.New(t)
	root, file := plantSmallTree(t, storage.Backing), filepath.Join(t.TempDir(), "journal")
	before := listTree(t, root)
	args := []string{"fix", storage.Dir, "--group", "100", "--journal", file}
	noError(t, storage.HoldAfter(3))

	child := childProcess(t, args...)
	output, err := child.StdoutPipe()
	noError(t, err)
	child.Stderr = child.Stdout
	noError(t, child.Start())
	noError(t, storage.WaitHeld(t.Context()))
	wantWords(t, readUntil(t, output, "no answer from the storage for"))
	noError(t, child.Process.Signal(os.Interrupt))
	wantWords(t, readUntil(t, output, "finishes the work"), "Stopped sharing", "nodeagent undo", "the storage does not answer")
	awaitExitBegun(t, child.Process.Pid, storage)
	noError(t, storage.Resume())
	if err := child.Wait(); child.ProcessState.ExitCode() != exitFailed {
		t.Fatalf("got %v", err)
	}
	wantTree(t, root, map[string]string{".": "0775 0:100"})

	wantStatus(t, exitDone, args...)
	wantTree(t, root, map[string]string{".": "2775 0:100", "./docs": "2775 1000:100", "./old.bak": "0664 0:100"})
	wantWords(t, wantStatus(t, exitDone, "undo", storage.Dir, "--journal", file).stdout, "no end for 1 pass")
	wantTree(t, root, before)
}

func TestFixLeavesRootsKeysAndOtherGroupsFilesUntilTold(t *testing.T) {
	root := plant(t, t.TempDir(), "./ 0777 0:0", "ssh/ 0700 0:0", "ssh/host_key 0600 0:0", "settings.php 0640 0:33", "upload 0660 7:34")
	args := []string{"fix", root, "--group", "100"}
	out := wantStatus(t, exitDone, append(args, "--member-group", "34")...)
	wantWords(t, out.stdout, `private 1 "ssh"`, `closed 1 "settings.php"`, "--regroup")
	wantTree(t, root, map[string]string{"./ssh/host_key": "0600 0:0", "./settings.php": "0640 0:33", "./upload": "0660 7:100"})

	wantStatus(t, exitDone, append(args, "--regroup")...)
	wantTree(t, root, map[string]string{"./ssh/host_key": "0600 0:0", "./settings.php": "0660 0:100"})
	wantWords(t, wantStatus(t, exitWrongCall, append(args, "--member-group", "no such")...).stderr, "--member-group", "neither a GID")

	keys := plant(t, t.TempDir(), ".ssh/ 0700 7:7") + "/.ssh"
	wantWords(t, wantStatus(t, exitFailed, "fix", keys, "--group", "100").stderr, "is private")
}

func TestFixOpensRootsTopAndNothingClosedBelowIt(t *testing.T) {
	root := plant(t, t.TempDir(), "./ 0750 0:0", "notes 0644 0:0", "tls.key 0640 0:0", "out/ 0775 0:0", "dan/ 0755 7:7", "dan/.bashrc 0644 7:7", "linked 0644 7:7")
	noError(t, os.Link(filepath.Join(root, "linked"), filepath.Join(root, "dan/twin")))
	want := listTree(t, root)
	out := wantStatus(t, exitDone, "fix", root, "--group", "100")
	wantWords(t, out.stdout, `private 1 "dan"`, `closed 1 "tls.key"`, `other group 1 "out"`, `hard link 1 "linked"`, "--regroup also takes")
	want["."], want["./notes"] = "2770 0:100", "0664 0:100"
	wantTree(t, root, want)

	wantStatus(t, exitDone, "fix", root, "--group", "100", "--regroup")
	want["./tls.key"], want["./out"] = "0660 0:100", "2775 0:100"
	wantTree(t, root, want)
}

func TestFixTakesNoClosedTopForEmptyBecauseOfAnExclusion(t *testing.T) {
	root := plant(t, t.TempDir(), "./ 0700 0:0", "data/ 0755 0:0")
	wantWords(t, wantStatus(t, exitFailed, "fix", root, "--group", "100", "--exclude", "data").stderr, "is closed to group 100")
	wantTree(t, root, map[string]string{".": "0700 0:0"})
}

func TestFixOpensANewFileSystemAndUndoClosesIt(t *testing.T) {
	root, file := plant(t, t.TempDir(), "./ 0700 0:0", "lost+found/ 0700 0:0"), filepath.Join(t.TempDir(), "journal")
	before := listTree(t, root)
	wantStatus(t, exitDone, "fix", root, "--group", "100", "--journal", file)
	wantTree(t, root, map[string]string{".": "2770 0:100", "./lost+found": "0750 0:100"})
	wantStatus(t, exitDone, "undo", root, "--journal", file)
	wantTree(t, root, before)
}

func TestFixTakesAProvisionersEmptyTop(t *testing.T) {
	root := plant(t, t.TempDir(), "./ 2755 0:50")
	wantStatus(t, exitDone, "fix", root, "--group", "100")
	wantTree(t, root, map[string]string{".": "2775 0:100"})
	for _, taken := range [][]string{{"./ 2775 0:50"}, {"./ 2755 0:50", "file 0644 0:50"}} {
		wantWords(t, wantStatus(t, exitFailed, "fix", plant(t, t.TempDir(), taken...), "--group", "100").stderr, "belongs to group 50")
	}
}

func TestFixGivesAnOwnerAndUndoTakesItBack(t *testing.T) {
	root := plant(t, t.TempDir(), "./ 0755 0:0", "key 0600 0:0", "notes 0644 7:7", "su 4755 0:0")
	before, file := listTree(t, root), filepath.Join(t.TempDir(), "journal")

	out := wantStatus(t, exitDone, "fix", root, "--owner", "1000", "--from-root", "--journal", file)
	wantWords(t, out.stdout, "to user 1000 (rule Safe", "top: 0755 0:0 -> 0755 1000:0", `changed 2 already right 1 left 1 set-ID 1 "su"`)
	wantTree(t, root, map[string]string{"./key": "0600 1000:0", "./notes": "0644 7:7", "./su": "4755 0:0"})
	if out = wantStatus(t, exitDone, "fix", root, "--owner", "1000", "--dry-run", "-o", "json"); strings.Contains(out.stdout, `"group"`) {
		t.Errorf("it names a group: %s", out.stdout)
	}
	wantWords(t, out.stdout, `"owner": 1000`, `"after":{"uid":1000,"gid":7,"mode":"0644"}`)

	out = wantStatus(t, exitDone, "fix", root, "--owner", "2000", "--group", "100", "--journal", file)
	wantWords(t, out.stdout, "to user 2000 and group 100")
	wantTree(t, root, map[string]string{".": "2775 2000:100", "./key": "0600 2000:0", "./notes": "0664 2000:100", "./su": "4755 0:0"})

	wantWords(t, wantStatus(t, exitDone, "undo", root, "--journal", file, "--dry-run").stdout, `0600 2000:0 -> 0600 1000:0 "key"`, `0600 1000:0 -> 0600 0:0 "key"`)
	wantStatus(t, exitDone, "undo", root, "--journal", file)
	wantTree(t, root, before)
}

func TestFixGivesNoOwnerAFileThatMayHaveANameOutside(t *testing.T) {
	storage := faultfs.New(t)
	root := plant(t, storage.Backing, "./ 0755 0:0", "shadow 0600 0:0", "home/ 0755 1000:0")
	noError(t, os.Link(filepath.Join(root, "shadow"), filepath.Join(root, "home/link")))
	wantWords(t, wantStatus(t, exitDone, "fix", filepath.Join(storage.Dir, "home"), "--owner", "1000").stdout, `hard link 1 "link"`)
	wantTree(t, root, map[string]string{"./shadow": "0600 0:0"})
	wantStatus(t, exitDone, "fix", storage.Dir, "--owner", "1000")
	wantTree(t, root, map[string]string{"./shadow": "0600 1000:0"})
}

func TestFixGivesAPrivateTopOnlyItsOwner(t *testing.T) {
	root := plant(t, t.TempDir(), "./ 0700 7:7", "file 0644 0:0")
	wantWords(t, wantStatus(t, exitFailed, "fix", root, "--owner", "1000", "--from-root").stderr, "is private to user 7")
	wantStatus(t, exitDone, "fix", root, "--owner", "1000", "--group", "100")
	wantTree(t, root, map[string]string{".": "0700 1000:7", "./file": "0644 1000:0"})
}

func TestFixAndUndoSayWhatBecomesOfADefaultACL(t *testing.T) {
	storage, file := faultfs.New(t), filepath.Join(t.TempDir(), "journal")
	root := plant(t, storage.Backing, "./ 2775 0:100")
	fix, undo := []string{"fix", root, "--group", "100", "--journal", file}, []string{"undo", root, "--journal", file, "--dry-run"}
	wantWords(t, wantStatus(t, exitDone, append(fix, "--acl", "--dry-run")...).stdout, "(default ACL added)")
	wantStatus(t, exitDone, append(fix, "--acl")...)
	wantWords(t, wantStatus(t, exitDone, undo...).stdout, "(default ACL removed)")

	noError(t, os.Remove(file))
	wantWords(t, wantStatus(t, exitDone, append(fix, "--remove-acl", "--dry-run")...).stdout, "(default ACL removed)")
	wantStatus(t, exitDone, append(fix, "--remove-acl")...)
	wantWords(t, wantStatus(t, exitDone, undo...).stdout, "(default ACL added)")
}
