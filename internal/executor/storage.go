//go:build linux

package executor

import (
	"context"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Storage is one operation's way into its scope: a real mount, or the simulator's
// model. All calls reach the directory that the first one found. Any but
// Progress may hang for ever, and only Progress may be called beside another.
type Storage interface {
	// Probe reads the top directory. It comes before a pass, which changes nothing
	// if the top has gone to a third group since.
	Probe(context.Context, perms.Target) (policy.Observation, error)
	// Modified returns the top's modification time as Probe found it, and makes no call.
	Modified() time.Time
	// AccessAs and Check come after a Probe, and FixEntries after a Check.
	AccessAs(context.Context, perms.Identity) (perms.Mode, error)
	Check(context.Context, perms.Target, perms.CheckOptions) (perms.Findings, error)
	FixEntries(_ context.Context, _ perms.Target, paths []string, _ perms.Options) (perms.Result, error)
	// FixTop is the operation FixEmpty, RestoreTop or OpenTop.
	FixTop(context.Context, Kind, perms.Target) (perms.Result, error)
	Walk(context.Context, perms.Target, perms.Options) (perms.Result, error)
	// Undo may be called several times, and needs no Probe.
	Undo(context.Context, []perms.Record, perms.UndoOptions) (perms.UndoResult, error)
	// Progress also counts the calls that the storage has answered.
	Progress() (_ Progress, answers int64)
	// Close lets go of the scope. It may be called twice.
	Close()
}

// Mounted returns the real Storage behind a pod's mount.
func Mounted(via inventory.PodMount) Storage { return &mounted{via: via} }

type mounted struct {
	via      inventory.PodMount
	tree     *perms.Tree
	progress perms.Progress
}

func (m *mounted) open(ctx context.Context) error {
	if m.tree != nil {
		return nil
	}
	tree, err := perms.OpenMount(ctx, m.via.Point, m.via.ID, m.via.FSType)
	if err != nil {
		return err
	}
	tree.CountIn(&m.progress)
	m.tree = tree
	return nil
}

func (m *mounted) Close() {
	if m.tree != nil {
		_ = m.tree.Close() // Nothing is written through its descriptors.
		m.tree = nil
	}
}

func (m *mounted) Probe(ctx context.Context, target perms.Target) (top policy.Observation, err error) {
	if err = m.open(ctx); err != nil {
		return top, err
	}
	top.Top, err = m.tree.Look(ctx, target)
	if err == nil && m.via.Kind == kubeletdir.SubPath && top.IsDir {
		var root perms.Attrs
		root, err = m.volumeRoot(ctx)
		top.VolumeGroup, top.VolumeMode = root.GID, root.Mode
	}
	return top, err
}

func (m *mounted) volumeRoot(ctx context.Context) (perms.Attrs, error) {
	root, err := perms.OpenMount(ctx, m.via.Whole.Point, m.via.Whole.ID, m.via.Whole.FSType)
	if err != nil {
		return perms.Attrs{}, err
	}
	defer func() { _ = root.Close() }()
	root.CountIn(&m.progress)
	return root.Stat(ctx)
}

func (m *mounted) Modified() time.Time { return m.tree.Modified() }

func (m *mounted) AccessAs(ctx context.Context, identity perms.Identity) (perms.Mode, error) {
	return m.tree.AccessAs(ctx, identity)
}

func (m *mounted) Check(ctx context.Context, target perms.Target, options perms.CheckOptions) (perms.Findings, error) {
	options.Progress = &m.progress
	return m.tree.Check(ctx, target, options)
}

func (m *mounted) FixEntries(ctx context.Context, target perms.Target, paths []string, options perms.Options) (perms.Result, error) {
	options.Progress = &m.progress
	return m.tree.FixEntries(ctx, target, paths, options)
}

func (m *mounted) FixTop(ctx context.Context, kind Kind, target perms.Target) (perms.Result, error) {
	switch kind {
	case RestoreTop: // It gets no journal: one for each start of a pod would push out those of passes.
		return m.tree.RestoreTop(ctx, target, perms.Options{Progress: &m.progress})
	case OpenTop:
		return m.tree.OpenTop(ctx, target)
	default:
		return m.tree.FixEmpty(ctx, target)
	}
}

func (m *mounted) Walk(ctx context.Context, target perms.Target, options perms.Options) (perms.Result, error) {
	options.Progress = &m.progress
	return m.tree.Fix(ctx, target, options)
}

func (m *mounted) Undo(ctx context.Context, records []perms.Record, options perms.UndoOptions) (perms.UndoResult, error) {
	if err := m.open(ctx); err != nil {
		return perms.UndoResult{}, err
	}
	options.Progress = &m.progress
	return m.tree.Undo(ctx, records, options)
}

func (m *mounted) Progress() (Progress, int64) {
	return Progress{Counts: m.progress.Counts(), Total: m.progress.Total(), Checkpoint: m.progress.Checkpoint()}, m.progress.Calls()
}
