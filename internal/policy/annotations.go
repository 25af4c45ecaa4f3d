package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// The annotations, on a claim or a PersistentVolume. All but the last two may
// carry a suffix that limits them to one subPath.
const (
	AnnotationEnabled    = cluster.AnnotationPrefix + "enabled"
	AnnotationGroup      = cluster.AnnotationPrefix + "group"
	AnnotationACL        = cluster.AnnotationPrefix + "acl"
	AnnotationOwner      = cluster.AnnotationPrefix + "owner"
	AnnotationMaintain   = cluster.AnnotationPrefix + "maintain"
	AnnotationExclude    = cluster.AnnotationPrefix + "exclude"
	AnnotationRule       = cluster.AnnotationPrefix + "rule"
	AnnotationActAsOwner = cluster.AnnotationPrefix + config.ActAsOwnerAnnotation
	AnnotationRescan     = cluster.AnnotationPrefix + "rescan"
	AnnotationPreview    = cluster.AnnotationPrefix + "preview"
)

// Annotations returns the names of all annotations.
func Annotations() []string {
	names := config.AnnotationNames()
	for i, name := range names {
		names[i] = cluster.AnnotationPrefix + name
	}
	return names
}

// CountsOnClaim reports whether a tenant may set an annotation. On a static volume, whose
// data may be anyone's, a claim can only have the agent do less.
func (r Request) CountsOnClaim(name string) bool {
	listed := slices.Contains(r.Settings.ClaimAnnotations, strings.TrimPrefix(name, cluster.AnnotationPrefix))
	return listed && (!r.Static() || name == AnnotationExclude)
}

// annotated merges the claim's annotations, which tenants write, with the
// volume's, which admins write.
func (r Request) annotated() options {
	// Some annotations are read even where they do not count on a claim. A tenant may always set
	// enabled to false, an unknown name may be a misspelling of that, and a user ID as the owner is an error.
	isRead := func(name string) bool {
		alwaysRead := name == AnnotationEnabled || name == AnnotationOwner || !slices.Contains(Annotations(), name)
		return alwaysRead || r.CountsOnClaim(name)
	}
	claim := readAnnotations(r.Claim.Annotations, r.claimObject(), r.SubPath, isRead)
	if isTrue(claim.enabled) && !r.CountsOnClaim(AnnotationEnabled) {
		claim.enabled = nil
	}
	if !r.CountsOnClaim(AnnotationOwner) {
		claim.owner = nil
	}
	merged := r.onVolume().over(claim)
	if isFalse(claim.enabled) {
		merged.enabled = claim.enabled
	}
	return merged
}

// AnnotationsDigest changes whenever one of the agent's annotations does, on the claim or on the volume.
func (r Request) AnnotationsDigest() string {
	return fmt.Sprint(r.Claim.Annotations, r.Volume.Annotations)
}

func (r Request) onVolume() options {
	return readAnnotations(r.Volume.Annotations, r.volumeObject(), r.SubPath, anyName)
}

func anyName(string) bool { return true }

