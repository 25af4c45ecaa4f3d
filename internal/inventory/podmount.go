//go:build linux

package inventory

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

// Volume names a volume on its storage, whichever PersistentVolumes lead to it.
type Volume struct{ Driver, Handle string }

// Key names a scope, the same on every node.
type Key struct {
	Volume  Volume
	SubPath string // Empty for the volume's root.
}

// ID is the key as Leases and journals spell it.
func (k Key) ID() string {
	sum := sha256.Sum256([]byte(k.Volume.Driver + "\x00" + k.Volume.Handle + "\x00" + k.SubPath))
	return hex.EncodeToString(sum[:16])
}

// PodMount is one pod's mount of a volume or subPath, joined with what the API says of it.
type PodMount struct {
	kubeletdir.Mount
	// Serial is new for each mount, unlike the kernel's ID.
	Serial uint64
	// Signalled is when the kernel reported the mount, and Since when it was read.
	Signalled, Since time.Time
	// PodStart says that the mount appeared while the agent was running.
	PodStart bool
	// ContainersSince is when kubelet was seen to have begun the pod's containers, or zero.
	ContainersSince time.Time

	// Key is zero if the mount is none of the agent's business.
	Key Key
	// RenamedFrom is the mount's key before a tenant renamed its subPath, or zero.
	RenamedFrom Key
	// Handle is the volume's, as its driver spells it. For a few drivers, the Key has more.
	Handle  string
	Request policy.Request
	// Unresolved is why the Request lacks its claim, volume or namespace. Such a mount
	// has a key of its own, under which the error is reported.
	Unresolved error
}

// InScope reports whether the mount belongs to a scope.
func (m PodMount) InScope() bool { return m.Key != Key{} }

// FormerIDs returns other IDs under which the scope may have journals: one from
// the handle alone, where that is not all of the key.
func (m PodMount) FormerIDs() []string {
	if m.Handle == m.Key.Volume.Handle {
		return nil
	}
	return []string{Key{Volume{m.Key.Volume.Driver, m.Handle}, m.Key.SubPath}.ID()}
}
