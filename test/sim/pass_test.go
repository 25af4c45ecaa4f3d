//go:build linux

package sim

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// pass probes the top once more, and hands it to fix unless it is no longer what was decided on.
func (o *operation) pass(ctx context.Context, kind executor.Kind, target perms.Target, fix func(top *entry) error) (result perms.Result, err error) {
	o.world.Lock()
	defer o.world.Unlock()
	o.target, o.dryRun = target, kind == executor.Preview
	err = o.run(kind, func() error {
		if err := o.stat(ctx); err != nil {
			return err
		}
		top := o.top()
		result.Before = observe(o.volume(), top).Top
		defer func() { result.After = observe(o.volume(), top).Top }()
		if top.GID != o.found.GID && top.GID != target.Group {
			return perms.ErrTopChanged
		}
		keepsOwner := kind == executor.OpenTop || o.isCure()
		if err := fix(top); err != nil || keepsOwner {
			return err
		}
		if !target.Owner.Takes(top.UID) {
			return nil
		}
		owned := perms.Attrs{UID: target.Owner.UID, GID: top.GID, Mode: top.Mode} // That is a mark, so it comes last.
		if err := o.announce(top, owned); err != nil {
			return err
		}
		o.count(false)
		return o.change(ctx, top, owned)
	})
	result.Counts, result.Losses, result.ACLUnsupported = o.counts, o.regrouped, target.ACL && o.volume().rejectsACLs
	return result, err
}

func (o *operation) count(alreadyRight bool) {
	if alreadyRight {
		o.counts.AlreadyRight++
	} else {
		o.counts.Changed++
	}
}

// fix gives an entry the group and a mode.
func (o *operation) fix(ctx context.Context, e *entry, mode perms.Mode) error {
	from, to := e.Attrs, o.want(e)
	if to.Mode = mode; e == o.top() {
		to.UID = e.UID
	}
	err := o.change(ctx, e, to)
	if e != o.top() && e.GID != from.GID {
		o.regrouped = append(o.regrouped, perms.Loss{Before: from, After: to})
	}
	return err
}

// fixTop reads its change back.
func (o *operation) fixTop(ctx context.Context, mode perms.Mode) error {
	if err := o.fix(ctx, o.top(), mode); err != nil {
		return err
	}
	if err := o.call(); err != nil {
		return err
	}
	if o.top().GID != o.target.Group && !o.dryRun {
		return perms.ErrTopChanged
	}
	return nil
}

// beginWithTop counts the top only once it is open.
func (o *operation) beginWithTop(ctx context.Context, mode perms.Mode) error {
	alreadyRight := finishedFor(o.top().Attrs, o.target.Group)
	err := o.fixTop(ctx, mode)
	if err == nil {
		o.count(alreadyRight)
	}
	return err
}

func (o *operation) FixTop(ctx context.Context, kind executor.Kind, target perms.Target) (perms.Result, error) {
	var want perms.Attrs
	result, err := o.pass(ctx, kind, target, func(top *entry) error {
		if want = o.want(top); !o.found.KeepsMode(target) {
			want.GID, want.Mode = target.Group, top.Mode|finished
		}
		if o.isUndoable() {
			top.notePass(o)
		}
		switch {
		case kind == executor.FixEmpty && top.holdsData(), kind != executor.FixEmpty && top.GID != target.Group:
			return perms.ErrTopChanged
		case o.found.KeepsMode(target):
			return nil
		case kind != executor.OpenTop:
			return o.beginWithTop(ctx, top.Mode|finished)
		case top.Mode&shared != shared:
			return o.beginWithTop(ctx, top.Mode&^setgid|shared)
		default:
			o.count(true)
			return nil
		}
	})
	if kind == executor.FixEmpty && result.After.Attrs != result.Before.Attrs {
		result.TopChange = &perms.Change{Path: ".", Inode: o.top().inode(), Type: fs.ModeDir, Before: result.Before.Attrs, After: want}
	}
	return result, err
}

// announce gives a walk's change to the agent before it is made. The error stops the walk.
func (o *operation) announce(e *entry, after perms.Attrs) (err error) {
	if e.Attrs == after || o.beforeChange == nil {
		return nil
	}
	if o.process.dead {
		return errKilled
	}
	batch := []perms.Change{{Path: cmp.Or(o.top().pathTo(e), "."), Inode: e.inode(), Before: e.Attrs, After: after}}
	if e.isDir() {
		batch[0].Type = fs.ModeDir
	}
	if o.volume().bulky && !o.announced {
		batch = append(batch, perms.Change{Path: bulkyName(), After: after})
	}
	if o.announced = true; o.isUndoable() {
		e.notePass(o)
	}
	o.world.unlocked(func() { err = o.beforeChange(batch) })
	return err
}

