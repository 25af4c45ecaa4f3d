package policy

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// options holds what one source asks of a scope: an object's annotations, an entry
// of overrides, or the plain settings. Nil or empty leaves it to the next source.
type options struct {
	enabled, acl, maintain, actAsOwner *bool
	group                              *config.Group
	owner                              *config.Owner
	rule                               *perms.Rule
	rescan, preview                    string
	// exclude adds up over all sources.
	exclude []string
	// elsewhere holds the suffixes of the annotations that are for other subPaths.
	elsewhere []string
	// invalid is the verdict on the first annotation that cannot be read.
	invalid *Verdict
}

// over returns c, with other's options where it has none.
func (c options) over(other options) options {
	return options{
		enabled:    cmp.Or(c.enabled, other.enabled),
		acl:        cmp.Or(c.acl, other.acl),
		maintain:   cmp.Or(c.maintain, other.maintain),
		actAsOwner: cmp.Or(c.actAsOwner, other.actAsOwner),
		group:      cmp.Or(c.group, other.group),
		owner:      cmp.Or(c.owner, other.owner),
		rule:       cmp.Or(c.rule, other.rule),
		rescan:     cmp.Or(c.rescan, other.rescan),
		preview:    cmp.Or(c.preview, other.preview),
		exclude:    slices.Concat(c.exclude, other.exclude),
		elsewhere:  slices.Concat(c.elsewhere, other.elsewhere),
		invalid:    cmp.Or(c.invalid, other.invalid),
	}
}

// pin returns the group ID that the scope is pinned to, or nil.
func (c options) pin() *uint32 {
	if c.group == nil || c.group.OfPod {
		return nil
	}
	return &c.group.ID
}

// handsOver reports whether the group is "fsGroup": the scope goes to the group of each pod that starts.
func (c options) handsOver() bool { return c.group != nil && c.group.OfPod }

// ownerID returns the owner if it is given as a user ID, and not as runAsUser.
func (c options) ownerID() *uint32 {
	if c.owner == nil || c.owner.OfPod {
		return nil
	}
	return &c.owner.ID
}

// sets reports whether c's value for an annotation hides that of the next source. That of exclude never does: they add up.
func (c options) sets(annotation string) bool {
	switch annotation {
	case AnnotationEnabled:
		return c.enabled != nil
	case AnnotationGroup:
		return c.group != nil
	case AnnotationOwner:
		return c.owner != nil
	case AnnotationACL:
		return c.acl != nil
	case AnnotationMaintain:
		return c.maintain != nil
	case AnnotationRule:
		return c.rule != nil
	case AnnotationActAsOwner:
		return c.actAsOwner != nil
	case AnnotationRescan:
		return c.rescan != ""
	case AnnotationPreview:
		return c.preview != ""
	default:
		return false
	}
}

// effectiveOptions is what holds for a scope: its annotations, over the matching override, over the plain settings.
type effectiveOptions struct {
	options
	// annotated is the part that comes from annotations.
	annotated options
	mode      config.Mode
	// consented says that the volume is not static, or that an admin has allowed changes to it.
	consented bool
	// override names the entry of overrides that applies, if one does.
	override string
}

// sourceOf names, for a message, where the group or the owner was set.
func (o effectiveOptions) sourceOf(annotation string) string {
	if o.annotated.sets(annotation) {
		return "the annotation " + annotation
	}
	return "the agent's setting " + o.override
}

func (r Request) effective() effectiveOptions {
	settings := r.Settings
	entry, name := r.matchOverride()
	fromOverride := options{acl: entry.ACL, maintain: entry.Maintain, actAsOwner: entry.ActAsOwner, group: entry.Group, owner: entry.Owner, rule: entry.Rule}
	fromSettings := options{maintain: &settings.Maintain, actAsOwner: &settings.ActAsOwner, rule: &settings.Rule}

	opts := effectiveOptions{annotated: r.annotated(), mode: ptr.Deref(entry.Mode, settings.Mode), override: name}
	opts.options = opts.annotated.over(fromOverride).over(fromSettings)
	fixesStatic := ptr.Deref(entry.StaticVolumes, settings.StaticVolumes) == config.StaticFix
	opts.consented = !r.Static() || isTrue(opts.enabled) || fixesStatic
	if settings.Mode == config.ModeAudit { // No override can lift it.
		opts.mode = config.ModeAudit
	}
	return opts
}

// matchOverride returns the first entry of overrides that matches, or an empty one.
// Without a Namespace, no namespaceSelector matches.
func (r Request) matchOverride() (entry config.Override, name string) {
	allows := func(list []string, name string) bool {
		return list == nil || slices.Contains(list, strings.ToLower(name))
	}
	for i, entry := range r.Settings.Overrides {
		match := entry.Match
		namesMatch := allows(match.StorageClasses, r.Volume.StorageClass) &&
			allows(match.Namespaces, r.Claim.Namespace) &&
			allows(match.Drivers, r.Volume.Driver)
		labelsMatch := match.NamespaceSelector == nil || r.Namespace != nil && match.NamespaceSelector.Matches(r.Namespace.Labels)
		if namesMatch && labelsMatch {
			return entry, config.OverrideName(i)
		}
	}
	return config.Override{}, ""
}

// Mode returns the mode that holds for the scope.
func (r Request) Mode() config.Mode { return r.effective().mode }

func isTrue(value *bool) bool  { return value != nil && *value }
func isFalse(value *bool) bool { return value != nil && !*value }
