package cluster

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// HelperLabel is "true" on the short-lived pods that the kubectl plugin starts to get a claim mounted.
const HelperLabel = AnnotationPrefix + "helper"

// ExplainLabel is "true" on those of them that only look at a path, for the plugin's explain.
const ExplainLabel = AnnotationPrefix + "explain"

// DefaultMappedIDs is the default of kubelet's setting idsPerPod.
const DefaultMappedIDs = 1 << 16

// Pod is what the agent keeps of a pod.
type Pod struct {
	UID             types.UID
	Namespace, Name string
	// Helper says that the pod has the HelperLabel. It only lends its mount to work that was asked
	// for: its start causes no pass, and its group and user are never given to a volume.
	Helper bool
	// OnlyLooks says that it is a helper with the ExplainLabel. No pass runs through its mount.
	OnlyLooks bool

	FSGroup *uint32
	// ChangeAlways and OnRootMismatch say that fsGroupChangePolicy is set, and to which.
	ChangeAlways, OnRootMismatch bool
	// RunsOn says that its containers are restarted when they end, unlike a Job's.
	RunsOn bool
	// Groups are those of every container: fsGroup and supplementalGroups.
	Groups []uint32
	// MappedIDs is how many IDs, from 0, its user namespace maps. It is 0 unless hostUsers is false.
	MappedIDs uint32
	// MappedIDsAssumed says that the agent has looked for kubelet's record of that number, and has yet to find one.
	MappedIDsAssumed bool

	// Mounts are the volumeMounts that have a claim behind them.
	Mounts []ClaimMount
	// Inline names the CSI and NFS volumes that the pod describes itself.
	Inline []string
	// MigratedInline says that it describes a cloud volume itself, which kubelet
	// mounts under the name of a PersistentVolume that does not exist.
	MigratedInline bool

	// Admitted says that kubelet has made the pod's directory, under its UID.
	Admitted bool
	// Starting says that kubelet may have volumes still to mount.
	Starting bool
	// SandboxReady is zero until the pod has a sandbox.
	SandboxReady time.Time
	// Ended says that the pod is deleted or has terminated, so that kubelet
	// is about to unmount its volumes.
	Ended bool
	// Failed says that it has ended with a container's error, and is not being deleted.
	Failed bool
}

// NewPod strips a pod to what the agent uses.
func NewPod(pod *corev1.Pod) *Pod {
	security := podSecurity(pod)
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	changePolicy := ptr.Deref(security.FSGroupChangePolicy, "")
	stripped := &Pod{
		UID:            pod.UID,
		Namespace:      pod.Namespace,
		Name:           pod.Name,
		Helper:         isHelper(pod),
		OnlyLooks:      isHelper(pod) && pod.Labels[ExplainLabel] == "true",
		FSGroup:        id(security.FSGroup),
		ChangeAlways:   changePolicy == corev1.FSGroupChangeAlways,
		OnRootMismatch: changePolicy == corev1.FSGroupChangeOnRootMismatch,
		RunsOn:         pod.Spec.RestartPolicy == corev1.RestartPolicyAlways,
		Mounts:         claimMounts(pod),
		Admitted:       pod.Status.StartTime != nil && !mirror,
		Starting:       pod.Status.Phase == corev1.PodPending,
		Ended:          hasEnded(pod),
		Failed:         hasFailed(pod),
	}
	if hasUserNamespace(pod) {
		stripped.MappedIDs = DefaultMappedIDs
	}
	if stripped.FSGroup != nil {
		stripped.Groups = append(stripped.Groups, *stripped.FSGroup)
	}
	stripped.Groups = append(stripped.Groups, ids(security.SupplementalGroups)...)
	for _, volume := range pod.Spec.Volumes {
		if volume.CSI != nil || volume.NFS != nil {
			stripped.Inline = append(stripped.Inline, volume.Name)
		}
		if isMigrated(volume.VolumeSource) {
			stripped.MigratedInline = true
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReadyToStartContainers && condition.Status == corev1.ConditionTrue {
			stripped.SandboxReady = condition.LastTransitionTime.Time
		}
	}
	return stripped
}

func isHelper(pod *corev1.Pod) bool { return pod.Labels[HelperLabel] == "true" }

func hasUserNamespace(pod *corev1.Pod) bool { return !ptr.Deref(pod.Spec.HostUsers, true) }

func podSecurity(pod *corev1.Pod) *corev1.PodSecurityContext {
	return cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
}

// isMigrated reports whether a volume is of an in-tree plugin that kubelet hands to a CSI driver.
func isMigrated(v corev1.VolumeSource) bool {
	switch {
	case v.AWSElasticBlockStore != nil, v.AzureDisk != nil, v.AzureFile != nil, v.GCEPersistentDisk != nil:
		return true
	case v.Cinder != nil, v.PortworxVolume != nil, v.VsphereVolume != nil:
		return true
	default:
		return false
	}
}

// Claims names the claims that the pod's containers mount, each once.
func (p *Pod) Claims() []string { return p.firstClaims(len(p.Mounts)) }

func (p *Pod) firstClaims(limit int) []string {
	var claims []string
	for _, mount := range p.Mounts {
		if len(claims) < limit && !slices.Contains(claims, mount.Claim) {
			claims = append(claims, mount.Claim)
		}
	}
	return claims
}

// WritableMounts returns the pod's mounts of a claim that are not read-only.
func (p *Pod) WritableMounts(claim string) []ClaimMount {
	var writable []ClaimMount
	for _, mount := range p.Mounts {
		if mount.Claim == claim && !mount.ReadOnly {
			writable = append(writable, mount)
		}
	}
	return writable
}

// specContainers leaves out ephemeral containers. A debugger that mounts the whole
// volume, or runs as another user, must not change what the pod asks of the agent.
func specContainers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

// id narrows a user or group ID, which the API keeps within 31 bits.
func id(value *int64) *uint32 {
	if value == nil {
		return nil
	}
	return new(uint32(*value))
}

func ids(values []int64) (narrowed []uint32) {
	for _, value := range values {
		narrowed = append(narrowed, uint32(value))
	}
	return narrowed
}
