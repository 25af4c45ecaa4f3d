package audit

import (
	"cmp"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/config"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// examiner puts each mount of an inventory to the agent's own decision table.
type examiner struct {
	*inventory
	settings config.Settings

	findings []Finding
	// writers has an entry for each scope of the pods that write and have an fsGroup, whether or not it is among the findings.
	writers map[policy.Location][]Finding
	// byDriver and otherKinds count the mounts that are left out: the driver applies the group, or the volume is neither CSI nor NFS.
	byDriver, otherKinds int
}

func (e *examiner) examine(pod *cluster.Pod, claimName string) {
	claim := e.claims[types.NamespacedName{Namespace: pod.Namespace, Name: claimName}]
	if claim.Claim == nil {
		return
	}
	finding := Finding{Namespace: pod.Namespace, Pod: pod.Name, Claim: claimName, FSGroup: pod.FSGroup, Mode: e.settings.Mode}
	wantsGroup := pod.FSGroup != nil && len(pod.WritableMounts(claimName)) > 0
	switch volume := e.volumes[claim.Volume]; {
	case volume == nil:
		if claim.wantsMany && wantsGroup {
			finding.Kubelet, finding.State, finding.Cause = "unknown", policy.Pending, "the claim has no PersistentVolume yet"
			e.findings = append(e.findings, finding)
		}
	case volume.Driver == "":
		if wantsGroup {
			e.otherKinds++
		}
	default:
		finding.Volume, finding.StorageClass, finding.Driver = volume.Name, volume.StorageClass, volume.Driver
		e.examineBound(finding, policy.Request{
			Settings: &e.settings, Pod: pod, Claim: claim.Claim, Volume: volume, Namespace: e.namespaces[pod.Namespace],
			DriverPolicy:  cmp.Or(e.drivers[volume.Driver], cluster.DriverPolicy(nil)),
			MountReadOnly: volume.ReadOnly || e.readOnlyClaims[podClaim{pod, claimName}],
		})
	}
}

func (e *examiner) examineBound(finding Finding, r policy.Request) {
	wantsGroup := r.Pod.FSGroup != nil && !r.ReadOnly()
	finding.Kubelet, finding.Mode = r.KubeletSkip(), r.Mode()
	if finding.Kubelet == policy.NotSkipped && r.MountReadOnly {
		finding.Kubelet = policy.SkipReadOnly
	}
	leftToDriver := finding.Kubelet == policy.SkipDriversJob && policy.Decide(r, nil).State != policy.Pending
	if leftToDriver && wantsGroup {
		e.byDriver++
	}
	getsNoGroup := finding.Kubelet != policy.NotSkipped && !leftToDriver

	for _, subPath := range scopes(r.Pod, r.Claim.Name) {
		r.SubPath = subPath
		scope := finding.withPrediction(r)
		if scope.MayBeDenied && !wantsGroup {
			scope.Remedy = "If the pod is denied: " + r.Remedies(r.DenialByTop(usualTop(r)))[0].String()
		}
		matters := wantsGroup || scope.isAskedFor() || scope.MayBeDenied
		if getsNoGroup && matters {
			e.findings = append(e.findings, scope)
		}
		if wantsGroup {
			location := policy.LocationOf(r.Volume)
			e.writers[location] = append(e.writers[location], scope)
		}
	}
}

// withPrediction adds what the agent would decide for the request's scope.
func (f Finding) withPrediction(r policy.Request) Finding {
	d := predict(r)
	f.SubPath = r.SubPath
	f.State, f.Cause, f.Remedy = d.State, d.Cause, d.Remedy
	f.Pin, f.Owner = d.Pin(), d.Annotated.Owner
	f.Maintain, f.Override = d.Maintain, d.Override
	isLeft := d.State == policy.ReadOnly || d.State == policy.NoGroup || d.State == policy.LeftToDriver
	f.MayBeDenied = isLeft && r.MayBeDenied(d.State)
	return f
}

// isAskedFor reports whether a pin or an owner makes the scope the agent's concern, even without an fsGroup.
func (f Finding) isAskedFor() bool {
	namesID := f.Pin != nil || f.Owner != ""
	return namesID && f.State != policy.ReadOnly && f.State != policy.NoGroup
}

// wouldChange reports whether the agent would change the scope, given consent if it needs that.
func (f Finding) wouldChange() bool {
	return f.State == policy.WouldFix || f.State == policy.NeedsConsent
}

// scopes returns the pod's subPaths, or the one empty path of the volume's root.
func scopes(pod *cluster.Pod, claim string) []string {
	var paths []string
	for _, mount := range policy.SubPathScopes(pod, claim) {
		paths = append(paths, path.Clean(mount.SubPath))
	}
	if paths == nil {
		return []string{""}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// usualTop is a directory of root's that has data in it, and is not open to the pod.
func usualTop(r policy.Request) policy.Observation {
	top := perms.Top{Attrs: perms.Attrs{Mode: 0o755}, IsDir: true, HoldsData: true}
	if r.ReadOnly() {
		top.Mode = 0o700
	}
	return policy.Observation{Top: top}
}

// predict returns the agent's decision on the usualTop, worded for a reader who knows that the mount was not seen.
func predict(r policy.Request) policy.Decision {
	decision := policy.Decide(r, new(usualTop(r)))
	switch decision.State {
	case policy.Fixing, policy.WouldFix:
		decision.Verdict = policy.Verdict{State: policy.WouldFix, Cause: "nothing in the API stands against it"}
	case policy.NeedsConsent:
		decision.Cause = "it is " + r.StaticKind() + ", which needs consent unless it is empty and root's"
	case policy.Private:
		decision.Cause = "the subPath is .ssh or .gnupg, or lies below one"
	default:
	}
	return decision
}
