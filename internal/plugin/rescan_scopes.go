package plugin

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/record"
)

// podListPeriod is how often a wait looks for pods that have left, whose subPaths no agent can reach any more.
const podListPeriod = 5 * time.Second

// mountedScopes are those whose agents should answer a request.
type mountedScopes struct {
	// named has each subPath as a record spells it.
	named sets.Set[string]
	// hasUnnamed says that only kubelet knows the value of some pod's subPathExpr.
	hasUnnamed bool
	listedAt   time.Time
}

// scopesOf leaves out what the agent leaves alone, such as a subPath that an annotation switches off.
func (c *rescanCall) scopesOf(writers []writer) mountedScopes {
	scopes := mountedScopes{named: sets.New[string](), listedAt: time.Now()}
	if c.hasHelper {
		scopes.named.Insert("")
	}
	for _, w := range writers {
		subPaths, allKnown := w.scopes(c.claim.Name)
		scopes.hasUnnamed = scopes.hasUnnamed || !allKnown
		for _, subPath := range subPaths {
			request := c.policyInput
			request.Pod, request.SubPath = w.Pod, subPath
			if policy.Decide(request, nil).State == policy.Pending {
				scopes.named.Insert(record.Name(subPath))
			}
		}
	}
	return scopes
}

// dropUnmounted stops the wait for scopes whose pods have left. It adds none for
// new pods, or those of a subPathExpr could keep the command waiting for ever.
func (c *rescanCall) dropUnmounted(ctx context.Context) error {
	if len(c.mounted.named) < 2 || time.Since(c.mounted.listedAt) < podListPeriod {
		return nil
	}
	writers, err := c.writers(ctx, c.claim)
	if err != nil {
		return err
	}
	current := c.scopesOf(writers)
	current.named = current.named.Intersection(c.mounted.named)
	c.mounted = current
	return nil
}

// awaited returns the records of the scopes that are waited for, or have answered.
// Where the pods do not tell which those are, it goes by the records that show the request.
func (c *rescanCall) awaited(records record.Records) (awaited record.Records) {
	subPaths := c.mounted.named.Clone()
	goesByRecords := c.mounted.hasUnnamed || len(subPaths) == 0
	for _, scope := range records {
		_, answered := c.answer(scope)
		showsRequest := c.hasBegun(scope) || len(scope.Warnings) > 0
		if answered || (goesByRecords && showsRequest) {
			subPaths.Insert(scope.SubPath)
		}
	}
	if len(subPaths) == 0 {
		subPaths.Insert("")
	}
	for _, subPath := range sets.List(subPaths) {
		awaited = append(awaited, records.Of(subPath))
	}
	return awaited
}
