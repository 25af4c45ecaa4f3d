//go:build linux && nfs

package nfs

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// The exports of test/guest/nfs.sh.
const (
	trusting  = "trusting"
	squashing = "squashing"
	mapping   = "mapping"
	// onExt4 is added by server.sh.
	onExt4 = "ext4"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eachVersion(t *testing.T, test func(t *testing.T, version string)) {
	t.Helper()
	for _, version := range []string{"3", "4.2"} {
		t.Run("v"+version, func(t *testing.T) { test(t, version) })
	}
}

// listing maps paths to "MODE UID:GID". A directory's path ends in a slash, the
// top's is "./", and a symlink's is followed by " -> " and its target.
type listing map[string]string

func (l listing) with(changes listing) listing {
	merged := maps.Clone(l)
	maps.Copy(merged, changes)
	return merged
}

func (l listing) create(t testing.TB, top string) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(l)) {
		var mode uint32
		var uid, gid int
		_, err := fmt.Sscanf(l[name], "%o %d:%d", &mode, &uid, &gid)
		must(t, err)
		path, target, isLink := strings.Cut(top+"/"+name, " -> ")
		switch {
		case isLink:
			must(t, errors.Join(os.Symlink(target, path), os.Lchown(path, uid, gid)))
			continue
		case strings.HasSuffix(path, "/"):
			must(t, os.MkdirAll(path, 0))
		default:
			must(t, os.WriteFile(path, []byte("data"), 0))
		}
		must(t, errors.Join(os.Chown(path, uid, gid), unix.Chmod(path, mode)))
	}
}

// set gives files that exist their owner, group and mode.
func (l listing) set(t testing.TB, top string) {
	t.Helper()
	for name, attrs := range l {
		var mode uint32
		var uid, gid int
		_, err := fmt.Sscanf(attrs, "%o %d:%d", &mode, &uid, &gid)
		must(t, errors.Join(err, os.Chown(top+"/"+name, uid, gid), unix.Chmod(top+"/"+name, mode)))
	}
}

// expect compares the whole tree.
func (l listing) expect(t testing.TB, top string) {
	t.Helper()
	got := listing{}
	must(t, fs.WalkDir(os.DirFS(top), ".", func(name string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		path := filepath.Join(top, name)
		if err := errors.Join(err, unix.Lstat(path, &st)); err != nil {
			return err
		}
		if target, err := os.Readlink(path); err == nil {
			name += " -> " + target
		} else if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			name += "/"
		}
		got[name] = fmt.Sprintf("%04o %d:%d", st.Mode&0o7777, st.Uid, st.Gid)
		return nil
	}))
	for _, name := range slices.Sorted(maps.Keys(l.with(got))) {
		if got[name] != l[name] {
			t.Errorf("%s is %q, want %q", name, got[name], l[name])
		}
	}
}

// share is a directory as the server has it, and as a client sees it.
type share struct {
	// version may be followed by more mount options.
	version, server, client string
}

func newShare(t testing.TB, version, export string, contents listing) share {
	t.Helper()
	server, err := os.MkdirTemp("/export/"+export, "volume-")
	must(t, err)
	contents.create(t, server)
	return share{version: version, server: server}.mountAgain(t)
}

// mountAgain returns the share as a client with empty caches sees it.
func (s share) mountAgain(t testing.TB) share {
	t.Helper()
	dir, err := os.MkdirTemp("", "client-")
	must(t, err)
	source, options := s.server, "nosharecache,addr=127.0.0.1,proto=tcp,vers="+s.version
	if strings.HasPrefix(s.version, "3") {
		options += ",nolock,mountproto=tcp"
	} else {
		source, options = strings.TrimPrefix(source, "/export"), options+",clientaddr=127.0.0.1"
	}
	must(t, errors.Join(os.Chmod(dir, 0o755), unix.Mount("127.0.0.1:"+source, dir, "nfs", 0, options)))
	t.Cleanup(func() { must(t, unix.Unmount(dir, 0)) })
	s.client = dir
	return s
}

// rpcs counts the calls that the client sends during act, by procedure.
// The kernel names none of the NFSv3 ACL protocol, but they are in "all".
func (s share) rpcs(t testing.TB, act func()) map[string]int {
	t.Helper()
	counts := map[string]int{}
	add := func(sign int) {
		stats, err := os.ReadFile("/proc/self/mountstats")
		must(t, err)
		_, own, found := strings.Cut(string(stats), " mounted on "+s.client+" ")
		if !found {
			t.Fatalf("no statistics for %s", s.client)
		}
		own, _, _ = strings.Cut(own, "\ndevice ")
		sent, err := strconv.Atoi(regexp.MustCompile(`xprt:\s+tcp(?: \d+){5} (\d+)`).FindStringSubmatch(own)[1])
		must(t, err)
		counts["all"] += sign * sent
		for _, match := range regexp.MustCompile(`(?m)^\s+([A-Z_]+): (\d+) `).FindAllStringSubmatch(own, -1) {
			n, _ := strconv.Atoi(match[2])
			counts[match[1]] += sign * n
		}
	}
	add(-1)
	act()
	add(+1)
	maps.DeleteFunc(counts, func(_ string, n int) bool { return n == 0 })
	return counts
}

// nodeagent runs the real binary, checks its exit status, and returns all that it printed.
func nodeagent(t testing.TB, status int, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "nodeagent", args...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		t.Fatalf("nodeagent %s: %v, want status %d\n%s", strings.Join(args, " "), err, status, out)
	}
	return string(out)
}
