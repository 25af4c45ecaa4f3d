package audit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

// Export is a directory that several PersistentVolumes lead to, or into. When the agent
// changes one of them, it does not look out for the pods that use the others.
type Export struct {
	Location string           `json:"location"`
	Volumes  []ExportedVolume `json:"volumes"`
}

// ExportedVolume is one way into an Export.
type ExportedVolume struct {
	Name  string `json:"name"`
	Claim string `json:"claim,omitempty"` // As namespace/name.
	// Path is its directory below the Location, and empty for the whole.
	Path string `json:"path,omitempty"`
}

// located is what is kept of each PersistentVolume, whether or not a pod uses it.
type located struct {
	policy.Location
	name, namespace, claim string
}

func locate(volume *cluster.Volume) located {
	l := located{Location: policy.LocationOf(volume), name: volume.Name, namespace: volume.Claim.Namespace}
	if volume.Claim.Name != "" {
		l.claim = volume.Claim.String()
	}
	return l
}

// exports groups the volumes that overlap. With a namespace, it keeps the groups that have one of its claims.
func exports(volumes []located, namespace string) []Export {
	// With its slash, a directory sorts just before all that is in it.
	slices.SortFunc(volumes, func(a, b located) int {
		return cmp.Or(cmp.Compare(a.Server, b.Server), cmp.Compare(a.Path+"/", b.Path+"/"), cmp.Compare(a.name, b.name))
	})
	all := []Export{}
	for len(volumes) > 0 {
		outer := volumes[0]
		n := 1
		for n < len(volumes) && outer.contains(volumes[n]) {
			n++
		}
		group := volumes[:n]
		volumes = volumes[n:]

		inNamespace := namespace == "" || slices.ContainsFunc(group, func(v located) bool { return v.namespace == namespace })
		if len(group) < 2 || !inNamespace {
			continue
		}
		export := Export{Location: outer.String()}
		for _, v := range group {
			export.Volumes = append(export.Volumes, ExportedVolume{v.name, v.claim, strings.TrimPrefix(v.Path[len(outer.Path):], "/")})
		}
		all = append(all, export)
	}
	return all
}

// contains reports whether another volume is the same directory as l, or one below it.
func (l located) contains(other located) bool {
	return other.Server == l.Server && strings.HasPrefix(other.Path+"/", l.Path+"/")
}
