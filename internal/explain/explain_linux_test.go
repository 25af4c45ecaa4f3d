package explain

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newVolume mounts a tmpfs that is finished for the group 100, and makes entries
// from lines such as "docs/ 0755 1000:0" and "link -> target".
func newVolume(t *testing.T, lines ...string) string {
	t.Helper()
	testenv.NeedRoot(t)
	top := t.TempDir()
	must(t, os.Chmod(filepath.Dir(top), 0o755))
	must(t, unix.Mount("tmpfs", top, "tmpfs", 0, "mode=2770,gid=100"))
	t.Cleanup(func() { must(t, unix.Unmount(top, unix.MNT_DETACH)) })
	for _, line := range lines {
		if name, target, isLink := strings.Cut(line, " -> "); isLink {
			must(t, os.Symlink(strings.ReplaceAll(target, "TOP", top), filepath.Join(top, name)))
			continue
		}
		var name string
		var mode uint32
		var uid, gid int
		_, err := fmt.Sscanf(line, "%s %o %d:%d", &name, &mode, &uid, &gid)
		must(t, err)
		path := filepath.Join(top, name)
		if strings.HasSuffix(name, "/") {
			must(t, os.MkdirAll(path, 0o700))
		} else {
			must(t, os.WriteFile(path, nil, 0o600))
		}
		must(t, errors.Join(os.Chown(path, uid, gid), syscall.Chmod(path, mode)))
	}
	return top
}

// asPod runs work on a thread of user 1000, group 1000 and the supplementary group 100.
func asPod(t *testing.T, work func() error) error {
	t.Helper()
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked, so that the thread ends with the goroutine.
		group := uint32(100)
		_, _, groupsErr := unix.RawSyscall(unix.SYS_SETGROUPS, 1, uintptr(unsafe.Pointer(&group)), 0)
		_, _, gidErr := unix.RawSyscall(unix.SYS_SETRESGID, 1000, 1000, 1000)
		_, _, uidErr := unix.RawSyscall(unix.SYS_SETRESUID, 1000, 1000, 1000)
		if groupsErr != 0 || gidErr != 0 || uidErr != 0 {
			t.Errorf("changing the identity: %v, %v, %v", groupsErr, gidErr, uidErr)
		}
		done <- work()
	}()
	return <-done
}

// ask follows a path as the pod, and passes the trace through JSON as the plugin does.
func ask(t *testing.T, path string, access Access) (q Question) {
	t.Helper()
	must(t, asPod(t, func() error {
		trace, err := Tracer{}.Follow(t.Context(), path)
		printed, _ := json.Marshal(trace)
		return errors.Join(err, json.Unmarshal(printed, &q.Trace))
	}))
	q.Who, q.Subject, q.Access = "The pod", q.Observer, access
	return q
}

func answer(q Question) Explanation { return Explain(q, q.AgentOnDisk) }

// firstCommand passes over changes to the pod, which has one identity in these tests.
func firstCommand(e Explanation) string {
	for _, remedy := range e.Remedies {
		if !slices.Contains([]policy.RemedyKind{policy.SupplementalGroup, policy.VolumeGroup}, remedy.Kind) {
			return remedy.Command
		}
	}
	return ""
}

func open(t *testing.T, path string, flags int) error {
	t.Helper()
	return asPod(t, func() error {
		file, err := os.OpenFile(path, flags, 0o600)
		if err == nil {
			err = file.Close()
		}
		return err
	})
}

func pass(t *testing.T, top string, target perms.Target) {
	t.Helper()
	tree, err := perms.Open(t.Context(), top)
	must(t, err)
	defer func() { must(t, tree.Close()) }()
	target.Group, target.Exclude = 100, perms.DefaultExclude()
	_, err = tree.Fix(t.Context(), target, perms.Options{})
	must(t, err)
}

// applyRemedy does what the agent, or the entry's owner, does on the command.
func applyRemedy(t *testing.T, top, command string) {
	t.Helper()
	switch {
	case strings.HasPrefix(command, "kubectl rwx-fsgroup rescan"):
		pass(t, top, perms.Target{})
	case strings.Contains(command, "rwx-fsgroup/group=100 rwx-fsgroup/rescan="):
		pass(t, top, perms.Target{Pinned: true})
	case strings.Contains(command, "rwx-fsgroup/owner=runAsUser"):
		pass(t, top, perms.Target{Owner: &perms.Owner{UID: 1000}})
	case strings.Contains(command, "rwx-fsgroup/owner=1000"):
		pass(t, top, perms.Target{Owner: &perms.Owner{UID: 1000, All: true}})
	case strings.HasPrefix(command, "chmod "), strings.HasPrefix(command, "chgrp "):
		must(t, exec.CommandContext(t.Context(), "sh", "-ec", command).Run())
	default:
		t.Fatalf("no remedy: %q", command)
	}
}

