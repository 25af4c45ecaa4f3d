package record

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
)

// The labels of a record.
const (
	// ClaimLabel has the claim's name. See ClaimLabelValue.
	ClaimLabel = cluster.AnnotationPrefix + "claim"
	// withinLabelPrefix and the hash of a directory mark the records of the subPaths in it, its own
	// too. So a pass over one of a thousand homes need not list the other homes' records.
	withinLabelPrefix = cluster.AnnotationPrefix + "within-"
	// anyWarningLabel marks the records that hold a Warning.
	anyWarningLabel = cluster.AnnotationPrefix + "warned"
	// warnedLabelPrefix and the hash of a node's name mark the records that hold a Warning of that node.
	warnedLabelPrefix = cluster.AnnotationPrefix + "warned-by-"
)

// Ref names the record of one scope of one claim.
type Ref struct {
	Claim *cluster.Claim
	// SubPath is spelled by Name, and is empty for the whole volume.
	SubPath string
}

// RefOf returns the Ref of a claim's subPath as it is on disk.
func RefOf(claim *cluster.Claim, subPath string) Ref { return Ref{claim, Name(subPath)} }

// Root returns the Ref of the same claim's whole volume.
func (r Ref) Root() Ref { return Ref{Claim: r.Claim} }

// key tells Refs apart. A claim's pointer changes with its annotations, and its name may pass to another claim.
type key struct {
	claim   types.UID
	subPath string
}

func (r Ref) key() key { return key{r.Claim.UID, r.SubPath} }

// ObjectName is the claim's name for the whole volume. For a subPath, a hash follows it.
func (r Ref) ObjectName() string {
	if r.SubPath == "" {
		return r.Claim.Name
	}
	return withHash(r.Claim.Name, r.Claim.Name+"/"+r.SubPath, validation.DNS1123SubdomainMaxLength)
}

// ClaimLabelValue is the claim's name or, if that is too long for a label, its start and its hash.
func ClaimLabelValue(claim string) string {
	if len(claim) <= validation.LabelValueMaxLength {
		return claim
	}
	return withHash(claim, claim, validation.LabelValueMaxLength)
}

func withHash(name, hashed string, limit int) string {
	suffix := "-" + ShortHash(hashed)
	return strings.TrimRight(name[:min(len(name), limit-len(suffix))], ".-") + suffix
}

// ShortHash stands for any text in a name or a label.
func ShortHash(s string) string {
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%x", sum[:6])
}

// Parents returns the subPaths around one, from the outside in: a and a/b for a/b/c.
func Parents(subPath string) (parents []string) {
	for i, c := range subPath {
		if c == '/' {
			parents = append(parents, subPath[:i])
		}
	}
	return parents
}

// WithinLabel marks the objects of a subPath, and of those below it.
func WithinLabel(subPath string) string { return withinLabelPrefix + ShortHash(subPath) }

func warnedLabel(node string) string { return warnedLabelPrefix + ShortHash(node) }

// labels returns those that the record has with a status. Labels of others stay.
func (r Ref) labels(old map[string]string, status Status) map[string]string {
	labels := map[string]string{}
	for name, value := range old {
		if !strings.HasPrefix(name, warnedLabelPrefix) && name != anyWarningLabel {
			labels[name] = value
		}
	}
	labels[ClaimLabel] = ClaimLabelValue(r.Claim.Name)
	if r.SubPath != "" {
		for _, dir := range append(Parents(r.SubPath), "", r.SubPath) {
			labels[WithinLabel(dir)] = "true"
		}
	}
	for _, warning := range status.Warnings {
		labels[warnedLabel(warning.Node)], labels[anyWarningLabel] = "true", "true"
	}
	return labels
}

// Name spells a subPath for the record. One that is long or not plain text is cut, and ends in its hash.
func Name(subPath string) string {
	const longest = 200
	printable := text.Printable(subPath)
	if printable == subPath && len(subPath) <= longest {
		return subPath
	}
	return strings.ToValidUTF8(printable[:min(len(printable), longest)], "") + "…" + ShortHash(subPath)
}

// Within reports whether a subPath is outer, or lies below it.
func Within(subPath, outer string) bool {
	return outer == "" || subPath == outer || strings.HasPrefix(subPath, outer+"/")
}

// Overlap reports whether two subPaths have entries in common.
func Overlap(a, b string) bool { return Within(a, b) || Within(b, a) }

// Inner returns whichever of two overlapping subPaths lies in the other.
func Inner(a, b string) string {
	if Within(a, b) {
		return a
	}
	return b
}

// Relative returns a subPath's path from a directory that it lies in, which is empty for that directory itself.
func Relative(subPath, outer string) string {
	return strings.TrimPrefix(strings.TrimPrefix(subPath, outer), "/")
}
