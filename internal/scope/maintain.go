//go:build linux

package scope

import (
	"reflect"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/inventory"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Maintenance allows repairs of what a node's own pods write to a scope. Nothing changes it afterwards.
type Maintenance struct {
	// Mounts are those of the pods that write, the one that is likely to last longest first.
	Mounts []inventory.PodMount
	// Request is what the repairs were decided on.
	Request policy.Request
	Target  perms.Target

	leave leave
}

// Leave returns perms.Options.Leave for repairs.
func (m *Maintenance) Leave() func(relative string) bool { return m.leave.below(m.Request.SubPath) }

// Same reports whether two allow the same repairs through the same mounts. Either may be nil.
func (m *Maintenance) Same(other *Maintenance) bool { return reflect.DeepEqual(m, other) }

// Repairs is how a scope's maintenance stands.
type Repairs struct {
	// Watching says that the watches are set up, as far as they will be.
	Watching bool
	// Missed rises whenever writes may have gone unrepaired. It may fall back to 0.
	Missed uint64
	// Changed counts the entries that were repaired.
	Changed int64
}
