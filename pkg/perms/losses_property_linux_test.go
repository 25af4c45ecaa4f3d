package perms

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// outsiders leaves out the group's members. As under kubelet, they get the group's bits in place of others'.
func outsiders() []Identity {
	return slices.DeleteFunc(everyone(), func(id Identity) bool { return id.InGroup(team) })
}

func (l Loss) affects(id Identity) bool { return id.Loses(l.Before, l.After) }

func TestEveryLossThatTheKernelShowsIsReported(t *testing.T) {
	seen := 0
	checkProperty(t, func(t *rapid.T, dir string) {
		tree, target, ids := drawUsedTree(t), drawAnyTarget(t), outsiders()
		target.Group, target.Pinned = team, true
		if target.Rule == Kubelet { // It changes entries with an ACL too, whose mode does not tell who has access.
			for i := range tree {
				tree[i].namedACL = false
			}
		}
		root := tree.withoutLinks(target).plant(t, dir)
		was, before := snapshot(t, root), kernelGrants(t, root, ids...)
		dry := mustDrawFix(t, root, target, Options{DryRun: true})
		r := mustDrawFix(t, root, target, Options{})
		now, after := snapshot(t, root), kernelGrants(t, root, ids...)
		delete(was, ".")
		for i, id := range ids {
			for path, old := range was {
				if before[i][path]&^after[i][path] == 0 {
					continue
				}
				seen++
				covers := func(l Loss) bool {
					// A directory gets its group in a first step, and its owner in a second.
					return (l.Before == old.Attrs || l.After == now[path].Attrs) && l.affects(id)
				}
				if !slices.ContainsFunc(r.Losses, covers) || !slices.ContainsFunc(dry.Losses, covers) {
					t.Fatalf("%s loses %q, from %v to %v; the pass reports %v, and the dry run %v", describe(id), path, old.Attrs, now[path].Attrs, r.Losses, dry.Losses)
				}
			}
		}
	})
	if seen == 0 {
		t.Error("nobody lost anything")
	}
}

func TestWhatNobodyLosesByIsNoLoss(t *testing.T) {
	root := newVolume(t)
	build(t, root, "a/ 0755 7:33", "a/f 0644 0:0", "a/link@ 0777 7:33", "ours 0640 7:100", "key 0600 7:33")
	if r := mustFix(t, root, Target{Group: team, Pinned: true}, Options{}); r.Changed != 5 || len(r.Losses) > 0 {
		t.Errorf("%d changes, with the losses %v", r.Changed, r.Losses)
	}
}

func TestSparedGroupsLoseNothingBelowTheTop(t *testing.T) {
	var spared int64
	checkProperty(t, func(t *rapid.T, dir string) {
		root, target := drawUsedTree(t).plant(t, dir), drawTarget(t)
		bystander := rapid.SampledFrom(outsiders()).Draw(t, "bystander")
		target.Group, target.Rule, target.Pinned = team, Safe, true
		target.SparedGroups = append([]uint32{bystander.GID}, bystander.Groups...)
		target.MemberGroups = rapid.SliceOfN(rapid.SampledFrom([]uint32{500, 1000}), 0, 2).Draw(t, "member groups")
		before := kernelGrants(t, root, bystander)[0]
		r := mustDrawFix(t, root, target, Options{})
		spared += r.LeftBy[CauseInUse]
		after := kernelGrants(t, root, bystander)[0]
		for path, granted := range before {
			if path != "." && granted&^after[path] != 0 {
				t.Fatalf("%s loses %q", describe(bystander), path)
			}
		}
		if slices.ContainsFunc(r.Losses, func(l Loss) bool { return l.affects(bystander) }) {
			t.Fatalf("%s is affected by one of %v", describe(bystander), r.Losses)
		}
	})
	if spared == 0 {
		t.Error("nothing was in use")
	}
}

func TestTakesTopFromIsWhatTheKernelShows(t *testing.T) {
	checkProperty(t, func(t *rapid.T, dir string) {
		top, target, ids := drawUsedAttrs(t), Target{Group: team}, outsiders()
		root := randomTree{{path: ".", kind: unix.S_IFDIR, attrs: top}}.plant(t, dir)
		before := kernelGrants(t, root, ids...)
		mustDrawFix(t, root, target, Options{})
		for i, after := range kernelGrants(t, root, ids...) {
			lostSetgid := top.Mode.Has(setgid) && top.GID != 0 && ids[i].InGroup(top.GID)
			if lost := before[i]["."]&^after["."] != 0 || lostSetgid; lost != target.TakesTopFrom(ids[i], top) {
				t.Fatalf("whether %s loses %v: the kernel shows %t", describe(ids[i]), top, lost)
			}
		}
	})
}
