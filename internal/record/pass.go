package record

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// MaxExamples bounds each list of examples.
const MaxExamples = 5

// Count fills in the counts and examples of a pass over a subPath. Paths are
// relative to the volume's root.
func (p *Pass) Count(subPath string, result perms.Result, changes []perms.Change) {
	quote := func(relative string) string { return text.Quote(path.Join(subPath, relative)) }
	p.Changed, p.AlreadyRight, p.Left, p.Failed = result.Changed, result.AlreadyRight, result.Left, result.Failed
	for _, change := range firstFew(changes) {
		p.Changes = append(p.Changes, quote(change.Path)+": "+change.Before.String()+" to "+change.After.String())
	}
	for _, cause := range slices.Sorted(maps.Keys(result.LeftBy)) {
		left := Left{Cause: cause.String(), Count: result.LeftBy[cause]}
		for _, example := range firstFew(result.Examples[cause]) {
			left.Examples = append(left.Examples, quote(example))
		}
		p.LeftBy = append(p.LeftBy, left)
	}
	for _, failure := range firstFew(result.Failures) {
		p.Failures = append(p.Failures, quote(failure.Path)+": "+text.Printable(failure.Err.Error()))
	}
}

// Plus sums up the passes or previews of two scopes.
func (p Pass) Plus(other Pass) Pass {
	p.SubPath, p.Scopes, p.Ended = "", max(1, p.Scopes)+1, other.Ended
	if other.Message != "" {
		p.Result, p.Message = other.Result, cmp.Or(p.Message, other.Message)
	}
	p.Changed, p.AlreadyRight, p.Left, p.Failed = p.Changed+other.Changed, p.AlreadyRight+other.AlreadyRight, p.Left+other.Left, p.Failed+other.Failed
	p.Changes, p.Failures = firstFew(slices.Concat(p.Changes, other.Changes)), firstFew(slices.Concat(p.Failures, other.Failures))
	p.LeftBy = slices.Clone(p.LeftBy)
	for _, left := range other.LeftBy {
		if i := slices.IndexFunc(p.LeftBy, func(l Left) bool { return l.Cause == left.Cause }); i >= 0 {
			p.LeftBy[i] = Left{left.Cause, p.LeftBy[i].Count + left.Count, firstFew(slices.Concat(p.LeftBy[i].Examples, left.Examples))}
		} else {
			p.LeftBy = append(p.LeftBy, left)
		}
	}
	return p
}

func firstFew[T any](examples []T) []T { return examples[:min(len(examples), MaxExamples)] }
