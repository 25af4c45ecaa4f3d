//go:build linux

package scope

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func requestFor(namespace, claim, subPath string) policy.Request {
	settings := config.Default()
	return policy.Request{
		Settings: &settings, Pod: &cluster.Pod{}, Claim: &cluster.Claim{Namespace: namespace, Name: claim}, Volume: &cluster.Volume{}, SubPath: subPath,
	}
}

func TestOnlyAnotherErrorIsANewCause(t *testing.T) {
	stopped := func(changed int64, file string, errno syscall.Errno) policy.Verdict {
		return stoppedVerdict(&state{}, perms.Result{Counts: perms.Counts{Changed: changed}}, &fs.PathError{Op: "chown", Path: file, Err: errno})
	}
	timedOut := func(port int) policy.Verdict {
		return apiVerdict(&net.OpError{Op: "read", Net: "tcp", Addr: &net.TCPAddr{Port: port}, Err: os.ErrDeadlineExceeded})
	}
	partial := func(failures ...string) policy.Verdict {
		p := &pod{}
		p.Request, p.record.LastPass = requestFor("team", "data", ""), &record.Pass{Failed: int64(len(failures)), Failures: failures}
		return partialVerdict(p)
	}
	unreadable := func(file, why string) policy.Verdict {
		return unreadableVerdict(fmt.Errorf("%q: %w", file, errors.New(why)))
	}
	for name, c := range map[string]struct {
		first, second policy.Verdict
		isNew         bool
	}{
		"another error":          {stopped(1, "a", syscall.EIO), stopped(1, "a", syscall.EDQUOT), true},
		"other counts and files": {stopped(1, "a", syscall.EIO), stopped(20, "b: c", syscall.EIO), false},
		"another address":        {timedOut(4312), timedOut(977), false},
		"a second try":           {partial(`"a": not permitted`, `"b": not permitted`), partial(`"b": not permitted`), false},
		"another refusal":        {partial(`"a": not permitted`), partial(`"a": read-only file system`), true},
		"no errno, another file": {unreadable("a", "it is gone"), unreadable("b", "it is gone"), false},
		"no errno, other words":  {unreadable("a", "it is gone"), unreadable("a", "it has moved"), true},
	} {
		if first, second := c.first.CauseKey(), c.second.CauseKey(); (first != second) != c.isNew {
			t.Errorf("%s: the keys are %q and %q", name, first, second)
		}
	}
}

func TestAFixedEventHasAWholeUndoCommandWhateverTheNames(t *testing.T) {
	long := func(n int) string { return strings.Repeat("x", n) }
	for want, request := range map[string]policy.Request{
		"/nodeagent undo team/data --subpath=ann`.":                         requestFor("team", "data", "ann"),
		"`kubectl rwx-fsgroup undo " + long(100) + " -n " + long(63) + "`.": requestFor(long(63), long(100), ""),
		"-o yaml).": requestFor(long(63), long(253), long(200)), // No command fits.
	} {
		s := &state{Facts: Facts{Node: "node1", Namespace: cluster.AgentName, Settings: request.Settings}}
		run := &Running{Operation: &executor.Operation{Kind: executor.Walk}}
		run.Via.Request, run.Took, run.Pass.Counts = request, time.Hour, perms.Counts{Changed: 1e9, Left: 1e9, Failed: 1e9}
		message := request.EventMessage(fixedVerdict(s, run))
		if length := utf8.RuneCountInString(message); length > 400 || !strings.HasSuffix(message, want) {
			t.Errorf("want at most 400 characters that end in %q, got %d: %s", want, length, message)
		}
	}
}
