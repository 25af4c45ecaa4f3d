//go:build linux && nfs

package nfs

import (
	"errors"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// The client mounts a nested export only when it is entered. Until then it is
// on the volume's own mount, and yet a chown would reach the other file system.
func TestNestedExportIsLeft(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		s := share{version: version, server: "/export/trusting/outer"}.mountAgain(t)
		tree, err := perms.Open(t.Context(), s.client)
		must(t, err)
		result, err := tree.Fix(t.Context(), perms.Target{Group: 100}, perms.Options{})
		must(t, errors.Join(err, tree.Close()))
		if result.LeftBy[perms.CauseOtherMount] != 1 {
			t.Errorf("left: %v", result.LeftBy)
		}
		listing{"./": "2775 0:100", "nested/": "0755 0:0"}.expect(t, s.server)
	})
}
