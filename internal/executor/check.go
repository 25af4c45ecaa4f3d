//go:build linux

package executor

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

const (
	// StartCheckSize is how many entries a check reads at a pod's start.
	StartCheckSize = 10_000
	// ShortCheckSize is how many a routine check reads, and how many of a large scope's a container waits for.
	ShortCheckSize = 300
)

// CheckRequest says what a check looks for.
type CheckRequest struct {
	// Starts has the pods whose start it is for, by UID, and the time of each start. Without any it is a routine check.
	Starts map[string]time.Time
	// WithoutUser names those of them for which nothing is cured yet, since they may turn out to be root.
	WithoutUser []string
	// Thorough has it read as many entries as at a start.
	Thorough bool
	// Identities are those for which the storage is asked about the top.
	Identities map[policy.IdentityKey]perms.Identity
	// Matters and Enters are as in perms.CheckOptions.
	Enters  func(perms.Attrs) bool
	Matters func(fs.FileMode, perms.Attrs) bool
	// PickedFor has the containers whose needs Matters and Enters take into account.
	PickedFor sets.Set[policy.FindingsKey]
	// Cures, if set, picks the findings that get a pass.
	Cures func(perms.Finding) bool
}

// check reads entries, and then makes one pass over those that are to be cured. It takes no Lease: a pod
// must not wait for another node's rescan, and two passes for one group do each other no harm.
func (r *Run) check(ctx context.Context) error {
	r.leaseReleased()
	defer r.share.leave()
	release, err := r.share.acquire(ctx)
	if err != nil {
		return err
	}
	defer r.storage.Close()
	if err = r.probe(ctx); err == nil {
		err = r.askAccess(ctx)
	}
	release()
	if err != nil {
		return err
	}

	toCure := sets.New[string]()
	findings, err := r.storage.Check(ctx, r.op.Target, r.checkOptions(toCure))
	// A server that squashes root may refuse to list the top, and still have said what the pod may do there.
	if err != nil && !errors.Is(err, perms.ErrRefused) {
		return err
	}
	r.result.Findings = &findings
	if len(toCure) == 0 {
		return nil
	}
	if err = r.cure(ctx, sets.List(toCure)); err == nil && r.result.Pass.Failed == 0 {
		noteCured(findings.Entries, toCure)
	}
	return err
}

// checkOptions returns options with which a check adds the paths that are to be cured to toCure, and publishes its progress for the gate.
func (r *Run) checkOptions(toCure sets.Set[string]) perms.CheckOptions {
	asked := r.op.Check
	options := perms.CheckOptions{Size: StartCheckSize, Matters: asked.Matters, Enters: asked.Enters, Options: r.walkOptions(r.op.Leave)}
	if !asked.Thorough {
		options.Size = ShortCheckSize
	}
	if nobodyWaits := len(asked.Starts) == 0; nobodyWaits && !asked.Thorough {
		options.Workers = 1
	}
	options.OnFinding = func(finding perms.Finding) {
		r.noteCurable(finding)
		if asked.Cures == nil || !asked.Cures(finding) {
			return
		}
		toCure.Insert(finding.Path)
		if wasCuring := r.curing.Swap(true); !wasCuring {
			r.executor.Changed(r.op.Via.Key) // The gate must know within its 150 ms.
		}
	}
	options.OnRead = func(entries int) {
		if entries == ShortCheckSize {
			r.pastShortCheck.Store(true)
			r.executor.Changed(r.op.Via.Key)
		}
	}
	return options
}

// askAccess asks the storage what each identity may do at the top. It asks for one at a time, since it has one slot of the node's budget.
func (r *Run) askAccess(ctx context.Context) error {
	r.result.TopAccess = map[policy.IdentityKey]perms.Mode{}
	for key, identity := range r.op.Check.Identities {
		access, err := r.storage.AccessAs(ctx, identity)
		if errors.Is(err, perms.ErrCannotAsk) { // The modes decide, as on a kernel before 5.8.
			return nil
		} else if err != nil {
			return err
		}
		r.result.TopAccess[key] = access
	}
	return nil
}

// noteCurable keeps one finding for each set of attributes, which is all that decides whom it denies.
func (r *Run) noteCurable(finding perms.Finding) {
	const maxCurable = 64
	known := *cmp.Or(r.curable.Load(), new([]perms.Finding))
	isAlike := func(other perms.Finding) bool { return other.Attrs == finding.Attrs && other.Want == finding.Want }
	if finding.Want != finding.Attrs && len(known) < maxCurable && !slices.ContainsFunc(known, isAlike) {
		r.curable.Store(new(append(slices.Clip(known), perms.Finding{Attrs: finding.Attrs, Want: finding.Want})))
		r.executor.Changed(r.op.Via.Key)
	}
}

// cure is the journaled pass over the entries that a check has found, and what lies below them.
func (r *Run) cure(ctx context.Context, paths []string) error {
	records, err := r.readRecords(ctx)
	if err != nil {
		return err
	}
	if r.op.hasNewHold(records) {
		return ErrOutdated
	}
	if err := r.confirmAnnotations(ctx); err != nil {
		return err
	}
	if err := r.listOtherUsers(ctx); err != nil {
		return err
	}
	earlier, err := r.syncHolds(ctx, records)
	if err != nil {
		return err
	}
	recording := r.beginRecording(earlier, records)
	r.changeRecorded(ctx, recording, r.walkOptions(r.op.leaveAmong(records)), func(options perms.Options) (perms.Result, error) {
		return r.storage.FixEntries(ctx, r.op.Target, paths, options)
	})
	r.curing.Store(false)
	if !r.result.Interrupted() { // If only its own pod is gone, the others wait for the next check.
		r.curable.Store(nil)
	}
	r.executor.Changed(r.op.Via.Key) // The containers need not wait for the API.
	ctx, cancel := contextForEnd(ctx)
	defer cancel()
	r.endRecording(ctx, recording)
	return r.result.Err
}

// noteCured gives the findings at and below the cured paths what the pass has made of them.
func noteCured(findings []perms.Finding, cured sets.Set[string]) {
	for i, finding := range findings {
		for at := finding.Path; at != "."; at = path.Dir(at) {
			if cured.Has(at) {
				findings[i].Attrs = finding.Want
				break
			}
		}
	}
}
