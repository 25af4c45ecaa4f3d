package plugin

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// podListPeriod is how often a wait looks for pods that have left, whose subPaths no agent can reach any more.
const podListPeriod = 5 * time.Second

// mountedScopes are those whose agents should answer a request.
type mountedScopes struct {
	// named has each subPath as a record spells it.
	named map[string]bool
	// hasUnnamed says that only kubelet knows the value of some pod's subPathExpr.
	hasUnnamed bool
	listedAt   time.Time
}

// scopesOf leaves out what the agent leaves alone, such as a subPath that an annotation switches off.
func (c *rescanCall) scopesOf(users []user) mountedScopes {
	scopes := mountedScopes{named: map[string]bool{}, listedAt: time.Now()}
	if c.hasHelper {
		scopes.named[""] = true
	}
	for _, u := range users {
		subPaths, allKnown := u.scopes(c.claim.Name)
		scopes.hasUnnamed = scopes.hasUnnamed || !allKnown
		for _, subPath := range subPaths {
			request := c.decidedBy
			request.Pod, request.SubPath = u.Pod, subPath
			if policy.Decide(request, nil).State == policy.Pending {
				scopes.named[record.Name(subPath)] = true
			}
		}
	}
	return scopes
}

// dropUnmounted adds no scope, or the pods of a subPathExpr could keep the command waiting for ever.
func (c *rescanCall) dropUnmounted(ctx context.Context) error {
	if len(c.mounted.named) < 2 || time.Since(c.mounted.listedAt) < podListPeriod {
		return nil
	}
	users, err := c.users(ctx, c.claim)
	if err != nil {
		return err
	}
	current := c.scopesOf(users)
	maps.DeleteFunc(current.named, func(subPath string, _ bool) bool { return !c.mounted.named[subPath] })
	c.mounted = current
	return nil
}

// awaited returns the records of the scopes that are waited for, or have answered.
// Where the pods do not tell which those are, it goes by the records that show the request.
func (c *rescanCall) awaited(records record.Records) (awaited record.Records) {
	subPaths := slices.Collect(maps.Keys(c.mounted.named))
	goesByRecords := c.mounted.hasUnnamed || len(subPaths) == 0
	for _, scope := range records {
		if _, answered := c.answer(scope); answered || goesByRecords && (c.hasBegun(scope) || len(scope.Warnings) > 0) {
			subPaths = append(subPaths, scope.SubPath)
		}
	}
	if len(subPaths) == 0 {
		subPaths = []string{""}
	}
	for _, subPath := range slices.Compact(slices.Sorted(slices.Values(subPaths))) {
		awaited = append(awaited, records.Of(subPath))
	}
	return awaited
}
