package record

import (
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// Summarized returns the records with the standing and the condition Ready that an agent would write. Those from Migrated lack them.
func (r Records) Summarized(claim *cluster.Claim, now time.Time) Records {
	return each(r, func(s Status) Status { return s.summarized(claim, now) })
}
