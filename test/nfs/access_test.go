//go:build linux && nfs

package nfs

import (
	"errors"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func TestAccessAsShowsWhatTheServerGrants(t *testing.T) {
	root, member := perms.Identity{UID: new(uint32(0))}, perms.Identity{UID: new(uint32(1000)), GID: 1000, Groups: []uint32{100}}
	eachVersion(t, func(t *testing.T, version string) {
		expect := func(s share, id perms.Identity, want perms.Mode) {
			t.Helper()
			tree, err := perms.Open(t.Context(), s.client)
			must(t, err)
			got, err := tree.AccessAs(t.Context(), id)
			if err = errors.Join(err, tree.Close()); err != nil || got != want {
				t.Errorf("in %s, user %d is granted %s, want %s: %v", s.server, *id.UID, got, want, err)
			}
		}
		top := listing{"./": "2775 0:100"}
		expect(newShare(t, version, trusting, top), root, 7)
		s := newShare(t, version+",actimeo=600", squashing, top)
		expect(s, root, 5)
		expect(s, member, 7)
		listing{"./": "2750 0:100"}.set(t, s.server)
		expect(s, member, 5)
		expect(s, root, 0)
	})
}
