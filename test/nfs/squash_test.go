//go:build linux && nfs

package nfs

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

func TestTheServersAnswersTellItsExport(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		for _, c := range []struct {
			export, top string
			want        perms.Export
		}{
			{trusting, "0755 0:0", perms.ExportTrustsRoot},
			{trusting, "0755 1000:1000", perms.ExportTrustsRoot},
			{trusting, "0750 65534:65534", perms.ExportTrustsRoot},
			{trusting, "0750 65534:0", perms.ExportTrustsRoot},
			{trusting, "0755 65534:65534", perms.ExportRootIsOwner}, // No answer differs from the next export's.
			{squashing, "0750 65534:65534", perms.ExportRootIsOwner},
			{squashing, "0755 65534:65534", perms.ExportRootIsOwner},
			{squashing, "2775 65534:100", perms.ExportRootIsOwner},
			{squashing, "0755 0:0", perms.ExportSquashesRoot},
			{squashing, "2770 1000:100", perms.ExportSquashesRoot},
			{squashing, "0777 0:0", perms.ExportUnknown},
			{mapping, "0755 65534:65534", perms.ExportSquashesAll},
			{mapping, "0755 1000:1000", perms.ExportDeniesOwner},
		} {
			tree, err := perms.Open(t.Context(), newShare(t, version, c.export, listing{"./": c.top}).client)
			must(t, err)
			top, err := tree.Look(t.Context(), perms.Target{Group: 100})
			if err = errors.Join(err, tree.Close()); err != nil || top.Export != c.want || top.HoldsData {
				t.Errorf("%s on the export %s: got %+v, want export %d and no data: %v", c.top, c.export, top, c.want, err)
			}
		}
	})
}

// squashedTree has what a provisioner and root's Job, two users, and root on the server have made.
func squashedTree() listing {
	return listing{
		"./": "0750 65534:65534", "seed/": "0755 65534:65534", "seed/data": "0644 65534:65534", "token": "0640 65534:65534",
		"ann/": "0755 1000:1000", "ann/notes": "0644 1000:1000", "ann/copy": "0644 65534:65534", "ann/object": "0444 1000:1000",
		"ann/link -> notes": "0777 1000:1000", "ann/key": "0600 1000:1000",
		"bob/": "0700 1001:1001", "bob/diary": "0644 1001:1001", "carl/": "0750 1002:1002", "carl/plan": "0644 1002:1002",
		"admin/": "0755 0:0", "admin/motd": "0644 0:0", "admin/anns": "0644 1000:1000",
	}
}

func TestFixAndUndoUnderRootSquash(t *testing.T) {
	byDefault := squashedTree().with(listing{"./": "2770 65534:100", "seed/": "2775 65534:100", "seed/data": "0664 65534:100", "ann/copy": "0664 65534:100"})
	asOwner := byDefault.with(listing{
		"ann/": "2775 1000:100", "ann/notes": "0664 1000:100", "ann/object": "0444 1000:100", "ann/link -> notes": "0777 1000:100", "admin/anns": "0664 1000:100",
	})
	regrouped := asOwner.with(listing{"token": "0660 65534:100", "carl/": "2770 1002:100", "carl/plan": "0664 1002:100"})
	eachVersion(t, func(t *testing.T, version string) {
		for _, c := range []struct {
			fix, undo []string
			want      listing
		}{
			{nil, nil, byDefault},
			{[]string{"--act-as-owner"}, []string{"--act-as-owner"}, asOwner},
			{[]string{"--act-as-owner", "--regroup"}, []string{"--act-as-owner"}, regrouped},
		} {
			t.Run(strings.Join(c.fix, ""), func(t *testing.T) {
				s, journal := newShare(t, version, squashing, squashedTree()), filepath.Join(t.TempDir(), "journal")
				fix := append([]string{"fix", s.client, "--group", "100"}, c.fix...)
				if out := nodeagent(t, 0, append(fix, "--journal", journal)...); !strings.Contains(out, "squashes root") {
					t.Errorf("root's own entries were left, and the cause is not named:\n%s", out)
				}
				c.want.expect(t, s.server)
				must(t, touchAsUser(t, s.client+"/seed/data"))

				// Only the entries whose modes tell nothing beforehand are tried again, as root and as nobody: the link and the object.
				if rpcs := s.rpcs(t, func() { nodeagent(t, 0, fix...) }); rpcs["SETATTR"] > 2*2 {
					t.Errorf("a second pass sent %v", rpcs)
				}
				nodeagent(t, 0, append([]string{"undo", s.mountAgain(t).client, "--journal", journal}, c.undo...)...)
				squashedTree().expect(t, s.server)
			})
		}
	})
}

func TestWhatNoClientCanChangeIsRefusedAndLeft(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		for _, c := range []struct {
			export string
			tree   listing
			flags  []string
		}{
			{squashing, listing{"./": "0755 0:0", "file": "0644 0:0"}, []string{"--act-as-owner"}},
			{squashing, listing{"./": "0755 1000:1000"}, nil},
			{squashing, listing{"./": "2775 1000:100"}, []string{"--act-as-owner", "--owner", "1001"}},
			{mapping, listing{"./": "0755 1000:1000"}, []string{"--act-as-owner"}},
			// Every client owns this one, so a chmod would succeed, and open it to the wrong group.
			{mapping, listing{"./": "0755 65534:65534"}, nil},
		} {
			s := newShare(t, version, c.export, c.tree)
			if out := nodeagent(t, 1, append([]string{"fix", s.client, "--group", "100"}, c.flags...)...); !strings.Contains(out, "squash") {
				t.Errorf("%v: the message does not name the cause:\n%s", c, out)
			}
			c.tree.expect(t, s.server)
		}
	})
}

func TestAPassGoesOnBelowAnOpenTopThatIsRefused(t *testing.T) {
	eachVersion(t, func(t *testing.T, version string) {
		for _, top := range []string{"0777 0:0", "0777 0:100"} {
			before := listing{"./": top, "ann/": "0755 1000:1000", "ann/notes": "0644 1000:1000"}
			s, journal := newShare(t, version, squashing, before), filepath.Join(t.TempDir(), "journal")
			nodeagent(t, 0, "fix", s.client, "--group", "100", "--act-as-owner", "--journal", journal)
			before.with(listing{"ann/": "2775 1000:100", "ann/notes": "0664 1000:100"}).expect(t, s.server)
			nodeagent(t, 0, "undo", s.client, "--journal", journal, "--act-as-owner")
			before.expect(t, s.server)
		}
	})
}

func TestRequestsUnderRootSquash(t *testing.T) {
	before, after := filesInDirectories(5, 100)
	before["./"], after["./"] = "0755 65534:65534", "2775 65534:100"
	eachVersion(t, func(t *testing.T, version string) {
		trusted, squashed := newShare(t, version, trusting, before), newShare(t, version, squashing, before)
		perEntry := func(s share, flags ...string) float64 {
			rpcs := s.rpcs(t, func() { nodeagent(t, 0, append([]string{"fix", s.client, "--group", "100"}, flags...)...) })
			after.expect(t, s.server)
			t.Logf("%s: %v", s.server, rpcs)
			// A GETATTR is sent or spared by the age of a listing, and so by the machine's load.
			return float64(rpcs["all"]-rpcs["GETATTR"]) / float64(len(before))
		}
		const forDirectories = 0.05
		if asRoot, asOwner := perEntry(trusted), perEntry(squashed, "--act-as-owner"); asOwner > asRoot+forDirectories {
			t.Errorf("%.2f requests for each entry, against %.2f on a trusting export", asOwner, asRoot)
		}
	})
}
