package history

import (
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/journal"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// Two kinds of change have no object until an undo needs one: the fix of an empty volume,
// and the passes of older agents. Both are in the claim's records, which this file reads as passes.

// Storage is one claim's way to a volume.
type Storage struct {
	Claim  *cluster.Claim
	Volume *cluster.Volume
	Key    inventory.Volume
	// Handle is the volume's, as its driver spells it. The oldest journals are named after that alone.
	Handle string
}

// FromRecords returns the passes that only a claim's records know of. Their names are the same each time.
// A subPath that a record cannot spell is looked up among mounted.
func (s Storage) FromRecords(records record.Records, mounted []string) (passes Passes, err error) {
	if top := records.Of("").EmptyTop; top != nil {
		pass, err := s.fromEmptyTop(*top)
		if err != nil {
			return nil, fmt.Errorf("the emptyTop of VolumeOwnership %s is unreadable: %w", s.Claim.Name, err)
		}
		passes = append(passes, pass)
	}
	for _, status := range records {
		var order int64 // The list's order stands, whatever the nodes' clocks say.
		for i, entry := range status.Journals {
			order = max(order+1, entry.Began().UnixMicro())
			pass := s.fromLegacyJournal(entry, mounted)
			pass.Order = order
			pass.Journal.Legacy.From, pass.Journal.Legacy.Until = boundsOf(status.Journals, i)
			if err := pass.check(); err != nil {
				return nil, fmt.Errorf("the journals of VolumeOwnership %s are unreadable: %w", record.Ref{Claim: s.Claim, SubPath: status.SubPath}.ObjectName(), err)
			}
			passes = append(passes, pass)
		}
	}
	return passes.Sorted(), nil
}

func (s Storage) fromLegacyJournal(entry record.LegacyJournal, mounted []string) Pass {
	subPath := entry.SubPath
	if at := slices.IndexFunc(mounted, func(m string) bool { return record.Name(m) == subPath }); at >= 0 {
		subPath = mounted[at]
	}
	pass := s.LegacyPass(entry.Node, subPath, entry.Began())
	pass.ChangesTop = !entry.Upkeep
	pass.Journal.Legacy.Gap = entry.Lost
	pass.Journal.Legacy.Tried = entry.Tried != nil
	for _, dir := range entry.Undone {
		pass.Undo.Within = append(pass.Undo.Within, record.Dir{SubPath: dir})
	}
	return pass
}

// LegacyPass stands for all of an older agent's journals of a scope.
func (s Storage) LegacyPass(node, subPath string, began time.Time) Pass {
	key := inventory.Key{Volume: s.Key, SubPath: subPath}
	pass := NewPass(key, s.Claim, s.Volume, fmt.Sprint("legacy ", node, began.UnixMicro()))
	pass.Node, pass.Order, pass.ChangesTop = node, began.UnixMicro(), true
	pass.Started, pass.Ended = metav1.NewTime(began), metav1.NewTime(began)
	if began.IsZero() {
		pass.Ended = metav1.Unix(0, 0)
	}
	pass.Journal = Journal{Location: OnNode, Legacy: &Legacy{ScopeIDs: s.scopeIDs(subPath)}}
	return pass
}

// scopeIDs returns the scope's ID, and the one that the oldest agents gave it, if that differs.
func (s Storage) scopeIDs(subPath string) []string {
	former := inventory.Volume{Driver: s.Key.Driver, Handle: s.Handle}
	return slices.Compact([]string{inventory.Key{Volume: s.Key, SubPath: subPath}.ID(), inventory.Key{Volume: former, SubPath: subPath}.ID()})
}

// boundsOf returns the times between which the journals of entries[i] were written, to tell them from
// those of the same node and subPath's other entries. The oldest entry has no lower bound, since it
// also stands for passes from before the record.
func boundsOf(entries []record.LegacyJournal, i int) (from, until metav1.MicroTime) {
	entry := entries[i]
	isSibling := func(other record.LegacyJournal) bool {
		return other.Node == entry.Node && other.SubPath == entry.SubPath
	}
	if slices.ContainsFunc(entries[:i], isSibling) {
		from.Time = entry.Began()
	}
	if entry.Until != nil {
		return from, *entry.Until
	}
	if next := slices.IndexFunc(entries[i+1:], isSibling); next >= 0 {
		until.Time = entries[i+1+next].Began()
	}
	return from, until
}

func (s Storage) fromEmptyTop(top record.EmptyTop) (Pass, error) {
	pass := NewPass(inventory.Key{Volume: s.Key}, s.Claim, s.Volume, fmt.Sprint("empty ", top.At.UnixMicro()))
	pass.Node, pass.Order = top.Node, top.At.UnixMicro()
	pass.Cause, pass.ChangesTop = record.CauseFirstPass, true
	pass.Started, pass.Ended = metav1.NewTime(top.At.Time), metav1.NewTime(top.At.Time)
	pass.Group, pass.Changed = &top.After.GID, 1
	change, err := top.Change()
	if err != nil {
		return pass, err
	}
	encoded, err := journal.Encode(change)
	pass.Journal = Journal{Location: Copied, Size: int64(len(encoded)), Copy: encoded}
	return pass, err
}

// OrderAfter returns the least order that comes after all the passes which FromRecords would find.
func OrderAfter(records record.Records) (order int64) {
	for _, status := range records {
		if status.EmptyTop != nil {
			order = max(order, status.EmptyTop.At.UnixMicro()+1)
		}
		for _, entry := range status.Journals {
			order = max(order, entry.Began().UnixMicro()+int64(len(status.Journals)))
		}
	}
	return order
}