// readAnnotations returns what one object's annotations ask of a subPath. Those with
// its own suffix win over those of a subPath around it, and these over the plain ones.
func readAnnotations(annotations map[string]string, on object, subPath string, allowed func(name string) bool) options {
	if len(annotations) == 0 {
		return options{}
	}
	if len(annotations) > cluster.MaxAnnotations {
		return options{invalid: &Verdict{
			State:  InvalidAnnotation,
			Cause:  fmt.Sprintf("%s has more than %d annotations that begin with %s", on, cluster.MaxAnnotations, cluster.AnnotationPrefix),
			Remedy: "Remove some.",
		}}
	}
	depths, misspelt := suffixDepths(subPath), misspeltSuffixes(subPath)
	byDepth, seen := map[int]options{}, map[string]string{}
	for _, written := range slices.Sorted(maps.Keys(annotations)) {
		key, value := strings.ToLower(written), strings.TrimSpace(annotations[written])
		name, suffix, _ := strings.Cut(key, ".")
		if !allowed(name) {
			continue
		}
		depth, applies := depths[suffix]
		c := byDepth[depth]
		var err error
		switch other, twice := seen[key]; {
		case !slices.Contains(Annotations(), name): // It may be a misspelt "enabled: false", so it must not pass unseen.
			err = fmt.Errorf("has an unknown name; the valid ones are %s followed by %s", cluster.AnnotationPrefix, strings.Join(config.AnnotationNames(), ", "))
		case suffix != "" && (name == AnnotationRescan || name == AnnotationPreview):
			err = errors.New("applies to the whole claim, so it takes no subPath")
		case misspelt[suffix] != "":
			err = fmt.Errorf("cannot name this subPath, which has an upper-case letter or a dot; write %s.%s", name, misspelt[suffix])
		case !applies:
			c.elsewhere = append(c.elsewhere, suffix)
		case twice && !strings.EqualFold(other, value):
			err = errors.New("appears twice, in different letter case")
		default:
			err = c.read(name, value, on)
		}
		seen[key] = value
		if err != nil && c.invalid == nil {
			c.invalid = &Verdict{
				State:  InvalidAnnotation,
				Cause:  fmt.Sprintf("the annotation %s: %s on %s %v", text.Quote(written), text.Quote(value), on, err),
				Remedy: fmt.Sprintf("Correct it, or remove it with `%s`.", on.unannotate(written)),
			}
		}
		byDepth[depth] = c
	}
	var merged options
	for _, depth := range slices.Sorted(maps.Keys(byDepth)) {
		merged = byDepth[depth].over(merged)
	}
	return merged
}

// read sets the option that one annotation names. Its error finishes a sentence that begins with the annotation.
func (c *options) read(name, value string, on object) (err error) {
	switch name {
	case AnnotationEnabled:
		c.enabled, err = parseSwitch(value)
	case AnnotationACL:
		c.acl, err = parseSwitch(value)
	case AnnotationGroup:
		c.group, err = config.ParseGroup(value)
	case AnnotationOwner:
		c.owner, err = config.ParseOwner(value)
		if err == nil && !c.owner.OfPod && on.kind == claimKind {
			c.owner, err = nil, errors.New("is a user ID, which is allowed only on the PersistentVolume "+
				"or in the agent's setting overrides; on a claim, use runAsUser")
		}
	case AnnotationMaintain:
		c.maintain, err = parseSwitch(value)
	case AnnotationActAsOwner:
		c.actAsOwner, err = parseSwitch(value)
	case AnnotationExclude:
		c.exclude, err = parseExclude(value)
	case AnnotationRule:
		var rule perms.Rule
		if rule.UnmarshalText([]byte(value)) != nil {
			return errors.New("is not Safe or Kubelet")
		}
		c.rule = &rule
	case AnnotationRescan:
		c.rescan, err = parseToken(value)
	case AnnotationPreview:
		c.preview, err = parseToken(value)
	}
	return err
}

func parseSwitch(value string) (*bool, error) {
	on := strings.EqualFold(value, "true")
	if !on && !strings.EqualFold(value, "false") {
		return nil, errors.New(`is not "true" or "false"`)
	}
	return &on, nil
}

func parseExclude(value string) ([]string, error) {
	if len(value) > cluster.MaxAnnotationValue {
		return nil, fmt.Errorf("is over the limit of %d bytes; use a glob, or the agent's setting exclude", cluster.MaxAnnotationValue)
	}
	patterns, err := config.ParseExclude(value)
	if slices.ContainsFunc(patterns, func(pattern string) bool { return text.Printable(pattern) != pattern }) {
		return nil, errors.New("has a line break or another control character in a name; separate names with commas")
	}
	return patterns, err
}

// parseToken takes any value that the record can repeat as it is.
func parseToken(value string) (string, error) {
	if len(value) > cluster.MaxAnnotationValue || text.Printable(value) != value {
		return "", fmt.Errorf("is not one line of text of at most %d bytes, such as the time", cluster.MaxAnnotationValue)
	}
	return value, nil
}
