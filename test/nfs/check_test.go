//go:build linux && nfs

package nfs

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// deniedTo100 checks a tree as at a pod's start, for the entries that group 100 may not read and write.
func deniedTo100(t *testing.T, top string) perms.Findings {
	t.Helper()
	tree, err := perms.Open(t.Context(), top)
	must(t, err)
	found, err := tree.Check(t.Context(), perms.Target{Group: 100}, perms.CheckOptions{
		Size:    10_000,
		Matters: func(_ fs.FileMode, a perms.Attrs) bool { return perms.Identity{GID: 100}.Access(a)&0o6 != 0o6 },
	})
	must(t, errors.Join(err, tree.Close()))
	return found
}

func TestRequestsOfACheck(t *testing.T) {
	// A directory costs a few requests, and its files come with its listing.
	for _, c := range []struct{ dirs, files, most int }{{10, 99, 70}, {1, 4999, 250}} {
		_, right := filesInDirectories(c.dirs, c.files)
		t.Run(fmt.Sprintf("%d files in a directory", c.files), func(t *testing.T) {
			eachVersion(t, func(t *testing.T, version string) {
				s := newShare(t, version+",actimeo=600", trusting, right)
				for _, cache := range []string{"cold", "warm"} {
					var found perms.Findings
					rpcs := s.rpcs(t, func() { found = deniedTo100(t, s.client) })
					t.Logf("%s: %v", cache, rpcs)
					if found.Read != len(right)-1 || len(found.Entries) != 0 || !found.Complete {
						t.Errorf("%s: found %+v", cache, found)
					}
					if rpcs["all"] > c.most || rpcs["SETATTR"] != 0 {
						t.Errorf("%s: want at most %d requests, and no SETATTR: %v", cache, c.most, rpcs)
					}
				}

				// A chmod on another client leaves the directory's time alone, so this client's cache still seems good.
				listing{"dir0/file50": "0644 1000:100"}.set(t, s.server)
				if found := deniedTo100(t, s.client); len(found.Entries) != 1 || found.Entries[0].Path != "dir0/file50" {
					t.Errorf("after a chmod on the server, found %+v", found)
				}
			})
		})
	}
}
