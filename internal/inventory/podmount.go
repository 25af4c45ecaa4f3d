//go:build linux

package inventory

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/kubeletdir"
)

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
	// Gated says that the gate is connected. Requested is when it first heard of the latest container that
	// mounts the claim, and RequestedAfterInit of the latest that follows an init container which writes to it.
	Gated                         bool
	Requested, RequestedAfterInit time.Time

	// Key is zero if the mount belongs to no scope.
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
