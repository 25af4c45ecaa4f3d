//go:build linux

package maintain

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/faultfs"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) {
	unix.Umask(0o022)
	os.Exit(testenv.Main(m))
}

const (
	team    = 100
	timeout = 2 * time.Minute
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(timeout); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// node is a Maintainer, with what the agent gives it.
type node struct {
	*Maintainer
	serial    atomic.Uint64
	topProbes atomic.Int64
}

// newNode has the agent's limits, but for shorter pauses after errors, and what edit changes.
func newNode(t testing.TB, edit func(*limits)) *node {
	t.Helper()
	testenv.NeedRoot(t)
	l := nodeLimits()
	l.retry = 100 * time.Millisecond
	if edit != nil {
		edit(&l)
	}
	n := &node{}
	n.Maintainer = newMaintainer(t.Context(), Config{
		Changed: func(inventory.Key) {}, TopChanged: func(inventory.Key) { n.topProbes.Add(1) },
		Acquire:    func(context.Context, inventory.Key) (func(), error) { return func() {}, nil },
		Registerer: prometheus.NewRegistry(), Log: slog.New(slog.DiscardHandler),
	}, l)
	return n
}

// missed reads the metric.
func (n *node) missed(cause missCause) bool {
	families, _ := n.Registerer.(*prometheus.Registry).Gather()
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == "repairs_missed_total" && m.GetLabel()[0].GetValue() == string(cause) {
				return m.GetCounter().GetValue() > 0
			}
		}
	}
	return false
}

// volume is a finished scope. Its pods' mounts are binds of dir.
type volume struct {
	t      testing.TB
	node   *node
	key    inventory.Key
	dir    string
	target perms.Target
	leave  func(string) bool
}

func tmpfs(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "nr_inodes=0"))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

func (n *node) volumeAt(t testing.TB, dir string) *volume {
	t.Helper()
	must(t, os.Chown(dir, 0, team))
	must(t, unix.Chmod(dir, 0o2775))
	return &volume{t: t, node: n, key: inventory.Key{SubPath: dir}, dir: dir, target: perms.Target{Group: team, Exclude: perms.DefaultExclude()}}
}

func (n *node) localVolume(t testing.TB) *volume { return n.volumeAt(t, tmpfs(t)) }

// networkVolume can be written to as by another node, through the FS's Backing.
func (n *node) networkVolume(t testing.TB) (*volume, *faultfs.FS) {
	storage := faultfs.New(t)
	return n.volumeAt(t, storage.Dir), storage
}

func (v *volume) mount() (m scope.WriterMount) {
	v.t.Helper()
	m.Point, m.Serial = v.t.TempDir(), v.node.serial.Add(1)
	must(v.t, unix.Mount(v.dir, m.Point, "", unix.MS_BIND, ""))
	v.t.Cleanup(func() { _ = unix.Unmount(m.Point, unix.MNT_DETACH) })
	var st unix.Statx_t
	must(v.t, unix.Statx(unix.AT_FDCWD, m.Point, 0, unix.STATX_MNT_ID, &st))
	m.ID, m.Device = int(st.Mnt_id), unix.Mkdev(st.Dev_major, st.Dev_minor)
	return m
}

// writers says which pods write to the volume from now on.
func (v *volume) writers(mounts ...scope.WriterMount) {
	v.node.scopesMu.Lock()
	defer v.node.scopesMu.Unlock()
	v.node.assign(v.key, job{mounts: mounts, leave: v.leave, target: v.target})
}

// start mounts the volume for one pod, and returns once it is watched.
func (v *volume) start() scope.WriterMount {
	v.t.Helper()
	m := v.mount()
	v.writers(m)
	eventually(v.t, "the watches are set up", func() bool { return v.node.Repairs(v.key).Watching })
	return m
}

func (v *volume) watcher() *watcher {
	v.node.scopesMu.Lock()
	defer v.node.scopesMu.Unlock()
	for _, w := range v.node.scopes[v.key].watchers {
		return w
	}
	return nil
}

func (v *volume) path(name string) string { return filepath.Join(v.dir, name) }

