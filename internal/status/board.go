//go:build linux

// Package status holds the latest snapshot of each scope, and turns snapshots into
// Events, metrics, the gate's answers and the output of `nodeagent status`.
package status

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/control"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/scope"
)

// Board holds the snapshots. Its zero value is ready for concurrent use.
type Board struct {
	mu     sync.RWMutex
	scopes map[inventory.Key]scope.Status
}

// Set replaces a scope's snapshot.
func (b *Board) Set(key inventory.Key, status scope.Status) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.scopes == nil {
		b.scopes = map[inventory.Key]scope.Status{}
	}
	b.scopes[key] = status
}

// Delete removes a scope's snapshot.
func (b *Board) Delete(key inventory.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.scopes, key)
}

// Get returns a scope's snapshot, which is empty if there is none.
func (b *Board) Get(key inventory.Key) scope.Status {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.scopes[key]
}

// All returns every snapshot.
func (b *Board) All() map[inventory.Key]scope.Status {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return maps.Clone(b.scopes)
}

// List returns every scope, once for each pod that mounts it.
func (b *Board) List() []control.Scope {
	list := []control.Scope{}
	for _, status := range b.All() {
		for _, m := range status.Mounts {
			list = append(list, describe(status, m))
		}
	}
	slices.SortFunc(list, func(a, b control.Scope) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod),
			cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.SubPath, b.SubPath), cmp.Compare(a.Volume, b.Volume))
	})
	return list
}

func describe(status scope.Status, m scope.MountStatus) control.Scope {
	described := control.Scope{
		Namespace: m.Request.Pod.Namespace, Pod: m.Request.Pod.Name, Volume: m.Volume, SubPath: m.Request.SubPath,
		Group: m.Group, Owner: m.Owner, Override: m.Override, State: m.State, Cause: m.Cause, Remedy: m.Remedy,
		OtherRemedies: record.StandingOf(m.Verdict).OtherRemedies,
	}
	if m.Request.Claim != nil {
		described.Claim = m.Request.Claim.Name
	}
	if m.InPass {
		described.Progress = &control.Progress{
			Entries: status.Progress.Entries(), Changed: status.Progress.Changed, Total: status.Progress.Total,
			Seconds: time.Since(status.Began).Round(time.Millisecond).Seconds(),
		}
	}
	return described
}
