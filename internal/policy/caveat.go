package policy

import (
	"fmt"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Caveat returns the Warning for an annotation that cannot do what it asks, or for a pod that cannot start, if there is one.
// It is for any state that has no Warning of its own. The top is nil unless it has been probed.
func Caveat(r Request, top *Observation) (Verdict, bool) {
	e := evaluate(r, top)
	d := e.decision()
	if r.Pod.Helper || d.State == Disabled {
		return Verdict{}, false
	}
	asked, ignored := e.opts.annotated.asked(), r.ignoredOnClaim()
	cannotStart := r.namesUnmappedID() && !r.Pod.MappedIDsAssumed
	// Under fsGroupPolicy File, a shared volume is LeftToKubelet only until kubelet is done.
	kubeletsAlone := d.State == LeftToKubelet && !r.Shared()
	neverChanged := d.State == LeftToDriver || d.State == NotShared || kubeletsAlone
	finished := d.State == UpToDate
	lacksACLs := finished && d.Target.ACL && top.DefaultACL == perms.ACLUnsupported

	switch {
	case d.State == NoGroup && r.Shared() && cannotStart:
		return r.cannotStart(NoAccess), true
	case len(ignored) > 0:
		return r.notOnClaim(ignored[0]), true
	case neverChanged && len(asked) > 0:
		return cannotAct(asked[0], d.Cause), true
	case e.opts.annotated.pin() != nil && e.overruledGroup != nil:
		return cannotAct(AnnotationGroup, "kubelet gives the volume to the fsGroup of each pod that starts"), true
	case finished && e.lacksUser():
		return e.noSingleUser(), true
	case lacksACLs && !d.Maintain:
		return e.withoutACLs(), true
	default:
		return Verdict{}, false
	}
}

// ignoredOnClaim names the claim's annotations that ask for a change in vain: they do not count there, and the volume does not repeat them.
func (r Request) ignoredOnClaim() []string {
	onClaim := readAnnotations(r.Claim.Annotations, r.claimObject(), r.SubPath, anyName).asked()
	onVolume := r.onVolume().asked()
	return slices.DeleteFunc(onClaim, func(name string) bool { return r.CountsOnClaim(name) || slices.Contains(onVolume, name) })
}

// asked names the annotations that ask for a lasting change. A hand-over is what kubelet does anyway.
func (c options) asked() (names []string) {
	for name, asks := range map[string]bool{
		AnnotationGroup:      c.pin() != nil,
		AnnotationOwner:      c.owner != nil,
		AnnotationMaintain:   isTrue(c.maintain),
		AnnotationACL:        isTrue(c.acl),
		AnnotationActAsOwner: isTrue(c.actAsOwner),
		AnnotationRule:       c.rule != nil && *c.rule == perms.Kubelet,
	} {
		if asks {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (r Request) notOnClaim(name string) Verdict {
	why := "the agent's setting claimAnnotations does not list it"
	if name == AnnotationActAsOwner {
		why = "only an admin may ask for it"
	} else if r.Static() {
		why = "this is " + r.StaticKind()
	}
	return Verdict{
		State:  InvalidAnnotation,
		Cause:  fmt.Sprintf("the annotation %s has no effect on the claim, because %s", name, why),
		Remedy: fmt.Sprintf("Remove it, or have an admin set it on %s.", r.volumeObject()),
	}
}

func cannotAct(name, why string) Verdict {
	return Verdict{State: InvalidAnnotation, Cause: fmt.Sprintf("the annotation %s has no effect, because %s", name, why), Remedy: "Remove it."}
}
