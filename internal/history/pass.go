package history

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// Pass is a VolumeOwnershipPass as it was read, or is to be created.
type Pass struct {
	Name string `json:"name"`
	Status
	meta metav1.ObjectMeta
}

// Passes are those of one volume, oldest first.
type Passes []Pass

// ClaimOf names a claim.
func ClaimOf(claim *cluster.Claim) Claim { return Claim{claim.Namespace, claim.Name, claim.UID} }

// Ref names the record of the claim's whole volume.
func (c Claim) Ref() record.Ref {
	return record.Ref{Claim: &cluster.Claim{Namespace: c.Namespace, Name: c.Name, UID: c.UID}}
}

// NewPass returns a pass over a scope, with its name, labels and owner. id sets it apart from the scope's others.
func NewPass(key inventory.Key, claim *cluster.Claim, volume *cluster.Volume, id string) Pass {
	labels := map[string]string{
		volumeLabel: key.Volume.ID(), scopeLabel: key.ID(),
		PersistentVolumeLabel: record.ClaimLabelValue(volume.Name),
		ClaimNamespaceLabel:   claim.Namespace, record.ClaimLabel: record.ClaimLabelValue(claim.Name),
	}
	if key.SubPath != "" {
		for _, dir := range append(record.Parents(key.SubPath), key.SubPath) {
			labels[record.WithinLabel(dir)] = "true"
		}
	}
	owner := metav1.OwnerReference{APIVersion: "v1", Kind: "PersistentVolume", Name: volume.Name, UID: volume.UID}
	return Pass{
		Name:   key.ID()[:12] + "-" + record.ShortHash(id),
		Status: Status{Claim: ClaimOf(claim), Volume: volume.Name, Dir: record.DirOf(key.SubPath)},
		meta:   metav1.ObjectMeta{Labels: labels, OwnerReferences: []metav1.OwnerReference{owner}},
	}
}

// Sorted returns them oldest first, each once. Two of the same order were made side by side.
func (ps Passes) Sorted() Passes {
	sorted := slices.SortedStableFunc(slices.Values(ps), func(a, b Pass) int {
		return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.Name, b.Name))
	})
	return slices.CompactFunc(sorted, func(a, b Pass) bool { return a.Name == b.Name })
}

func (ps Passes) where(keep func(Pass) bool) Passes {
	return slices.DeleteFunc(slices.Clone(ps), func(p Pass) bool { return !keep(p) })
}

// Of returns the passes whose scope is that very subPath.
func (ps Passes) Of(subPath string) Passes {
	return ps.where(func(p Pass) bool { return p.Path() == subPath })
}

// nextOrder returns that of a pass which comes after them all. It follows the clock
// where it can, so that passes which have no entry in common are listed by their times.
func (ps Passes) nextOrder(now time.Time) int64 {
	if len(ps) == 0 {
		return now.UnixMicro()
	}
	return max(now.UnixMicro(), ps[len(ps)-1].Order+1)
}

// IsPendingIn reports whether an undo of a directory has yet to go through the pass.
func (p Pass) IsPendingIn(dir string) bool {
	if p.Undo.Done || !record.Overlap(p.Path(), dir) {
		return false
	}
	return !slices.ContainsFunc(p.Undo.Within, func(undone record.Dir) bool { return record.Within(dir, undone.Path()) })
}

// UndoneDirs returns the directories in which the pass has been undone.
func (p Pass) UndoneDirs() []record.Dir {
	if p.Undo.Done {
		return []record.Dir{p.Dir}
	}
	return p.Undo.Within
}

// NeedsItsNode reports whether only the node that made the pass can undo it whole.
func (p Pass) NeedsItsNode() bool { return p.Journal.Location == OnNode || p.Journal.Privileged }

// needsNodesJournal reports whether that node must still keep its file of the journal.
func (p Pass) needsNodesJournal() bool { return p.NeedsItsNode() && !p.Undo.Done }
