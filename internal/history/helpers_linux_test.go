package history

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"k8s.io/client-go/util/flowcontrol"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const namespace = "agents"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got error %v, want %q", err, phrase)
	}
}

func storage() Storage {
	return Storage{
		Claim:  &cluster.Claim{UID: "claim-uid", Namespace: "team", Name: "data"},
		Volume: &cluster.Volume{Name: "pv", UID: "pv-uid"},
		Key:    inventory.Volume{Driver: "nfs", Handle: "server/export"}, Handle: "server#export#pv",
	}
}

func newPass(subPath, id string) Pass {
	s := storage()
	return NewPass(inventory.Key{Volume: s.Key, SubPath: subPath}, s.Claim, s.Volume, id)
}

// world is an API server, and the passes that were made against it.
type world struct {
	*testing.T
	api   *fakeapi.Server
	begun int
}

func newWorld(t *testing.T) *world {
	t.Helper()
	return &world{T: t, api: fakeapi.New(
		fakeapi.Kind{Resource: cluster.PassResource(), Name: cluster.PassKind, Object: &cluster.RawPass{}, List: &cluster.RawPassList{}},
		fakeapi.Kind{Resource: cluster.RecordResource(), Name: cluster.RecordKind, Object: &cluster.RawRecord{}, List: &cluster.RawRecordList{}},
	)}
}

type node struct {
	*Keeper
	w    *world
	conn *fakeapi.Conn
}

func (w *world) node(name string) *node { return w.nodeIn(name, w.TempDir()) }

func (w *world) nodeIn(name, dir string) *node {
	conn := w.api.Connect()
	config := conn.Config()
	config.RateLimiter = flowcontrol.NewFakeAlwaysRateLimiter()
	client, err := cluster.NewClient(config, "test")
	must(w.T, err)
	journals, err := journal.OpenStore(dir, 16<<20)
	must(w.T, err)
	keeper := NewKeeper(KeeperConfig{Store: Store{client, namespace}, Node: name, Journals: journals, Log: slog.New(slog.DiscardHandler), Failed: func() {}})
	w.Cleanup(keeper.queue.ShutDown)
	return &node{keeper, w, conn}
}

func (n *node) restarted() *node { return n.w.nodeIn(n.Node, n.Journals.Dir()) }

func (n *node) passes(subPath string) Passes {
	n.w.Helper()
	passes, err := n.Overlapping(n.w.Context(), inventory.Key{Volume: storage().Key, SubPath: subPath})
	must(n.w.T, err)
	return passes
}

func (n *node) newest() Pass {
	n.w.Helper()
	passes := n.passes("")
	if len(passes) == 0 {
		n.w.Fatal("there is no pass")
	}
	return passes[len(passes)-1]
}

func (n *node) files() []string {
	paths, err := filepath.Glob(filepath.Join(n.Journals.Dir(), "*"))
	must(n.w.T, err)
	return paths
}

func (n *node) begin(subPath string, resumes bool) *Recording {
	n.w.begun++
	pass := newPass(subPath, fmt.Sprint(n.w.begun))
	pass.Resumes = resumes
	return n.Begin(pass, n.passes(subPath))
}

// write records changes whose paths no compressor can shorten: they take about 36 bytes each.
func (n *node) write(r *Recording, count int) error {
	var batch []perms.Change
	for i := range count {
		path := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i)))
		batch = append(batch, perms.Change{Path: path, Inode: uint64(i), Before: perms.Attrs{Mode: 0o644}, After: perms.Attrs{GID: 100, Mode: 0o664}})
	}
	err := r.Append(batch)
	if err == nil {
		err = r.Create(n.w.Context())
	}
	return errors.Join(err, r.Close())
}

// pass makes a whole pass of made-up changes.
func (n *node) pass(subPath string, count int) Pass {
	n.w.Helper()
	r := n.begin(subPath, false)
	must(n.w.T, n.write(r, count))
	r.End(n.w.Context(), Outcome{Changed: int64(count)}, false)
	return n.newest()
}

// walk fixes a real directory, and leaves the pass's end to the caller.
func (n *node) walk(tree *perms.Tree) (*Recording, Outcome) {
	n.w.Helper()
	r := n.begin("", false)
	result, err := tree.Fix(n.w.Context(), perms.Target{Group: 100, Rule: perms.Kubelet}, perms.Options{BeforeChange: func(batch []perms.Change) error {
		if err := r.Append(batch); err != nil || r.HasObject() {
			return err
		}
		return r.Create(n.w.Context())
	}})
	must(n.w.T, errors.Join(err, r.Close()))
	return r, Outcome{Changed: result.Changed}
}

func (n *node) fix(tree *perms.Tree) Pass {
	n.w.Helper()
	r, outcome := n.walk(tree)
	r.End(n.w.Context(), outcome, false)
	return n.newest()
}

// undo returns the Source's Gap.
func (n *node) undo(pass Pass, tree *perms.Tree) (gap string, err error) {
	source, err := n.Open(n.w.Context(), pass, "")
	if err != nil {
		return "", err
	}
	defer source.Close()
	_, err = tree.Undo(n.w.Context(), source.Records, perms.UndoOptions{})
	return source.Gap, err
}

// newVolume returns a directory 0700 33:33 with some files.
func newVolume(t *testing.T, files int) (string, *perms.Tree) {
	t.Helper()
	testenv.NeedRoot(t)
	root := t.TempDir()
	for i := range files {
		must(t, os.WriteFile(filepath.Join(root, fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i)))), nil, 0o600))
	}
	must(t, errors.Join(os.Chown(root, 33, 33), os.Chmod(root, 0o700)))
	tree, err := perms.Open(t.Context(), root)
	must(t, err)
	t.Cleanup(func() { must(t, tree.Close()) })
	return root, tree
}

// picture has the mode, owner and group of a directory and its entries.
func picture(t *testing.T, root string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "*"))
	must(t, err)
	var lines strings.Builder
	for _, path := range append(paths, root) {
		var st syscall.Stat_t
		must(t, syscall.Lstat(path, &st))
		fmt.Fprintf(&lines, "%o %d:%d\n", st.Mode, st.Uid, st.Gid)
	}
	return lines.String()
}
