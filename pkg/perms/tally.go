package perms

import (
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
)

const (
	maxExamples = 3
	maxFailures = 10
	// maxErrors is how many faults end a pass early. So do as many refusals, if no change has succeeded.
	maxErrors = 100
	// changesToVerify is how many chowns, and how many chmods, are read back below the top. To read
	// back all would cost a call an entry, and storage that ignores one ignores all.
	changesToVerify = 8
)

var errRefusedEarlier = errors.New("refused the change in an earlier part of this pass")

// refusals is what the parts of a pass have learnt of refusing entries, and hand
// on in the checkpoint. Its size is fixed, for encoding/binary.
type refusals struct {
	// Entries counts them all. Unexplained counts those with no cause of their own, such as the
	// immutable flag, which suggest that the storage refuses everything.
	Entries, Unexplained uint32
	// AnyChanged is set once a change has succeeded, which shows that it does not.
	AnyChanged bool
}

// tally gathers what the workers of one pass find, and says when to give up.
type tally struct {
	progress                       *Progress
	start                          Counts
	aclUnsupported                 atomic.Bool
	verifiedChowns, verifiedChmods atomic.Int32
	verifiedOwners                 atomic.Int32
	anyChanged                     atomic.Bool
	// refusers holds hashed paths, so that an entry counts once however often it is met.
	refusers recentSet
	seed     maphash.Seed

	mu       sync.Mutex
	leftBy   map[Cause]int64
	examples map[Cause][]string
	failures []Failure
	// refusing and unexplained include the earlier parts of the pass, and
	// refusedEarlier is how many of theirs this part has not met again.
	refusing, unexplained, refusedEarlier uint32
	faults                                int
	firstFault                            error
}

func newTally(opts Options) *tally {
	return &tally{
		progress: opts.Progress,
		refusers: recentSet{limit: opts.recentLimit()},
		seed:     maphash.MakeSeed(),
		start:    opts.Progress.Counts(),
		leftBy:   map[Cause]int64{},
		examples: map[Cause][]string{},
	}
}

// resume takes over from the earlier parts of the pass.
func (t *tally) resume(earlier refusals) {
	t.refusing, t.unexplained, t.refusedEarlier = earlier.Entries, earlier.Unexplained, earlier.Entries
	t.anyChanged.Store(earlier.AnyChanged)
}

func (t *tally) refusals() refusals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return refusals{Entries: t.refusing, Unexplained: t.unexplained, AnyChanged: t.anyChanged.Load()}
}

// countEarlierParts adds the earlier parts' refusals to the part that completes, whose result stands for the whole.
func (t *tally) countEarlierParts() {
	if t.refusedEarlier == 0 {
		return
	}
	t.progress.failed.Add(int64(t.refusedEarlier))
	t.failures = append(t.failures[:min(len(t.failures), maxFailures-1)],
		Failure{Path: ".", Err: fmt.Errorf("%d of the entries below it %w", t.refusedEarlier, errRefusedEarlier)})
}

func (t *tally) countTop(changed bool) {
	if changed {
		t.progress.changed.Add(1)
	} else {
		t.progress.alreadyRight.Add(1)
	}
}

// left counts an entry that is left. It takes the path as a function, since few are kept and a deep one is costly to build.
func (t *tally) left(cause Cause, path func() string) {
	t.progress.left.Add(1)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leftBy[cause]++
	if len(t.examples[cause]) < maxExamples {
		t.examples[cause] = append(t.examples[cause], path())
	}
}

// refused records an entry that refuses for good. It is explained if the entry has a cause of its
// own, such as the immutable flag. After too many that are not, the error ends the pass.
//
// A refusal in a directory that is listed again is taken for one that an earlier
// part has counted, until all of those are accounted for.
func (t *tally) refused(f Failure, explained, listedAgain bool) error {
	if isNew := t.refusers.add(maphash.String(t.seed, f.Path)); !isNew {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fail(f)
	if listedAgain && t.refusedEarlier > 0 {
		t.refusedEarlier--
		return nil
	}
	t.refusing++
	if explained {
		return nil
	}
	t.unexplained++
	if t.unexplained < maxErrors || t.anyChanged.Load() {
		return nil
	}
	if errors.Is(f, ErrIgnored) {
		return fmt.Errorf("none of the first %d changes held, the last at %w", maxErrors, f)
	}
	return fmt.Errorf("%w: all of the first %d, the last at %w", ErrRefused, maxErrors, f)
}

// faulted records an error that may pass. It keeps the top unfinished, but one
// bad entry is no reason to leave the rest; the error says that there are too many.
func (t *tally) faulted(f Failure) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.fail(f)
	t.faults++
	if t.faults == 1 {
		t.firstFault = f
	}
	if t.faults < maxErrors {
		return nil
	}
	return fmt.Errorf("gave up after %d errors, the first at %w", maxErrors, t.firstFault)
}

func (t *tally) fail(f Failure) {
	t.progress.failed.Add(1)
	if len(t.failures) < maxFailures {
		t.failures = append(t.failures, f)
	}
}

// fault returns what keeps the top unfinished, if anything does.
func (t *tally) fault() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.faults > 1 {
		return fmt.Errorf("%d errors, the first at %w", t.faults, t.firstFault)
	}
	return t.firstFault
}

// result is for when the workers have ended.
func (t *tally) result() Result {
	now := t.progress.Counts()
	return Result{
		Counts: Counts{
			Changed:      now.Changed - t.start.Changed,
			AlreadyRight: now.AlreadyRight - t.start.AlreadyRight,
			Left:         now.Left - t.start.Left,
			Failed:       now.Failed - t.start.Failed,
		},
		LeftBy:         t.leftBy,
		Examples:       t.examples,
		Failures:       t.failures,
		ACLUnsupported: t.aclUnsupported.Load(),
	}
}