func TestTheFirstDenialIsNamedAndItsCommandCuresIt(t *testing.T) {
	for _, c := range []struct {
		name, tree, path         string
		deniedBy, agent, command string
	}{
		{"restored", "a/ 0755 0:0, a/f 0644 0:0", "a/f", "a/f", "has not seen the file", "rescan CLAIM"},
		{"a directory on the way", "a/ 0750 0:0, a/f 0644 0:0", "a/f", "a", "gives no read access", "rwx-fsgroup/group=100"},
		{"a closed file", "f 0640 7:7", "f", "f", "gives no read access", "rwx-fsgroup/group=100"},
		{"a new file", "a/ 0755 0:0", "a/new", "a", "has not seen the directory", "rescan CLAIM"},
		{"through links", "a/ 2770 0:100, b/ 0755 0:0, b/f 0644 0:0, a/up -> ../b, abs -> TOP/a/up", "abs/f", "b/f", "has not seen", "rescan CLAIM"},
		{"root's private file", "f 0600 0:0", "f", "f", "closed to all but its owner", "rwx-fsgroup/owner=runAsUser"},
		{"a teammate's private file", "f 0600 7:7", "f", "f", "closed to all but its owner", "chgrp 100 "},
		{"another group's", "f 0664 7:33", "f", "f", "another group, 33", "rwx-fsgroup/group=100"},
		{"in another group's directory", "a/ 2775 7:33, a/f 0644 7:33", "a/f", "a/f", `does not enter "`, "rwx-fsgroup/group=100"},
		{"in a home", "a/ 0755 7:7, a/.ssh/ 0700 7:7, a/f 0644 7:7", "a/f", "a/f", "contains .ssh", "chgrp 100 "},
		{"in a home without keys", "a/ 0755 7:7, a/.bashrc 0644 7:7", "a/.bashrc", "a/.bashrc", "is a home", "chgrp 100 "},
		{"read-only for its owner too", "f 0444 7:100", "f", "f", "only what the owner has", "chmod g+rw "},
		{"the pod's own", "f 0464 1000:100", "f", "f", "never changes what the owner may do", "chmod u+rw "},
		{"set-ID", "f 4755 7:7", "f", "f", "set-ID", "chgrp 100 "},
		{"excluded", ".snapshot/ 0755 0:0, .snapshot/f 0644 0:0", ".snapshot/f", ".snapshot/f", "name is excluded", "chgrp 100 "},
	} {
		t.Run(c.name, func(t *testing.T) {
			top := newVolume(t, strings.Split(c.tree, ", ")...)
			path := top + "/" + c.path
			if err := open(t, path, os.O_RDWR|os.O_CREATE); !errors.Is(err, fs.ErrPermission) {
				t.Fatalf("before the remedy: %v", err)
			}
			e := answer(ask(t, path, Usual))
			if e.Answer != Denied || e.DeniedBy.Path != top+"/"+c.deniedBy || !strings.Contains(e.Agent, c.agent) || !strings.Contains(firstCommand(e), c.command) {
				t.Fatalf("want %s, %q and %q, got:\n%s", c.deniedBy, c.agent, c.command, e)
			}
			applyRemedy(t, top, firstCommand(e))
			must(t, open(t, path, os.O_RDWR|os.O_CREATE))
			if e := answer(ask(t, path, Usual)); e.Answer != Allowed || !strings.Contains(e.String(), "SELinux") {
				t.Errorf("after the remedy:\n%s", e)
			}
		})
	}
}

