package perms

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/walk"
)

// FixEntries is Fix for some entries, and all that is below them, in a tree whose top is
// finished. With any other top the error is ErrTopChanged. The paths are as in a [Finding].
//
// It changes nothing else, and does not list the directories on the way. It judges them as Fix
// would: one that Fix would not enter is not passed, and counts as left. An entry that is gone is no failure.
// What is created below an entry meanwhile gets the group, unless it is moved out of them all first.
//
// It may run beside other passes for the same target. It neither takes nor gives a [Checkpoint].
func (t *Tree) FixEntries(ctx context.Context, target Target, paths []string, opts Options) (Result, error) {
	opts.Resume = ""
	p := t.newPass(target, opts)
	err := p.fixEntries(ctx, paths)
	return p.result(), err
}

func (p *pass) fixEntries(ctx context.Context, paths []string) (err error) {
	started := time.Now()
	p.selection, err = selectionOf(paths)
	if err != nil {
		return err
	}
	st, err := p.begin(ctx)
	if err != nil {
		return err
	}
	if !p.before.Finished(p.target) {
		return fmt.Errorf("%w: it is %s, and not finished", ErrTopChanged, p.before.Attrs)
	}
	p.chooseStart(st, started)
	return p.runStages(ctx)
}

func selectionOf(paths []string) (walk.Selection, error) {
	selection := walk.Selection{}
	for _, path := range paths {
		names := strings.Split(path, "/")
		if slices.ContainsFunc(names, namesNoEntry) || strings.Contains(path, "\x00") {
			return nil, fmt.Errorf("the entry %s: want a clean path below the top, relative to it", text.Quote(path))
		}
		selection.Add(names)
	}
	return selection, nil
}

func namesNoEntry(name string) bool { return name == "" || name == "." || name == ".." }

// passThrough enters a directory on the way to selected entries, if a whole pass would. It changes nothing.
func (v *visitor) passThrough(ctx context.Context, e entry) {
	if v.excluded.match(e.name, e.dir.Parent() == nil) {
		v.left(e, CauseExcluded)
		return
	}
	if opened := v.open(ctx, &e); !opened {
		return
	}
	defer e.handle.Close()
	cause, err := v.judge(&e)
	if err == nil && cause == noCause {
		cause, err = v.judgeByMarker(&e)
	}
	switch {
	case err != nil:
		v.failed(ctx, e, err)
	case cause != noCause:
		v.left(e, cause)
	case e.kind.IsDir():
		d, err := v.openDir(e, e.dir.Round(), nil)
		if err != nil {
			v.failed(ctx, e, err)
			return
		}
		v.task.Enter(d)
	}
}
