package explain

import "fmt"

// overflowID is what an idmapped mount shows for an owner or a group that it does not map.
const overflowID = 65534

const unmappedRemedy = "Remove hostUsers: false from the pod, or have root chown it from a pod without that, to IDs below 65536."

func (q Question) mayBeUnmapped(step Step) bool {
	return q.UserNamespace && (step.UID == overflowID || step.GID == overflowID)
}

// deniedAsUnmapped reports whether a write fails at the last step because of such an ID. It fails for root too.
func (q Question) deniedAsUnmapped() bool {
	last := q.last()
	wantsWrite := q.needs(len(q.Steps)-1)&write != 0 && !q.Mount.ReadOnly && !last.Immutable
	despiteModes := q.Observer.has(write, last.Attrs) && last.Granted&write == 0
	return q.mayBeUnmapped(last) && wantsWrite && despiteModes
}

func (q Question) explainUnmapped(e *Explanation) {
	e.endAt(Denied, q.Steps)
	if q.End != Missing {
		e.Access = "write"
	}
	e.Reason = fmt.Sprintf("The %s has an owner or a group that the user namespace does not map, and shows as %d. The kernel then allows no write, whatever the mode.",
		kindOf(q.last()), overflowID)
	e.Remedy = unmappedRemedy
}
