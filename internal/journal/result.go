package journal

import (
	"cmp"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// UndoResult is what an undo did, however it ended.
type UndoResult struct {
	perms.UndoResult
	// Unended counts the passes that were killed, or whose journal is cut off.
	// All that is on record of them is undone like any other.
	Unended int `json:"unendedPasses,omitempty"`
	// Incomplete says why some changes are not on record, if that is known.
	Incomplete string `json:"incomplete,omitempty"`
	// Held says that a hold keeps the agents from fixing the scope again.
	Held bool `json:"held,omitempty"`
	// Note is something that the agent wants its caller to know, and that is no failure.
	Note string `json:"note,omitempty"`
}

// maxExamples bounds each list of paths in a sum.
const maxExamples = 5

// Add counts in what the undo of one more pass has done.
func (r *UndoResult) Add(other perms.UndoResult) {
	r.Passes += other.Passes
	r.OtherPasses += other.OtherPasses
	r.Restored += other.Restored
	r.AlreadyRestored += other.AlreadyRestored
	r.Left += other.Left
	r.Failed += other.Failed
	r.Failures = joinExamples(r.Failures, other.Failures)
	if r.LeftBy == nil {
		r.LeftBy, r.Examples = map[perms.UndoCause]int64{}, map[perms.UndoCause][]string{}
	}
	for cause, count := range other.LeftBy {
		r.LeftBy[cause] += count
		r.Examples[cause] = joinExamples(r.Examples[cause], other.Examples[cause])
	}
}

// joinExamples returns the first maxExamples of a and b, or as many as the longer of them has.
func joinExamples(a, b []string) []string {
	all, limit := slices.Concat(a, b), max(len(a), len(b), maxExamples)
	return all[:min(len(all), limit)]
}

// Lacks adds a cause to Incomplete, which keeps the first.
func (r *UndoResult) Lacks(cause string) { r.Incomplete = cmp.Or(r.Incomplete, cause) }

// NotWhole counts the entries that an undo has restored only in part. Those that
// it left because a user changed, replaced or deleted them do not count.
func NotWhole(result perms.UndoResult) (count int64) {
	for _, cause := range []perms.UndoCause{perms.UndoPrivileges, perms.UndoCapabilities, perms.UndoUnmapped, perms.UndoUnmappedOwner} {
		count += result.LeftBy[cause]
	}
	return count
}
