//go:build linux

package sim

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	passhistory "github.com/rwx-fsgroup/rwx-fsgroup/internal/history"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// passOver is a pass, and what an entry had before it. The model keeps these apart from the agents' journals.
type passOver struct {
	*operation
	before perms.Attrs
}

// isUndoable is false for repairs, for tops that are restored or opened, and for empty subPaths.
func (o *operation) isUndoable() bool {
	walks := o.kind == executor.Walk && !o.repair
	fixesEmptyVolume := o.kind == executor.FixEmpty && o.top() == o.volume().root
	return walks || o.isCure() || fixesEmptyVolume
}

func (e *entry) notePass(o *operation) {
	if !slices.ContainsFunc(e.passes, func(p passOver) bool { return p.operation == o }) {
		e.passes = append(e.passes, passOver{o, e.Attrs})
	}
}

// isOnRecordBy is false for the fix of an empty volume that its agent may not have reported by then. It does not wait for the API.
func (p passOver) isOnRecordBy(at time.Time) bool {
	if p.kind != executor.FixEmpty {
		return true
	}
	due := p.ended.Add(recordLag)
	outlivedIt := p.process.stopped.IsZero() || p.process.stopped.After(due)
	hadTime := !p.ended.IsZero() && due.Before(at) && outlivedIt
	return hadTime && p.process.node.caughtUp.Before(p.began) && p.volume().tampered.IsZero()
}

// unrestored describes an entry in a directory that an undo which began at a time has yet to restore. It is empty if there is none.
func (e *entry) unrestored(began time.Time) string {
	for _, child := range e.children {
		if found := child.unrestored(began); found != "" {
			return found
		}
	}
	// The undo owes what the entry had before the first of these. It may also get further back.
	oldest := len(e.passes)
	for oldest > 0 && e.passes[oldest-1].began.After(e.meddled) && e.passes[oldest-1].isOnRecordBy(began) {
		oldest--
	}
	if oldest == len(e.passes) || !e.passes[len(e.passes)-1].began.Before(began) {
		return ""
	}
	if slices.ContainsFunc(e.passes[:oldest+1], func(p passOver) bool { return p.before == e.Attrs }) {
		return ""
	}
	return fmt.Sprintf("%s is %s, and was %s before %s", e, e.Attrs, e.passes[oldest].before, e.passes[oldest].operation)
}

// strikeOff forgets the passes that an undo has taken back.
func (e *entry) strikeOff(began time.Time) {
	e.passes = slices.DeleteFunc(e.passes, func(p passOver) bool { return p.began.Before(began) && p.isOnRecordBy(began) })
	for _, child := range e.children {
		child.strikeOff(began)
	}
}

// checkUndone is called when an undo has exited with 0.
func (w *world) checkUndone(u *undoRequest) {
	dir := u.volume.root.find(u.subPath)
	if dir == nil {
		return
	}
	namesDropped := slices.ContainsFunc(u.reports, func(r control.UndoneScope) bool { return strings.Contains(r.Note, "no longer kept") })
	if left := dir.unrestored(u.asked); left != "" && !namesDropped {
		w.broke(undoesAll, "%s", left)
	}
	dir.strikeOff(u.asked)
}

// checkRestore is called as an undo decides to change an entry.
func (w *world) checkRestore(o *operation, e *entry, change string) {
	requests := slices.DeleteFunc(slices.Clone(o.process.node.undos), func(u *undoRequest) bool {
		return u.volume != o.volume() || u.dryRun || !u.volume.root.find(u.subPath).holds(e)
	})
	if len(requests) == 0 {
		w.broke(obeys, "%s, though nobody asked for more than a dry run there", change)
		return
	}
	if len(e.passes) == 0 {
		w.broke(sparesLaterWork, "%s, and no pass has changed it since it was undone", change)
		return
	}
	last := e.passes[len(e.passes)-1]
	mayMeanIt := func(u *undoRequest) bool { return !u.ended || !last.created.After(u.exited) }
	if (last.kind == executor.Walk || last.isCure()) && !slices.ContainsFunc(requests, mayMeanIt) {
		w.broke(sparesLaterWork, "%s, though %s came after the last undo that was asked for", change, last.operation)
	}
}

// storedPass is a VolumeOwnershipPass as kubectl shows it.
type storedPass struct {
	name string
	passhistory.Status
}

func (w *world) storedPasses() (passes []storedPass) {
	for _, raw := range fakeapi.List[*cluster.RawPass](w.api) {
		pass := storedPass{name: raw.Name}
		if err := json.Unmarshal(raw.Status, &pass.Status); err != nil {
			w.t.Error(err)
		}
		passes = append(passes, pass)
	}
	return passes
}

// isJournaled looks, at a walk's first change, for its object and for its journal on the node.
func (w *world) isJournaled(o *operation) bool {
	needsObject := (o.kind == executor.Walk || o.isCure()) && !o.repair
	if !needsObject || o.hasObject || o.process.dead {
		return true
	}
	n := o.process.node
	o.hasObject = slices.ContainsFunc(w.storedPasses(), func(pass storedPass) bool {
		isOfScope := pass.Claim.Name == o.volume().name && pass.Path() == o.top().path
		if !isOfScope || pass.Node != n.name || !pass.Ended.IsZero() {
			return false
		}
		_, _, err := journal.Locate(n.journalDir(), pass.name)
		return err == nil || w.settings.now().JournalMaxSize == 0
	})
	return o.hasObject
}

func (r scopeRecord) saysUndone() bool {
	return r.isReady() && meta.FindStatusCondition(r.Conditions, record.Ready).Reason == "Undone"
}

// checkUndoneIsTrue is for a volume on which an undo has been the last to work.
func (w *world) checkUndoneIsTrue(v *volume) {
	o := v.lastPass()
	if o == nil || o.kind != executor.Undo || !v.tampered.IsZero() {
		return
	}
	left := o.undone.unrestored(o.created)
	if left == "" || slices.ContainsFunc(w.storedPasses(), func(pass storedPass) bool { return pass.Dropped.Passes > 0 }) {
		return
	}
	for _, r := range []scopeRecord{v.record(), v.recordOf(o.undone.path)} {
		if r.saysUndone() {
			w.broke(undoneIsTrue, "%s\nThe record says: %s", left, r)
		}
	}
}

// unresumedUndo describes an undo that has not ended, and that a pod on its node lends a mount.
func (w *world) unresumedUndo() string {
	for _, p := range w.runningPods() {
		for _, undo := range p.volume.record().IncompleteUndos {
			isReached := !p.readOnly && record.Overlap(undo.SubPath, p.subPath)
			if undo.Shortfall == "" && undo.Node == p.host.name && isReached {
				return fmt.Sprintf("pod %s mounts %s, whose record says: %s", p.name, p.claim, p.volume.record())
			}
		}
	}
	return ""
}

// checkHolds is for a world at rest. An undo that could not reach the API may have left a hold, and has said so.
func (w *world) checkHolds(v *volume) {
	root := v.record()
	restored := slices.ContainsFunc(w.passes, func(o *operation) bool { return o.kind == executor.Undo && o.volume().root == v.root })
	lackedAPI := slices.ContainsFunc(w.nodes, func(n *node) bool { return len(n.undos) > 0 && n.caughtUp.After(n.undos[0].asked) })
	claimsWholeUndo := len(root.Holds) > 0 && len(root.IncompleteUndos) == 0
	if claimsWholeUndo && !restored && !lackedAPI {
		w.broke(holdsOnlyIfUndone, "the record of %s says: %s", v.name, root)
	}
}
