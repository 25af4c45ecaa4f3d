package policy

import (
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// suffixes returns the ways to name a subPath after an annotation's name. The last is its hash.
func suffixes(subPath string) []string {
	sum := sha256.Sum256([]byte(subPath))
	hashed := fmt.Sprintf("sha256-%x", sum[:6])
	if strings.Trim(subPath, "abcdefghijklmnopqrstuvwxyz0123456789-_/") != "" {
		return []string{hashed}
	}
	return []string{strings.ReplaceAll(subPath, "/", "."), hashed}
}

// plainSuffix is how people write a subPath as a suffix, whether or not it can be written so.
func plainSuffix(subPath string) string {
	return strings.ToLower(strings.ReplaceAll(subPath, "/", "."))
}

// misspeltSuffixes maps the plain suffix of a subPath such as Carol, and of each directory
// above it, to the hash that must be written instead. Keys are read in lower case, so that
// suffix would name another directory.
func misspeltSuffixes(subPath string) map[string]string {
	misspelt := map[string]string{}
	for dir := subPath; dir != "" && dir != "."; dir = path.Dir(dir) {
		if forms := suffixes(dir); !slices.Contains(forms, plainSuffix(dir)) {
			misspelt[plainSuffix(dir)] = forms[0]
		}
	}
	return misspelt
}

// suffixDepths returns the suffixes of the annotations that apply to a subPath, each
// with the depth of the directory that it names.
func suffixDepths(subPath string) map[string]int {
	depths := map[string]int{"": 0}
	if subPath == "" {
		return depths
	}
	names := strings.Split(subPath, "/")
	for i := range names {
		for _, suffix := range suffixes(strings.Join(names[:i+1], "/")) {
			depths[suffix] = i + 1
		}
	}
	return depths
}

// key returns the annotation that is for this scope alone.
func (r Request) key(name string) string {
	if r.SubPath == "" {
		return name
	}
	forms := suffixes(r.SubPath)
	if key := name + "." + forms[0]; len(validation.IsQualifiedName(key)) == 0 {
		return key
	}
	return name + "." + forms[len(forms)-1]
}

// Suffixes names subPaths that have annotations of their own.
type Suffixes []string

// Name reports whether one of them stands for a subPath, or was plainly meant to.
func (s Suffixes) Name(subPath string) bool {
	if len(s) == 0 {
		return false
	}
	return slices.ContainsFunc(append(suffixes(subPath), plainSuffix(subPath)), func(suffix string) bool { return slices.Contains(s, suffix) })
}