// sh runs a script in the volume.
func (v *volume) sh(script string) { v.t.Helper(); run(v.t, v.dir, nil, "sh", "-ec", script) }

func (v *volume) write(name string) { v.t.Helper(); must(v.t, os.WriteFile(v.path(name), nil, 0o666)) }

func (v *volume) state(name string) string {
	var st unix.Stat_t
	if err := unix.Lstat(v.path(name), &st); err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%04o %d:%d", st.Mode&0o7777, st.Uid, st.Gid)
}

// await waits for states such as "docs/a 0664 0:100".
func (v *volume) await(lines ...string) {
	v.t.Helper()
	for _, line := range lines {
		name, want, _ := strings.Cut(line, " ")
		eventually(v.t, line, func() bool { return v.state(name) == want })
	}
}

// settle returns once all that was written before has been dealt with. Events come in order,
// so the repair of a new file shows that the earlier ones have been read.
func (v *volume) settle() {
	v.t.Helper()
	name := fmt.Sprint("sentinel", v.node.serial.Add(1))
	v.write(name)
	eventually(v.t, "a new file is repaired", func() bool { return strings.HasPrefix(v.state(name), "0664") })
	must(v.t, os.Remove(v.path(name)))
	eventually(v.t, "nothing waits", v.idle)
}

func (v *volume) idle() bool {
	w := v.watcher()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.backlog.len()+len(w.inRound) == 0
}

func (v *volume) searched() bool {
	w := v.watcher()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.nextSearch.IsZero() && w.backlog.len()+len(w.inRound) == 0
}

// afterStat has do called whenever the agent has read a directory's mode, and is about to decide on it.
func (v *volume) afterStat(do func(path string)) {
	v.leave = func(path string) bool { do(path); return false }
}

func (v *volume) expect(lines ...string) {
	v.t.Helper()
	for _, line := range lines {
		if name, want, _ := strings.Cut(line, " "); v.state(name) != want {
			v.t.Errorf("%s is %s, want %s", name, v.state(name), want)
		}
	}
}

func (v *volume) expectNoMiss() {
	v.t.Helper()
	if v.node.Repairs(v.key).Missed == 0 {
		return
	}
	for cause := range v.node.metrics.missed {
		if v.node.missed(cause) {
			v.t.Errorf("a rescan is due, for %s", cause)
		}
	}
}

// wrong counts what a pass would change.
func (v *volume) wrong(dir string) int64 {
	v.t.Helper()
	tree, err := perms.Open(v.t.Context(), dir)
	must(v.t, err)
	defer func() { must(v.t, tree.Close()) }()
	result, err := tree.Fix(v.t.Context(), v.target, perms.Options{DryRun: true})
	must(v.t, err)
	return result.Changed
}

// watched asks the kernel which of the volume's directories have a watch.
func (v *volume) watched() (dirs []string) {
	v.t.Helper()
	inodes := v.node.kernelWatches(v.t)
	must(v.t, filepath.WalkDir(v.dir, func(path string, entry fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err == nil && entry.IsDir() && unix.Stat(path, &st) == nil &&
			inodes[fmt.Sprintf("ino:%x sdev:%x", st.Ino, unix.Major(st.Dev)<<20|unix.Minor(st.Dev))] {
			dirs = append(dirs, "."+strings.TrimPrefix(path, v.dir))
		}
		return err
	}))
	return dirs
}

func (n *node) kernelWatches(t testing.TB) map[string]bool {
	n.instances.mu.Lock()
	defer n.instances.mu.Unlock()
	inodes := map[string]bool{}
	for _, instance := range n.instances.open {
		info, err := os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", instance.fd))
		must(t, err)
		for line := range strings.Lines(string(info)) {
			if fields := strings.Fields(line); slices.Contains(fields, "inotify") {
				inodes[fields[2]+" "+fields[3]] = true
			}
		}
	}
	return inodes
}

func calls(t testing.TB, storage *faultfs.FS) faultfs.Stats {
	t.Helper()
	stats, err := storage.Stats()
	must(t, err)
	return stats
}
