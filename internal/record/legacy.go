package record

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// Legacy is what agents that kept one record for each claim wrote of its scopes. It is moved
// to the scopes' own records. Holds and journals have not changed, and stay where they are.
type Legacy struct {
	// Root is written only by older agents.
	Root *LegacyScope `json:"root,omitempty"`
	// SubPaths is written only by older agents.
	SubPaths []LegacyScope `json:"subPaths,omitempty"`
	// Served is written only by older agents.
	Served []LegacyServed `json:"served,omitempty"`
	// ServedCopied says that the scopes' records have what served says. An older agent's write erases it, as it does completed.
	ServedCopied bool `json:"servedCopied,omitempty"`
	// OtherSubPaths is written only by older agents.
	OtherSubPaths int `json:"otherSubPaths,omitempty"`
	// Unlisted is written only by older agents.
	Unlisted []LegacyUnlisted `json:"unlisted,omitempty"`
	// HoldsIncomplete is written only by older agents.
	HoldsIncomplete bool `json:"holdsIncomplete,omitempty"`
}

// LegacyUnlisted sums up the subPaths that a node kept in its state directory, for lack of room in the record.
type LegacyUnlisted struct {
	Node     string       `json:"node"`
	Count    int          `json:"count"`
	State    policy.State `json:"state,omitempty"`
	Requests []LegacyWork `json:"requests,omitempty"`
}

// LegacyScope is a scope that had Warnings or a list of work.
type LegacyScope struct {
	SubPath    string `json:"subPath,omitempty"`
	Standing   `json:",inline"`
	Warnings   []Warning         `json:"warnings,omitempty"`
	Owed       []LegacyWork      `json:"owed,omitempty"`
	Unfinished *LegacyUnfinished `json:"unfinished,omitempty"`
}

// LegacyWork is one item of such a list.
type LegacyWork struct {
	Kind string `json:"kind"`
	ID   string `json:"id,omitempty"`
}

// The kinds of LegacyWork that a migration keeps.
const (
	legacyFirstPass       = "FirstPass"
	legacyRescan          = "Rescan"
	legacyRequestedRescan = "RequestedRescan"
	legacyMissedRepairs   = "MissedRepairs"
)

// LegacyUnfinished is a pass that was running, or was interrupted.
type LegacyUnfinished struct {
	// +kubebuilder:validation:Format=int64
	Group      uint32       `json:"group"`
	Serves     []LegacyWork `json:"serves,omitempty"`
	Checkpoint string       `json:"checkpoint,omitempty"`
	Node       string       `json:"node,omitempty"`
	Entries    int64        `json:"entries,omitempty"`
}

// LegacyServed is what had been done for a scope.
type LegacyServed struct {
	SubPath string `json:"subPath,omitempty"`
	// +kubebuilder:validation:Format=int64
	Group    *uint32      `json:"group,omitempty"`
	At       *metav1.Time `json:"at,omitempty"`
	Owner    string       `json:"owner,omitempty"`
	NoACLs   bool         `json:"noACLs,omitempty"`
	Rescan   string       `json:"rescan,omitempty"`
	Preview  string       `json:"preview,omitempty"`
	Repaired bool         `json:"repaired,omitempty"`
}

// hasLegacy reports whether there is anything to migrate.
func (l Legacy) hasLegacy() bool {
	hasScopes := l.Root != nil || len(l.SubPaths) > 0
	hasUncopied := len(l.Served) > 0 && !l.ServedCopied
	hasOverflow := l.OtherSubPaths > 0 || len(l.Unlisted) > 0 || l.HoldsIncomplete
	return hasScopes || hasUncopied || hasOverflow
}

// legacySubPaths returns the subPaths that it says anything of.
func (l Legacy) legacySubPaths() (subPaths []string) {
	for _, scope := range l.SubPaths {
		subPaths = append(subPaths, scope.SubPath)
	}
	for _, served := range l.Served {
		subPaths = append(subPaths, served.SubPath)
	}
	slices.Sort(subPaths)
	return without(slices.Compact(subPaths), func(subPath string) bool { return subPath == "" })
}

// absorb adds what an older agent had said of a scope by the time asOf to the scope's own record.
// It may be applied twice, and to a record that newer agents have written since.
func absorb(old Status, subPath string, asOf time.Time) Edit {
	var scope LegacyScope
	if at := slices.IndexFunc(old.SubPaths, func(s LegacyScope) bool { return s.SubPath == subPath }); at >= 0 {
		scope = old.SubPaths[at]
	} else if subPath == "" && old.Root != nil {
		scope = *old.Root
	}
	return Edit{"migration", func(s *Status) {
		if at := slices.IndexFunc(old.Served, func(served LegacyServed) bool { return served.SubPath == subPath }); at >= 0 {
			s.absorbServed(old.Served[at], scope)
		}
		s.absorbRescans(scope.Owed)
		if !s.CompletedAt().After(asOf) { // Another node may have completed the pass while this one's agent was being replaced.
			s.absorbUnfinished(scope)
		}
		for _, warning := range scope.Warnings {
			*s = s.With(Warn(warning.Node, &warning))
		}
		if s.LastPass == nil && old.LastPass != nil && old.LastPass.SubPath == subPath {
			s.LastPass = old.LastPass
		}
	}}
}

