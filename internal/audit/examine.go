package audit

import (
	"cmp"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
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

	findings             []Finding
	users                map[storage][]user
	byDriver, otherKinds int
}

func (e *examiner) examine(pod *cluster.Pod, claimName string) {
	claim := e.claims[types.NamespacedName{Namespace: pod.Namespace, Name: claimName}]
	writes := func(mount cluster.ClaimMount) bool { return mount.Claim == claimName && !mount.ReadOnly }
	if claim.Claim == nil || !slices.ContainsFunc(pod.Mounts, writes) {
		return
	}
	finding := Finding{Namespace: pod.Namespace, Pod: pod.Name, Claim: claimName, FSGroup: pod.FSGroup}
	switch volume := e.volumes[claim.Volume]; {
	case volume == nil:
		if claim.wantsMany && pod.FSGroup != nil {
			finding.Kubelet, finding.State, finding.Cause = "unknown", policy.Pending, "the claim has no PersistentVolume yet"
			e.findings = append(e.findings, finding)
		}
	case volume.Driver == "":
		if pod.FSGroup != nil {
			e.otherKinds++
		}
	default:
		finding.Volume, finding.Driver = volume.Name, volume.Driver
		e.examineBound(finding, policy.Request{
			Settings: &e.settings, Pod: pod, Claim: claim.Claim, Volume: volume,
			DriverPolicy: cmp.Or(e.drivers[volume.Driver], cluster.DriverPolicy(nil)),
		})
	}
}

func (e *examiner) examineBound(finding Finding, r policy.Request) {
	today := withoutAgent(r)
	if target := policy.Decide(r, nil).Target; target.Pinned {
		finding.Pin = &target.Group
	}
	if today == policy.ReadOnly || today == policy.NoGroup && finding.Pin == nil {
		return
	}
	skipped := today != policy.LeftToKubelet
	if today == policy.LeftToDriver && driverApplies(r) && policy.Decide(r, nil).State != policy.Pending {
		skipped = false
		e.byDriver++
	}
	for _, r.SubPath = range scopes(r.Pod, r.Claim.Name) {
		verdict := predict(r)
		finding.SubPath, finding.Kubelet = r.SubPath, whySkipped(r)
		finding.State, finding.Cause, finding.Remedy = verdict.State, verdict.Cause, verdict.Remedy
		if skipped {
			e.findings = append(e.findings, finding)
		}
		if r.Pod.FSGroup != nil {
			key := storageOf(r.Volume)
			e.users[key] = append(e.users[key], user{Finding: finding, kubeletWalks: today == policy.LeftToKubelet})
		}
	}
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

// withoutAgent is the state when no setting and no annotation has a say, which
// leaves only what kubelet and the driver do.
func withoutAgent(r policy.Request) policy.State {
	claim, volume := *r.Claim, *r.Volume
	claim.Annotations, volume.Annotations = nil, nil
	r.Settings, r.Claim, r.Volume = &config.Settings{}, &claim, &volume
	return policy.Decide(r, nil).State
}

// driverApplies tells a driver that sets the group from one that only says None.
func driverApplies(r policy.Request) bool {
	r.DriverPolicy = storagev1.FileFSGroupPolicy
	return withoutAgent(r) == policy.LeftToDriver
}

// predict supposes the usual case where the answer needs the mount: a directory
// of root's that has data in it.
func predict(r policy.Request) policy.Verdict {
	usual := perms.Top{Attrs: perms.Attrs{Mode: 0o755}, IsDir: true, HoldsData: true}
	verdict := policy.Decide(r, &policy.Sight{Top: usual}).Verdict
	switch verdict.State {
	case policy.Fixing, policy.WouldFix:
		return policy.Verdict{State: policy.WouldFix, Cause: "nothing in the API stands against it"}
	case policy.NeedsConsent:
		verdict.Cause = "it is a static volume, which needs consent unless it is empty and root's"
	case policy.Private:
		verdict.Cause = "the subPath has a private name in it, so it is left unless it is empty"
	default:
	}
	return verdict
}

func whySkipped(r policy.Request) string {
	has := func(mode corev1.PersistentVolumeAccessMode) bool { return slices.Contains(r.Volume.AccessModes, mode) }
	switch {
	case r.Pod.FSGroup == nil:
		return "no fsGroup"
	case r.Volume.Driver == cluster.NFSDriver:
		return "in-tree NFS"
	case driverApplies(r):
		return "the driver's job"
	case r.DriverPolicy == storagev1.NoneFSGroupPolicy:
		return "fsGroupPolicy None"
	case !has(corev1.ReadWriteOnce) && !has(corev1.ReadWriteOncePod):
		return "not ReadWriteOnce"
	default:
		return "no fsType"
	}
}
