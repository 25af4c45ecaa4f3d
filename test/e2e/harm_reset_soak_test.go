//go:build linux && soak

package e2e

import (
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/harness"
)

func TestSoakTwoHundredStartsOnResetTopsWriteAtOnce(t *testing.T) {
	const lanes, rounds = 8, 25
	t.Run("with the gate", func(t *testing.T) { wantStartsOnResetTopsToWrite(t, harness.New(t), lanes, rounds) })
	t.Run("without the gate", func(t *testing.T) {
		c := harness.New(t)
		c.Install(harness.Install{Gate: harness.GateOff})
		wantStartsOnResetTopsToWrite(t, c, lanes, rounds)
	})
}