// bulkyName is that of a file which is deleted at once. It makes a journal too large to be copied, as many files would.
func bulkyName() string {
	name := make([]byte, 300<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(name)
	for i, b := range name {
		if b == 0 || b == '/' {
			name[i] = 'x'
		}
	}
	return string(name)
}

func (o *operation) Walk(ctx context.Context, target perms.Target, options perms.Options) (perms.Result, error) {
	o.beforeChange = options.BeforeChange
	kind := executor.Walk
	if options.DryRun {
		kind = executor.Preview
	}
	return o.pass(ctx, kind, target, func(top *entry) error {
		o.resume(options.Resume)
		o.world.checkWalk(o)
		if finishedFor(top.Attrs, target.Group) || o.found.KeepsMode(target) {
			o.count(true)
			return o.walkBelow(ctx, top, options)
		}
		if err := o.announce(top, perms.Attrs{UID: top.UID, GID: target.Group, Mode: top.Mode | finished}); err != nil {
			return err
		}
		if err := o.beginWithTop(ctx, top.Mode&^setgid|shared); err != nil {
			return err
		}
		if err := o.walkBelow(ctx, top, options); err != nil || o.dryRun {
			return err
		}
		if top.GID != target.Group || top.Mode&shared != shared {
			return perms.ErrTopChanged
		}
		return o.fixTop(ctx, top.Mode|setgid)
	})
}

// walkBelow marks each directory after its contents.
func (o *operation) walkBelow(ctx context.Context, dir *entry, options perms.Options) error {
	for _, e := range dir.list() {
		if o.reached != nil && !e.holds(o.reached) && e.precedes(o.reached) {
			continue
		}
		if err := o.walkEntry(ctx, e, options); err != nil {
			return err
		}
	}
	return nil
}

func (o *operation) walkEntry(ctx context.Context, e *entry, options perms.Options) error {
	enter, err := o.visit(ctx, e, options)
	needsMark := enter && e.Attrs != o.want(e)
	if err == nil && enter {
		err = o.walkBelow(ctx, e, options)
	}
	isInPass := e.GID == o.target.Group && !o.leaves(e)
	if err == nil && needsMark && isInPass {
		err = o.fix(ctx, e, o.want(e).Mode)
	}
	return err
}

func (o *operation) visit(ctx context.Context, e *entry, options perms.Options) (enter bool, err error) {
	var release func()
	if o.world.unlocked(func() { release, err = options.Acquire(ctx) }); err != nil {
		return false, err
	}
	defer release()
	if err := o.stat(ctx); err != nil {
		return false, err
	}
	o.world.checkTurn(o)
	left := o.isLeft(e, options)
	switch {
	case !left:
		err = o.openEntry(ctx, e)
	case o.leaves(e) && o.target.Owner.Takes(e.UID) && !e.holdsData():
		err = o.giveOwnerOnly(ctx, e)
	default:
		o.counts.Left++
	}
	if err != nil {
		return false, err
	}
	if !o.dryRun {
		e.visited, e.visitor, e.skipped = time.Now(), o, left
	}
	if o.reached == nil || o.reached.precedes(e) {
		o.reached = e
	}
	return !left && e.isDir(), nil
}

// giveOwnerOnly is for an entry that keeps its group and mode. The model does not go on into a directory.
func (o *operation) giveOwnerOnly(ctx context.Context, e *entry) error {
	want := perms.Attrs{UID: o.target.Owner.UID, GID: e.GID, Mode: e.Mode}
	if err := o.announce(e, want); err != nil {
		return err
	}
	o.count(false)
	return o.change(ctx, e, want)
}

// openEntry makes a file right, and a directory all but marked.
func (o *operation) openEntry(ctx context.Context, e *entry) error {
	want := o.want(e)
	if err := o.announce(e, want); err != nil {
		return err
	}
	o.count(want == e.Attrs)
	if e.GID == want.GID && e.Mode&setgid != 0 {
		return o.fix(ctx, e, e.Mode)
	}
	return o.fix(ctx, e, want.Mode&^setgid)
}

func (o *operation) want(e *entry) perms.Attrs {
	owner := e.UID
	if o.target.Owner.Takes(owner) {
		owner = o.target.Owner.UID
	}
	if o.target.KeepGroup || o.target.Owner != nil && o.found.KeepsMode(o.target) {
		return perms.Attrs{UID: owner, GID: e.GID, Mode: e.Mode}
	}
	bits := perms.Mode(0o660)
	if e.isDir() {
		bits = finished
	}
	if o.target.Rule == perms.Safe {
		bits &= setgid | e.Mode&0o700>>3
	}
	return perms.Attrs{UID: owner, GID: o.target.Group, Mode: e.Mode | bits}
}

func (o *operation) leaves(e *entry) bool {
	t := o.target
	handsDownOther := e.Mode&setgid != 0 && e.GID != 0 && e.GID != t.Group
	servesItsGroup := handsDownOther || e.Mode>>3&^e.Mode&0o7 != 0
	spared := e.GID != t.Group && servesItsGroup && slices.Contains(t.SparedGroups, e.GID)
	needsPin := handsDownOther || !groupCanRead(e.Attrs, e.isDir(), t.Group)
	lacksPin := needsPin && !t.Pinned
	isLeft := e.private(false) || spared || lacksPin
	return t.Rule == perms.Safe && isLeft
}

// checkpoint is opaque to the agent. Like a real one, it is good for one target and tree.
func (o *operation) checkpoint() perms.Checkpoint {
	isResumable := !o.dryRun && !o.isCure()
	if o.reached == nil || o.completed || !isResumable {
		return ""
	}
	return perms.Checkpoint(fmt.Sprintf("%s%d %s", o.fingerprint(), o.origin.UnixNano(), o.reached))
}

func (o *operation) fingerprint() string {
	t := o.target
	return fmt.Sprintf("%s%s %d %s %t %v ", o.volume().handle(), o.top(), t.Group, t.Rule, t.Pinned, t.Owner)
}

func (o *operation) resume(from perms.Checkpoint) {
	var origin int64
	var path string
	rest, fits := strings.CutPrefix(string(from), o.fingerprint())
	if _, err := fmt.Sscan(rest, &origin, &path); err == nil && fits && !o.dryRun {
		o.origin, o.reached = time.Unix(0, origin), o.volume().root.find(path)
		o.world.note("%s resumes at %s", o, path)
	}
}
