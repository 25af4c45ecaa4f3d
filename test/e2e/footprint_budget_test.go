//go:build linux && e2e

package e2e

import (
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestBudgetHoldsWhileASlowServerPausesAndReturns(t *testing.T) {
	harness.Long(t)
	const count = 48
	n := newStrainedNode(t)
	server, linked := n.newSlowServer(count), n.newLinkedVolumes(2, 2000)

	n.walkAndHang(server, 120)
	n.wantServedBesideHung(count)
	n.walk(linked)
	n.wantWithinBudget("While it hangs")

	n.resume(server)
	n.finish(server)
	n.wantWithinBudget("After its return")
}