func TestTheAnswerIsTheKernelsAndEachRemedyWorksOnRandomPaths(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	entry := func(name string) string {
		mode := random.IntN(0o1000) | random.IntN(2)*0o511 | random.IntN(2)*0o700
		mode |= mode & 0o7 << 6 // The owner has all that others have.
		return fmt.Sprintf("%s %o %d:%d", name, mode, []int{0, 7, 1000}[random.IntN(3)], []int{0, 33, 100}[random.IntN(3)])
	}
	answers := map[Answer]int{}
	for range 150 {
		tree := []string{entry("a/"), entry("a/b/"), entry("a/b/f")}
		top := newVolume(t, tree...)
		path, access, flags := top+"/a/b/f", Read, os.O_RDONLY
		if random.IntN(2) == 0 {
			access, flags = Write, os.O_WRONLY
		}
		q := ask(t, path, access)
		e := answer(q)
		answers[e.Answer]++
		// Root sees the whole path, and so the answer for the pod comes from the modes alone.
		asRoot, err := Tracer{}.Follow(t.Context(), path)
		must(t, err)
		byModes := answer(Question{Trace: asRoot, Subject: q.Subject, Access: access})
		if opens := open(t, path, flags) == nil; opens != (e.Answer == Allowed) || byModes.Answer != e.Answer || byModes.Reason != e.Reason && !opens {
			t.Fatalf("%q: it opens: %v\n%s\n%s", tree, opens, e, byModes)
		}
		for e.Answer == Denied {
			applyRemedy(t, top, firstCommand(e))
			next := answer(ask(t, path, access))
			if next.Answer == Denied && len(next.Steps) <= len(e.Steps) {
				t.Fatalf("%q: this did not help:\n%s\n%s", tree, e, next)
			}
			e = next
		}
	}
	if answers[Allowed] < 10 || answers[Denied] < 10 {
		t.Errorf("the cases are one-sided: %v", answers)
	}
}

