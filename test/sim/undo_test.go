//go:build linux

package sim

import (
	"context"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// undoRequest is one run of `nodeagent undo`.
type undoRequest struct {
	volume        *volume
	subPath       string
	process       *process
	asked, exited time.Time
	dryRun, ended bool
	reports       []control.UndoneScope
	err           error
}

func (n *node) undo(v *volume, subPath string, dryRun bool) {
	p := n.running()
	if p == nil {
		return
	}
	request := &undoRequest{volume: v, subPath: subPath, process: p, dryRun: dryRun, asked: time.Now()}
	n.undos = append(n.undos, request)
	go func() {
		reports, err := p.Undo(p.ctx, control.UndoRequest{Namespace: tenants, Claim: v.name, SubPath: subPath, DryRun: dryRun},
			control.UndoObserver{Progress: func(perms.Counts) {}, Restore: func(perms.Change) {}})
		n.world.Lock()
		defer n.world.Unlock()
		request.ended, request.exited, request.reports, request.err = true, time.Now(), reports, err
		n.world.note("%s: the undo of %s ends; error: %v", n.name, path.Join(v.name, subPath), err)
		if err == nil && !dryRun {
			n.world.checkUndone(request)
		}
	}()
}

// reversal is a change in a journal, and the entry that its path leads to.
type reversal struct {
	perms.Change
	entry *entry
}

// explains reports whether attributes are those that the change left, or lie halfway, as after a kill.
func (r reversal) explains(now perms.Attrs) bool {
	knownOwner := now.UID == r.Before.UID || now.UID == r.After.UID
	knownGroup := now.GID == r.Before.GID || now.GID == r.After.GID
	knownMode := now.Mode|setgid == r.Before.Mode|setgid || now.Mode|setgid == r.After.Mode|setgid
	return knownOwner && knownGroup && knownMode
}

func (o *operation) Undo(ctx context.Context, records []perms.Record, options perms.UndoOptions) (result perms.UndoResult, err error) {
	o.world.Lock()
	defer o.world.Unlock()
	if err := o.open(); err != nil {
		return result, err
	}
	for _, record := range slices.Backward(records) {
		part := &operation{world: o.world, process: o.process, via: o.via, created: o.created, mount: o.mount, answers: o.answers, dryRun: options.DryRun}
		if err := part.undoPass(ctx, record, options.Within, &result); err != nil {
			return result, err
		}
	}
	return result, nil
}

// undoPass takes setgid from the directory first, and restores that directory last.
func (o *operation) undoPass(ctx context.Context, record perms.Record, within string, result *perms.UndoResult) error {
	o.undone = o.top().find(record.At)
	if limit := o.top().find(within); limit == nil {
		return syscall.ENOENT
	} else if o.undone.holds(limit) {
		o.undone = limit
	}
	reversals, err := o.reversalsOf(record)
	if err != nil {
		return err
	}
	if o.dryRun {
		result.Restored += int64(len(reversals))
		return o.stat(ctx)
	}
	return o.run(executor.Undo, func() error {
		if err := o.stat(ctx); err != nil {
			return err
		}
		result.Passes++
		o.world.noteUndo(o)
		top, want := o.undone, o.undone.Attrs
		for _, r := range reversals {
			if r.entry == top && r.explains(want) {
				want = r.Before
			}
		}
		changesTop := want != top.Attrs
		if changesTop {
			if err := o.change(ctx, top, perms.Attrs{UID: want.UID, GID: top.GID, Mode: top.Mode &^ setgid}); err != nil {
				return err
			}
		}
		for _, r := range slices.DeleteFunc(reversals, func(r reversal) bool { return r.entry == top }) {
			if err := o.revert(ctx, r, result); err != nil {
				return err
			}
		}
		if !changesTop {
			return nil
		}
		return o.revert(ctx, reversal{perms.Change{Before: want, After: top.Attrs}, top}, result)
	})
}

// reversalsOf returns, newest first, a record's changes in the directory that is undone.
func (o *operation) reversalsOf(record perms.Record) (reversals []reversal, _ error) {
	changes := slices.Clone(record.Top)
	for change, err := range record.Entries {
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	for _, change := range slices.Backward(changes) {
		e := o.top().find(record.At)
		if change.Path != "." {
			e = e.find(change.Path)
		}
		isExcepted := slices.ContainsFunc(record.Except, func(dir string) bool { return o.top().find(dir).holds(e) })
		if o.undone.holds(e) && e.inode() == change.Inode && !isExcepted {
			reversals = append(reversals, reversal{change, e})
		}
	}
	return reversals, nil
}

func (o *operation) revert(ctx context.Context, r reversal, result *perms.UndoResult) error {
	if err := o.stat(ctx); err != nil {
		return err
	}
	o.world.checkTurn(o)
	if !r.explains(r.entry.Attrs) {
		result.Left++
		return nil
	}
	result.Restored++
	return o.change(ctx, r.entry, r.Before)
}
