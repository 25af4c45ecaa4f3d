//go:build linux

package sim

import (
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/executor"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/fakeapi"
)

// newAPI holds records as raw JSON, so that one can be anything.
func newAPI() *fakeapi.Server {
	return fakeapi.New(
		fakeapi.Kind{Resource: cluster.RecordResource(), Name: cluster.RecordKind, Object: &cluster.RawRecord{}, List: &cluster.RawRecordList{}},
		fakeapi.Kind{Resource: cluster.PassResource(), Name: cluster.PassKind, Object: &cluster.RawPass{}, List: &cluster.RawPassList{}},
	)
}

// scopeRecord is a VolumeOwnership as kubectl shows it. The zero value is none.
type scopeRecord struct {
	record.Status
	raw json.RawMessage
}

func (r scopeRecord) String() string { return string(r.raw) }

func (r scopeRecord) isReady() bool { return meta.IsStatusConditionTrue(r.Conditions, record.Ready) }

// unreadyFor returns the reason of Ready if that is false, and else nothing.
func (r scopeRecord) unreadyFor() string {
	if meta.IsStatusConditionFalse(r.Conditions, record.Ready) {
		return meta.FindStatusCondition(r.Conditions, record.Ready).Reason
	}
	return ""
}

// passIsPending is the reason of Ready while a pass has yet to complete.
const passIsPending = "WorkOwed"

// records returns those of all the claim's scopes. One that is nonsense is empty.
func (v *volume) records() (records []scopeRecord) {
	for _, stored := range fakeapi.List[*cluster.RawRecord](v.world.api) {
		if stored.OwnerReferences[0].UID == v.claimUID() {
			status, _ := record.Read(stored.Status)
			records = append(records, scopeRecord{status, stored.Status})
		}
	}
	return records
}

func (v *volume) recordOf(subPath string) scopeRecord {
	stored := fakeapi.Get[*cluster.RawRecord](v.world.api, tenants, record.RefOf(&cluster.Claim{Name: v.name}, subPath).ObjectName())
	if stored == nil {
		return scopeRecord{}
	}
	status, _ := record.Read(stored.Status)
	return scopeRecord{status, stored.Status}
}

// record returns that of the whole volume.
func (v *volume) record() scopeRecord { return v.recordOf("") }

func (p *pod) record() scopeRecord { return p.volume.recordOf(p.subPath) }

// isUnreadable reports whether the whole volume's record is nonsense, so that no agent can know of its holds.
func (v *volume) isUnreadable() bool {
	_, err := record.Read(v.record().raw)
	return err != nil
}

// overwriteRecord takes an empty status to delete it.
func (v *volume) overwriteRecord(status string) {
	object := &cluster.RawRecord{Status: json.RawMessage(status), ObjectMeta: metav1.ObjectMeta{
		Namespace: tenants, Name: v.name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "PersistentVolumeClaim", Name: v.name, UID: v.claimUID()}},
	}}
	if v.tampered = time.Now(); status == "" {
		v.world.api.Delete(object)
	} else {
		v.world.api.Put(object)
	}
}

// heldOnRecord reports whether the record has a hold for the pod's scope that nobody has overruled.
func (p *pod) heldOnRecord(m mandate) bool {
	if !p.volume.hadUndoSince(time.Time{}) {
		return false
	}
	return slices.ContainsFunc(p.volume.record().Holds, func(h record.Hold) bool {
		otherGroup := h.Groups != nil && !slices.Contains(h.Groups, m.group)
		newcomer := p.created.After(h.At.Add(2*time.Second)) && p.host.wellSince(p.created)
		newRescan := m.rescan != "" && m.rescan != h.Rescan
		goesToOtherGroup := otherGroup && (newcomer || h.SubPath != p.subPath)
		overruled := newRescan || goesToOtherGroup
		return record.Within(p.subPath, h.SubPath) && !overruled
	})
}

// hadUndoSince reports whether an undo was asked for since a time, or may have been at work.
func (v *volume) hadUndoSince(from time.Time) bool {
	const longestUndo = 2 * time.Minute
	wasAtWork := func(o *operation) bool { // One that is resumed may come long after.
		isUndoOfStorage := o.kind == executor.Undo && o.volume().root == v.root
		return isUndoOfStorage && (o.ended.IsZero() || o.ended.After(from))
	}
	return slices.ContainsFunc(v.world.passes, wasAtWork) || slices.ContainsFunc(v.world.nodes, func(n *node) bool {
		return slices.ContainsFunc(n.undos, func(u *undoRequest) bool {
			return u.volume.root == v.root && !u.dryRun && u.asked.Add(longestUndo).After(from)
		})
	})
}