func TestWhatDeniesBesidesTheModesIsNamed(t *testing.T) {
	top := newVolume(t, "f 0664 0:100", "locked/ 0700 7:7")
	want := func(q Question, answered Answer, phrases ...string) {
		t.Helper()
		e := answer(q)
		for _, phrase := range phrases {
			if e.Answer != answered || !strings.Contains(e.String(), phrase) {
				t.Errorf("want %s and %q, got %s:\n%s", answered, phrase, e.Answer, e)
			}
		}
	}
	want(ask(t, top+"/f", Usual), Allowed, "may read and write", "Only its owner, user 0, may call chmod")
	want(ask(t, top+"/nothing", Read), Absent, "does not exist")

	refusing := ask(t, top+"/f", Write)
	refusing.Steps[len(refusing.Steps)-1].Granted, refusing.Mount.Type = read, "nfs4"
	want(refusing, Denied, "The modes allow it, but", "--manage-gids", "ID mapping", "SELinux")
	for group := range uint32(20) {
		refusing.Subject.Groups = append(refusing.Subject.Groups, group)
	}
	refusing.Observer = refusing.Subject
	want(refusing, Denied, "only 16 of these 21")

	root := ask(t, top+"/locked/f", Read)
	root.Subject = Subject{Identity: perms.Identity{UID: new(uint32), Groups: []uint32{100}}, IgnoresModes: true}
	want(root, Unknown, "as far as", "root_squash")
	root.Subject.IgnoresModes = false
	want(root, Denied, "without CAP_DAC_OVERRIDE", "locked\"  <- denied here")

	must(t, unix.Mount("", top, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	want(ask(t, top+"/f", Write), Denied, "is mounted read-only", "Remove readOnly")
	want(ask(t, top+"/f", Usual), Allowed, "may read \"", "Any write fails")
}

func TestTheAgentsPartIsToldFromWhatIsKnownOfIt(t *testing.T) {
	top := newVolume(t, "a/ 0755 0:0", "a/f 0640 7:7", "a/g 0644 0:0")
	for phrase, c := range map[string]struct {
		path string
		edit func(*Agent)
	}{
		"The last pass ended at": {"a/g", func(a *Agent) { a.LastPass = time.Now().Add(-time.Hour) }},
		"did not. It was moved":  {"a/g", func(a *Agent) { a.LastPass = time.Now().Add(time.Hour) }},
		"annotations of its own": {"a/g", func(a *Agent) { a.OwnScope = func(relative string) bool { return relative == "a" } }},
		"it holds keys":          {"a/g", func(a *Agent) { a.Below = "ann/.ssh/sub" }},
		"volume for group 200":   {"a/g", func(a *Agent) { a.Target.Group = 200 }},
		"another pod reaches it": {"a/f", func(a *Agent) { a.Target.Pinned, a.Target.SparedGroups = true, []uint32{7} }},
	} {
		q := ask(t, top+"/"+c.path, Usual)
		agent := q.AgentOnDisk(Step{})
		c.edit(&agent)
		if e := Explain(q, func(Step) Agent { return agent }); !strings.Contains(e.String(), phrase) {
			t.Errorf("want %q in:\n%s", phrase, e)
		}
	}
	must(t, os.Chmod(top, 0o755))
	if e := answer(ask(t, top+"/new", Usual)); e.Access != "create" || !strings.Contains(e.Agent, "its top directory is 0755 0:100") {
		t.Errorf("on an unfinished volume:\n%s", e)
	}
}

func TestAPodOutsideTheVolumesGroupIsToldToJoinIt(t *testing.T) {
	top := newVolume(t, "shared 0660 7:200", "late 0644 0:200")
	must(t, errors.Join(os.Chown(top, 0, 200), syscall.Chmod(top, 0o2775)))
	for name, command := range map[string]string{"shared": "", "late": "kubectl rwx-fsgroup rescan CLAIM -n NAMESPACE"} {
		if e := answer(ask(t, top+"/"+name, Usual)); !strings.HasPrefix(e.Remedy, "Add 200 to the pod's") || e.Command != command {
			t.Errorf("want the command %q, got:\n%s", command, e)
		}
	}
}

func survey(t *testing.T, top string) Explanation {
	t.Helper()
	var q Question
	must(t, asPod(t, func() (err error) {
		q.Trace, err = Tracer{}.FollowWorst(t.Context(), top, Usual)
		return err
	}))
	q.Who, q.Subject = "The pod", q.Observer
	return answer(q)
}

func TestWithoutAPathTheLikeliestCauseIsNamed(t *testing.T) {
	for name, c := range map[string]struct {
		tree, path string
		answer     Answer
		command    string
	}{
		"all is well":             {"mine 0600 1000:100, object 0444 7:100, key 0600 7:7, lost+found/ 0700 0:0", "", Allowed, ""},
		"root's, however deep":    {"a/ 2775 7:100, b 0644 7:100, a/f 0644 0:0", "/a/f", Denied, "rescan"},
		"a teammate's":            {"key 0600 7:7, f 0644 7:100", "/f", Denied, "rescan"},
		"nothing but private":     {"db/ 0700 7:7", "/db", Denied, "chgrp"},
		"a database in the top":   {"PG_VERSION 0660 0:100", "", NotOwner, "owner=runAsUser"},
		"root's repository":       {"src/ 2775 0:100, src/.git/ 2775 0:100", "/src", NotOwner, "owner=runAsUser"},
		"a teammate's repository": {"src/ 2775 7:100, src/.git/ 2775 7:100", "/src", NotOwner, "safe.directory"},
		"its own repository":      {"src/ 2775 1000:100, src/.git/ 2775 1000:100", "", Allowed, ""},
	} {
		top := newVolume(t, strings.Split(c.tree, ", ")...)
		e := survey(t, top)
		if e.Answer != c.answer || e.Path != top+c.path || !strings.Contains(e.Command, c.command) {
			t.Errorf("%s: got:\n%s", name, e)
		} else if e.Command != "" && c.command != "safe.directory" {
			applyRemedy(t, top, e.Command)
			if after := survey(t, top); after.Answer != Allowed {
				t.Errorf("%s: after the remedy:\n%s", name, after)
			}
		}
	}
}

func TestAPathThatLeadsNowhereIsAnError(t *testing.T) {
	top := newVolume(t, "f 0644 0:0", "loop -> loop")
	for path, want := range map[string]string{"f/below": "is not a directory", "loop": "too many levels"} {
		if _, err := (Tracer{}).Follow(t.Context(), top+"/"+path); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v", path, err)
		}
	}
}

func TestAFileNameStaysText(t *testing.T) {
	for name, word := range map[string]string{"\x1b[2J\u202e": " PATH", "it's;id": " PATH", "$(id)": "/$(id)'"} {
		top := newVolume(t, name+" 0600 7:100")
		e := answer(ask(t, top+"/"+name, Usual))
		if strings.ContainsAny(e.String(), "\x1b\u202e") || !strings.HasSuffix(e.Command, word) {
			t.Errorf("%q gave %q", name, e)
		}
	}
}
