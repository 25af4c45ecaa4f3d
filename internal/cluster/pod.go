package cluster

import (
	"cmp"
	"hash/fnv"
	"path"
	"slices"
	"strings"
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

// Pod is the little that the agent keeps of a pod.
type Pod struct {
	UID             types.UID
	Namespace, Name string
	// Helper says that the pod has the HelperLabel. It is never a start, a
	// bystander, or a source of a group or an owner.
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
	// Ended says that the pod is deleted or has run its course, so that kubelet
	// is about to unmount its volumes.
	Ended bool
	// Failed says that it has ended with a container's error, and is not being deleted.
	Failed bool
}

// ClaimMount is one container's mount of a claim.
type ClaimMount struct {
	Claim     string
	Container string
	Index     int // In the container's volumeMounts.
	// SubPath is the subPath or subPathExpr as written, and empty for the whole volume.
	SubPath string
	// Variables stands for the values that go into a subPathExpr. Two mounts that
	// agree in SubPath and in this show the same directory.
	Variables uint64
	// ReadOnly is set by the volumeMount or by the reference to the claim.
	ReadOnly bool
	// User and Group are the container's, where the pod rather than the image sets them.
	User, Group *uint32
	// Reported is nil until the runtime has said whom the container runs as.
	Reported *ContainerUser
	// NonRoot says that runAsNonRoot holds for the container.
	NonRoot bool
	// Init says that it is an init container or a sidecar, and Done that it has completed.
	Init, Done bool
	// Asked says that the gate has had the runtime's request to create the container.
	Asked bool
}

// ContainerUser is the identity that the runtime has given a container, with the groups that its image adds.
type ContainerUser struct {
	UID, GID uint32
	Groups   []uint32
}

// NewPod strips a pod to what the agent uses.
func NewPod(pod *corev1.Pod) *Pod {
	security := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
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
		Mounts:         claimMounts(pod, security),
		Admitted:       pod.Status.StartTime != nil && !mirror,
		Starting:       pod.Status.Phase == corev1.PodPending,
		Ended:          hasEnded(pod),
		Failed:         hasFailed(pod),
	}
	if !ptr.Deref(pod.Spec.HostUsers, true) {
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
		if v := volume; v.AWSElasticBlockStore != nil || v.AzureDisk != nil || v.AzureFile != nil || v.Cinder != nil ||
			v.GCEPersistentDisk != nil || v.PortworxVolume != nil || v.VsphereVolume != nil {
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

func claimMounts(pod *corev1.Pod, security *corev1.PodSecurityContext) []ClaimMount {
	claims := map[string]corev1.PersistentVolumeClaimVolumeSource{}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			claims[volume.Name] = *volume.PersistentVolumeClaim
		case volume.Ephemeral != nil:
			claims[volume.Name] = corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name + "-" + volume.Name}
		}
	}

	var mounts []ClaimMount
	for place, container := range specContainers(pod) {
		own := cmp.Or(container.SecurityContext, &corev1.SecurityContext{})
		status, done := containerStatus(pod, container.Name)
		var reported *ContainerUser
		if status.User != nil && status.User.Linux != nil {
			user := status.User.Linux
			reported = &ContainerUser{UID: *id(&user.UID), GID: *id(&user.GID), Groups: ids(user.SupplementalGroups)}
		}
		for index, mount := range container.VolumeMounts {
			claim, ok := claims[mount.Name]
			if !ok {
				continue
			}
			subPath := cmp.Or(mount.SubPathExpr, mount.SubPath)
			if path.Clean(subPath) == "." {
				subPath = ""
			}
			mounts = append(mounts, ClaimMount{
				Claim:     claim.ClaimName,
				Container: container.Name,
				Index:     index,
				SubPath:   subPath,
				Variables: variablesOf(mount.SubPathExpr, &container),
				ReadOnly:  claim.ReadOnly || mount.ReadOnly,
				User:      id(cmp.Or(own.RunAsUser, security.RunAsUser)),
				Group:     id(cmp.Or(own.RunAsGroup, security.RunAsGroup)),
				Reported:  reported,
				NonRoot:   ptr.Deref(cmp.Or(own.RunAsNonRoot, security.RunAsNonRoot), false),
				Init:      place < len(pod.Spec.InitContainers),
				Done:      done,
			})
		}
	}
	return mounts
}

// specContainers leaves out ephemeral containers. A debugger that mounts the whole
// volume, or runs as another user, must not change what the pod asks of the agent.
func specContainers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

func variablesOf(expr string, container *corev1.Container) uint64 {
	if expr == "" {
		return 0
	}
	sum := fnv.New64a()
	for _, source := range container.EnvFrom {
		sum.Write([]byte(source.String()))
	}
	for _, variable := range slices.Backward(container.Env) {
		if strings.Contains(expr, "$("+variable.Name+")") {
			sum.Write([]byte(variable.String()))
			expr += variable.Value // It may refer to earlier ones.
		}
	}
	return sum.Sum64()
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
		narrowed = append(narrowed, *id(&value))
	}
	return narrowed
}
