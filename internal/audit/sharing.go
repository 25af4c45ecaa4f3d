package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// Sharing is a volume that pods with different fsGroups write to.
type Sharing struct {
	// Claims are namespace/name. Static volumes can lead several to one share.
	Claims  []string `json:"claims"`
	Groups  []Group  `json:"groups"`
	Outcome string   `json:"outcome"`
}

// Group is the pods, as namespace/name, that have one fsGroup.
type Group struct {
	FSGroup uint32   `json:"fsGroup"`
	Pods    []string `json:"pods"`
}

func sharings(byStorage map[policy.Location][]Finding) []Sharing {
	all := []Sharing{}
	for _, writers := range byStorage {
		var sharing Sharing
		pods := map[uint32][]string{}
		for _, w := range writers {
			pods[*w.FSGroup] = append(pods[*w.FSGroup], w.Namespace+"/"+w.Pod)
			sharing.Claims = append(sharing.Claims, w.Namespace+"/"+w.Claim)
		}
		if len(pods) < 2 {
			continue
		}
		slices.Sort(sharing.Claims)
		sharing.Claims = slices.Compact(sharing.Claims)
		sharing.Outcome = outcome(writers)
		for _, group := range slices.Sorted(maps.Keys(pods)) {
			sharing.Groups = append(sharing.Groups, Group{group, slices.Compact(pods[group])})
		}
		all = append(all, sharing)
	}
	slices.SortFunc(all, func(a, b Sharing) int { return slices.Compare(a.Claims, b.Claims) })
	return all
}

// outcome says what becomes of a volume whose writers have different fsGroups.
func outcome(writers []Finding) string {
	if slices.ContainsFunc(writers, func(w Finding) bool { return w.Kubelet == policy.NotSkipped }) {
		return "kubelet gives it to the group of each pod that starts, which can lock out the others"
	}
	handled := slices.DeleteFunc(slices.Clone(writers), func(w Finding) bool { return !w.wouldChange() })
	if len(handled) == 0 {
		return "the agent leaves it alone"
	}
	wanted := map[string]uint32{} // By subPath.
	expanded := false
	for _, w := range handled {
		if strings.Contains(w.SubPath, "$(") {
			expanded = true
			continue
		}
		group := *cmp.Or(w.Pin, w.FSGroup)
		if first, seen := wanted[w.SubPath]; seen && first != group {
			return "the first group would keep it, and the others get GroupConflict"
		}
		wanted[w.SubPath] = group
	}
	switch {
	case handled[0].Pin != nil:
		return fmt.Sprintf("it is set to group %d, which each pod needs among its groups", *handled[0].Pin)
	case expanded:
		return "each group would get its own subPath, if their subPathExprs expand to different ones"
	case len(wanted) == 1:
		return "the agent would handle it for one group only"
	default:
		return "each group would get its own subPath"
	}
}
