//go:build linux

package inventory

import "slices"

// A pod leaves its scopes as soon as it is deleted or its main containers have exited. Until kubelet unmounts
// its volumes, it can still write to them: from a handler of SIGTERM, a preStop hook or a sidecar.

func (e *entry) isStopping() bool { return e.stoppingIn != Key{} }

// setStopping notes the scope that an entry has left though it is still mounted, or with the zero Key that there is none.
func (i *Inventory) setStopping(e *entry, key Key) {
	if e.isStopping() {
		i.config.Changed(e.stoppingIn)
	}
	e.stoppingIn = key
}

// Stopping returns the Serials of a scope's mounts whose pods have ended, and which kubelet has yet to unmount.
func (i *Inventory) Stopping(key Key) (serials []uint64) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, e := range i.entries {
		if e.isStopping() && e.stoppingIn == key {
			serials = append(serials, e.Serial)
		}
	}
	slices.Sort(serials)
	return serials
}
