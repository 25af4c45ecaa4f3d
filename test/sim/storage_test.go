//go:build linux

package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

var errKilled = errors.New("the agent was killed")

// operation is an executor.Storage. It keeps to what pkg/perms documents, and
// like that package does whatever it is told: the judgement is the agent's.
type operation struct {
	world   *world
	process *process
	via     inventory.PodMount
	created time.Time // Before it asked for a Lease, or for the pods.

	mount   *mount             // Nil until it is open.
	found   policy.Observation // The top, as the agent was shown it.
	target  perms.Target
	counts  perms.Counts
	answers *int64 // The parts of an undo, one for each pass, share it.
	closed  time.Time

	kind           executor.Kind
	began, ended   time.Time // Of a pass or an undo.
	completed      bool
	dryRun, repair bool
	modified       time.Time
	// origin is when the pass began, or else the first of those that it resumes.
	origin time.Time
	// reached is the last entry that a walk has seen to.
	reached   *entry
	regrouped []perms.Loss

	// beforeChange is a walk's perms.Options.BeforeChange. announced says that it has been called.
	beforeChange func([]perms.Change) error
	announced    bool
	// hasObject says that a walk's VolumeOwnershipPass and journal have been found.
	hasObject bool
	// undone is the directory that an undo restores.
	undone *entry
	// hasFindings says that a check has reported an entry which a pass would change.
	hasFindings bool
}

func (o *operation) String() string {
	names := map[executor.Kind]string{
		executor.Probe: "probe", executor.FixEmpty: "FixEmpty", executor.RestoreTop: "RestoreTop", executor.OpenTop: "OpenTop",
		executor.Walk: "walk", executor.Preview: "preview", executor.Undo: "undo", executor.Check: "cure",
	}
	if o.repair {
		names[o.kind] = "repair"
	}
	return fmt.Sprintf("%s's %s of %s%s", o.process.node.name, names[o.kind], o.volume().name, o.top())
}

func (o *operation) top() *entry { return o.mount.top }

func (o *operation) volume() *volume { return o.mount.pod.volume }

// call is one round trip to the server. Nothing can interrupt it.
func (o *operation) call() error {
	if o.process.dead {
		return errKilled
	}
	v, n := o.volume(), o.process.node
	for wait := v.latency; wait > 0; wait = v.ailsFor(n, hangs) {
		o.world.unlocked(func() { time.Sleep(wait) })
	}
	if *o.answers++; o.kind != executor.Probe {
		o.world.lastWork = time.Now()
	}
	if v.ailsFor(n, isStale) > 0 {
		return syscall.ESTALE
	}
	return nil
}

// stat is a call that heeds its context, before and after.
func (o *operation) stat(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := o.call(); err != nil {
		return err
	}
	return ctx.Err()
}

// change takes an entry to other attributes, with a chown and a chmod.
func (o *operation) change(ctx context.Context, e *entry, to perms.Attrs) error {
	if err := ctx.Err(); err != nil || e.Attrs == to {
		return err
	}
	if o.dryRun {
		return nil
	}
	o.world.noteSeenOpen(e)
	o.world.checkChange(o, e, to)
	from := e.Attrs
	defer func() {
		if e.Attrs != from {
			o.world.note("%s: %s from %s to %s", o, e, from, e.Attrs)
			e.changed, e.closed, e.wasOpenToPod = time.Now(), false, false
			if o.kind == executor.Undo || e != o.top() {
				e.touched = time.Now()
			}
			if !o.isUndoable() && o.kind != executor.Undo {
				e.meddled = time.Now()
			}
			if o.kind == executor.Undo {
				e.visitor = o
			} else if finishedFor(e.Attrs, to.GID) && !finishedFor(from, to.GID) && !o.repair {
				o.world.checkMark(o, e)
			}
		}
	}()
	if from.GID != to.GID && from.Mode&finished == finished && o.kind != executor.Undo { // The chown alone would mark it.
		if err := o.write(func() { e.Mode &^= setgid }); err != nil {
			return err
		}
	}
	if from.GID != to.GID || from.UID != to.UID {
		if err := o.write(func() { e.UID, e.GID = to.UID, to.GID }); err != nil {
			return err
		}
	}
	if e.Mode != to.Mode {
		return o.write(func() { e.Mode = to.Mode })
	}
	return nil
}

func (o *operation) write(effect func()) error {
	if err := o.call(); err != nil {
		return err
	}
	if o.volume().ailsFor(o.process.node, refuses) > 0 {
		return fmt.Errorf("%w: %w", perms.ErrRefused, syscall.EPERM)
	}
	effect()
	return nil
}

func (o *operation) open() error {
	if o.mount != nil {
		return nil
	}
	if o.mount = o.process.node.mounts[o.via.ID]; o.mount == nil {
		return perms.ErrMountChanged
	}
	o.mount.open++
	return nil
}

func (o *operation) Close() {
	o.world.Lock()
	defer o.world.Unlock()
	if o.mount != nil && o.closed.IsZero() {
		o.closed = time.Now()
		o.mount.open--
	}
}

func (o *operation) Progress() (executor.Progress, int64) {
	o.world.Lock()
	defer o.world.Unlock()
	return executor.Progress{Counts: o.counts, Checkpoint: o.checkpoint()}, *o.answers
}

func observe(v *volume, top *entry) policy.Observation {
	seen := policy.Observation{Top: perms.Top{Attrs: top.Attrs, IsDir: top.isDir(), HoldsData: top.holdsData(), Private: top.holdsData() && top.private(true)}}
	if top != v.root {
		seen.VolumeGroup, seen.VolumeMode = v.root.GID, v.root.Mode
	}
	return seen
}

func (o *operation) Probe(ctx context.Context, _ perms.Target) (policy.Observation, error) {
	o.world.Lock()
	defer o.world.Unlock()
	if err := o.open(); err != nil {
		return o.found, err
	}
	o.process.node.probes++
	for range cmp.Or(o.volume().probeCalls, 2) {
		if err := o.stat(ctx); err != nil {
			return o.found, err
		}
	}
	o.found = observe(o.volume(), o.top())
	o.mount.probed, o.modified = time.Now(), o.top().modified
	if o.world.afterProbe != nil {
		o.world.afterProbe()
	}
	return o.found, nil
}

func (o *operation) Modified() time.Time { return o.modified }

// run is the frame of a pass or an undo.
func (o *operation) run(kind executor.Kind, work func() error) error {
	o.kind, o.began, o.origin = kind, time.Now(), time.Now()
	o.world.passes = append(o.world.passes, o)
	o.world.note("%s begins, through pod %s", o, o.mount.pod.name)
	err := work()
	if o.ended, o.completed = time.Now(), err == nil; o.completed {
		o.world.note("%s is complete", o)
		o.world.checkPace(o)
	} else {
		o.world.note("%s ends: %v", o, err)
	}
	return err
}
