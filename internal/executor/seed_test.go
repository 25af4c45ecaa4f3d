//go:build linux

package executor

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

// checkInBubble checks a property in synctest's time.
func checkInBubble(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	testenv.SeedRapid(t)
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, property) })
}
