package cluster

import (
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// AnnotationPrefix begins the names of the agent's annotations.
const AnnotationPrefix = "rwx-fsgroup/"

// A tenant must not fill the agent's memory. Of more annotations, or a longer
// value, just enough is kept to show that the limit is passed.
const (
	MaxAnnotations     = 256
	MaxAnnotationValue = 128
)

// meantForAgent reports whether an annotation's key has the agent's prefix, or a typo
// of it. "rwx-fsgroups/enabled: false" must not be passed over as someone else's.
func meantForAgent(key string) bool {
	const maxTypos = 2
	prefix, _, _ := strings.Cut(strings.ToLower(key), "/")
	return strings.HasPrefix(prefix, AgentName) || levenshtein.ComputeDistance(prefix, AgentName) <= maxTypos
}

// ownAnnotations returns those that are meant for the agent, or nil.
func ownAnnotations(all map[string]string) map[string]string {
	keys := firstKeys(all, MaxAnnotations+1, meantForAgent)
	if keys == nil {
		return nil
	}
	own := map[string]string{}
	for _, key := range keys {
		value := strings.TrimSpace(all[key])
		if len(value) > MaxAnnotationValue {
			value = value[:MaxAnnotationValue] + "…"
		}
		own[key] = strings.Clone(value)
	}
	return own
}

// otherAnnotations returns the keys of the rest, without those of Kubernetes, which every claim has.
func otherAnnotations(all map[string]string) []string {
	const maxKept = 64
	return firstKeys(all, maxKept, func(key string) bool { return !meantForAgent(key) && !strings.Contains(key, "kubernetes.io/") })
}

// firstKeys returns the first keys that match, in sorted order, or nil.
func firstKeys(all map[string]string, limit int, matches func(key string) bool) (keys []string) {
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if len(keys) < limit && matches(key) {
			keys = append(keys, key)
		}
	}
	return keys
}
