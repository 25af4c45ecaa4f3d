package policy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// choices is what one source asks of a scope: an object's annotations, an entry
// of overrides, or the plain settings. Nil or empty leaves it to the next source.
type choices struct {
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

// over returns c, with other's choices where it has none.
func (c choices) over(other choices) choices {
	return choices{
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

func (c choices) pin() *uint32 {
	if c.group == nil || c.group.OfPod {
		return nil
	}
	return &c.group.ID
}

func (c choices) handsOver() bool { return c.group != nil && c.group.OfPod }

// inForce is what holds for a scope, once all sources are merged.
type inForce struct {
	choices
	mode      config.Mode
	consented bool
	// override names the entry of overrides that applies, if one does.
	override string
}

func (r Request) inForce() inForce {
	settings := r.Settings
	entry, name := r.matchOverride()
	f := inForce{mode: *cmp.Or(entry.Mode, &settings.Mode), override: name}
	f.choices = r.annotated().
		over(choices{acl: entry.ACL, maintain: entry.Maintain, actAsOwner: entry.ActAsOwner, group: entry.Group, owner: entry.Owner, rule: entry.Rule}).
		over(choices{maintain: &settings.Maintain, actAsOwner: &settings.ActAsOwner, rule: &settings.Rule})
	f.consented = !r.Static() || isTrue(f.enabled) || *cmp.Or(entry.StaticVolumes, &settings.StaticVolumes) == config.StaticFix
	if settings.Mode == config.ModeAudit {
		f.mode = config.ModeAudit
	}
	return f
}

// matchOverride returns the first entry of overrides that matches, or an empty one.
// Without a Namespace, no namespaceSelector matches.
func (r Request) matchOverride() (entry config.Override, name string) {
	allows := func(list []string, name string) bool {
		return list == nil || slices.Contains(list, strings.ToLower(name))
	}
	for i, entry := range r.Settings.Overrides {
		switch match := entry.Match; {
		case !allows(match.StorageClasses, r.Volume.StorageClass), !allows(match.Namespaces, r.Claim.Namespace), !allows(match.Drivers, r.Volume.Driver):
		case match.NamespaceSelector == nil, r.Namespace != nil && match.NamespaceSelector.Matches(r.Namespace.Labels):
			return entry, config.OverrideName(i)
		}
	}
	return config.Override{}, ""
}

// Mode returns the mode that holds for the scope.
func (r Request) Mode() config.Mode { return r.inForce().mode }

func isTrue(value *bool) bool  { return value != nil && *value }
func isFalse(value *bool) bool { return value != nil && !*value }
