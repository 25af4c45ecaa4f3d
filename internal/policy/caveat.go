package policy

import (
	"fmt"
	"slices"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Caveat returns the Warning for an annotation that cannot do what it asks, or for a pod that cannot start, if there is one.
// It is for any state that has no Warning of its own. The top is nil unless it has been probed.
func Caveat(r Request, top *Observation) (Verdict, bool) {
	f, d := r.inForce(), decide(r, top)
	if r.Pod.Helper || d.State == Disabled {
		return Verdict{}, false
	}
	annotated, onVolume := r.annotated(), r.onVolume()
	onClaim := readAnnotations(r.Claim.Annotations, r.claimObject(), r.SubPath, func(string) bool { return true })
	ignored := slices.DeleteFunc(onClaim.asked(), func(name string) bool {
		return r.CountsOnClaim(name) || slices.Contains(onVolume.asked(), name)
	})
	// Under fsGroupPolicy File, a shared volume is LeftToKubelet only for the time being.
	neverChanged := d.State == LeftToDriver || d.State == NotShared || d.State == LeftToKubelet && !r.Shared()

	switch finished := d.State == UpToDate; {
	case d.State == NoGroup && r.Shared() && r.namesUnmappedID() && !r.Pod.MappedIDsAssumed:
		return r.cannotStart(NoAccess), true
	case len(ignored) > 0:
		return r.notOnClaim(ignored[0]), true
	case neverChanged && len(annotated.asked()) > 0:
		return r.cannotAct(annotated.asked()[0], d.Cause), true
	case annotated.pin() != nil && r.kubeletOverrules(f, top):
		return r.cannotAct(AnnotationGroup, "kubelet gives the volume to the fsGroup of each pod that starts"), true
	case finished && r.lacksUser(f, goal{Target: d.Target}):
		return r.noSingleUser(f), true
	case finished && d.Target.ACL && top.DefaultACL == perms.ACLUnsupported && !d.Maintain:
		return r.withoutACLs(), true
	default:
		return Verdict{}, false
	}
}

// asked names the annotations that ask for a lasting change. A hand-over is what kubelet does anyway.
func (c choices) asked() (names []string) {
	for name, asks := range map[string]bool{
		AnnotationGroup: c.pin() != nil, AnnotationOwner: c.owner != nil, AnnotationMaintain: isTrue(c.maintain),
		AnnotationACL: isTrue(c.acl), AnnotationActAsOwner: isTrue(c.actAsOwner), AnnotationRule: c.rule != nil && *c.rule == perms.Kubelet,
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

func (r Request) cannotAct(name, why string) Verdict {
	return Verdict{State: InvalidAnnotation, Cause: fmt.Sprintf("the annotation %s has no effect, because %s", name, why), Remedy: "Remove it."}
}