// absorbServed takes over an older agent's completed pass, unless a newer pass or an undo has come since.
func (s *Status) absorbServed(served LegacyServed, scope LegacyScope) {
	s.Repaired = s.Repaired || served.Repaired
	s.ObservedPreview = cmp.Or(s.ObservedPreview, served.Preview)
	s.ObservedRescan = cmp.Or(s.ObservedRescan, served.Rescan)
	if served.Group == nil {
		return
	}
	at := Micro(cmp.Or(served.At, &metav1.Time{}).Time)
	newerPass := s.InProgress != nil && s.InProgress.Started.After(at.Time)
	if newerPass || s.Undone || s.CompletedAt().After(at.Time) {
		return
	}
	// An earlier migration may have found the pass running, which the older agent has completed since.
	wasInProgress := s.InProgress != nil && s.InProgress.isMigrated()
	if wasInProgress && scope.Unfinished == nil && at.After(s.CompletedAt().Time) {
		s.ObservedStale = cmp.Or(s.InProgress.Stale, s.ObservedStale)
	}
	s.Completed, s.InProgress = &Completed{Group: *served.Group, At: at, NoACLs: served.NoACLs}, nil
	s.ObservedRescan = cmp.Or(served.Rescan, s.ObservedRescan)
}

// isMigrated reports whether the latest part of the pass is an older agent's.
func (p InProgress) isMigrated() bool { return p.Started.IsZero() }

// absorbRescans turns the rescans that were still to come into a stale token. A preview needs none: the annotation still asks for it.
func (s *Status) absorbRescans(owed []LegacyWork) {
	// An older agent cannot see that a newer one has answered a request, and lists it again.
	answered := func(work LegacyWork) bool {
		byNewerAgent := s.Completed != nil && s.Completed.Values != nil
		return byNewerAgent && work == LegacyWork{legacyRequestedRescan, s.ObservedRescan}
	}
	anyIsOpen := staleFor(without(owed, answered)).Token != ""
	if stale := staleFor(owed); anyIsOpen && stale.Token != s.ObservedStale {
		*s = s.With(MarkStale(stale))
	}
}

// absorbUnfinished turns an unfinished pass into InProgress. A first pass without a checkpoint is still asked for
// by the top. It may have given the top its group, which must not then be taken for one that was only reset.
func (s *Status) absorbUnfinished(scope LegacyScope) {
	if s.InProgress != nil && !s.InProgress.isMigrated() {
		return
	}
	if s.Completed != nil && slices.Contains(scope.Owed, LegacyWork{legacyFirstPass, strconv.FormatUint(uint64(s.Completed.Group), 10)}) {
		s.Completed = nil
	}
	old := scope.Unfinished
	if old == nil {
		return
	}
	stale := staleFor(old.Serves)
	progress := InProgress{
		Group: old.Group, Cause: cmp.Or(stale.Cause, CausePeriodic), Node: old.Node,
		Stale: stale.Token, Checkpoint: old.Checkpoint, Entries: old.Entries,
	}
	for _, work := range old.Serves {
		switch work.Kind {
		case legacyFirstPass:
			s.Completed = nil
		case legacyRequestedRescan:
			progress.Rescan = work.ID
		}
	}
	if s.Completed == nil {
		progress.Cause = CauseFirstPass
	}
	s.InProgress = &progress
}

// staleFor returns the same token for the same rescans, so that a pass which was made for them all leaves none due.
func staleFor(owed []LegacyWork) (stale Stale) {
	var rescans []string
	for _, work := range owed {
		switch work.Kind {
		case legacyRescan, legacyRequestedRescan:
			stale.Cause = CauseStale
		case legacyMissedRepairs:
			stale.Cause = cmp.Or(stale.Cause, CauseMissedRepairs)
		default:
			continue
		}
		rescans = append(rescans, work.Kind+" "+work.ID)
	}
	if rescans != nil {
		slices.Sort(rescans)
		stale.Token = "migrated-" + ShortHash(strings.Join(rescans, "\n"))
	}
	return stale
}

// Migrated returns a claim's records as they will be once an agent has migrated them.
func (r Records) Migrated() Records {
	old, now := r.Of(""), time.Now()
	if old.ServedCopied {
		old.Served = nil
	}
	migrated := Records{old.With(absorb(old, "", now)).With(dropLegacy())}
	for _, status := range r {
		if status.SubPath != "" && !slices.Contains(old.legacySubPaths(), status.SubPath) {
			migrated = append(migrated, status)
		}
	}
	for _, subPath := range old.legacySubPaths() {
		migrated = append(migrated, r.Of(subPath).With(absorb(old, subPath, now)))
	}
	slices.SortFunc(migrated, func(a, b Status) int { return strings.Compare(a.SubPath, b.SubPath) })
	return migrated
}

// forgetCompleted drops the completed pass when a first pass or an undo begins. It also drops an
// older agent's entry for it, or the next migration would bring it back.
func (s *Status) forgetCompleted() {
	s.Completed = nil
	s.Served = without(s.Served, func(served LegacyServed) bool { return served.SubPath == "" })
}

// dropLegacy clears the legacy fields of the whole volume's record, once all scopes have absorbed their part.
// Served stays, or the older agents of a rollout would make their passes again.
func dropLegacy() Edit {
	return Edit{"migrated", func(s *Status) {
		s.Legacy = Legacy{Served: s.Served, ServedCopied: len(s.Served) > 0}
		if s.LastPass != nil && s.LastPass.SubPath != "" {
			s.LastPass = nil
		}
	}}
}
