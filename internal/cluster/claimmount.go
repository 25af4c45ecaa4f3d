package cluster

import (
	"cmp"
	"hash/fnv"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// ClaimMount is one container's mount of a claim.
type ClaimMount struct {
	Claim     string
	Container string
	Index     int // In the container's volumeMounts.
	// SubPath is the subPath or subPathExpr as written, and empty for the whole volume.
	SubPath string
	// Variables is a hash of the values that go into a subPathExpr. Two mounts that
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

// claimsByVolume returns the claim behind each of a pod's volumes that has one, by the volume's name.
func claimsByVolume(pod *corev1.Pod) map[string]corev1.PersistentVolumeClaimVolumeSource {
	claims := map[string]corev1.PersistentVolumeClaimVolumeSource{}
	for _, volume := range pod.Spec.Volumes {
		switch {
		case volume.PersistentVolumeClaim != nil:
			claims[volume.Name] = *volume.PersistentVolumeClaim
		case volume.Ephemeral != nil:
			claims[volume.Name] = corev1.PersistentVolumeClaimVolumeSource{ClaimName: pod.Name + "-" + volume.Name}
		}
	}
	return claims
}

func claimMounts(pod *corev1.Pod) []ClaimMount {
	claims, security := claimsByVolume(pod), podSecurity(pod)
	var mounts []ClaimMount
	for position, container := range specContainers(pod) {
		own := cmp.Or(container.SecurityContext, &corev1.SecurityContext{})
		status, done := containerStatus(pod, &container)
		reported := reportedUser(status)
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
				Variables: hashVariables(mount.SubPathExpr, &container),
				ReadOnly:  claim.ReadOnly || mount.ReadOnly,
				User:      id(cmp.Or(own.RunAsUser, security.RunAsUser)),
				Group:     id(cmp.Or(own.RunAsGroup, security.RunAsGroup)),
				Reported:  reported,
				NonRoot:   ptr.Deref(cmp.Or(own.RunAsNonRoot, security.RunAsNonRoot), false),
				Init:      position < len(pod.Spec.InitContainers),
				Done:      done,
			})
		}
	}
	return mounts
}

// containerStatus also reports whether the container is an init container that has completed.
func containerStatus(pod *corev1.Pod, container *corev1.Container) (_ corev1.ContainerStatus, done bool) {
	named := func(status corev1.ContainerStatus) bool { return status.Name == container.Name }
	if i := slices.IndexFunc(pod.Status.InitContainerStatuses, named); i >= 0 {
		status := pod.Status.InitContainerStatuses[i]
		sidecar := ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
		succeeded := status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
		return status, succeeded && !sidecar
	}
	if i := slices.IndexFunc(pod.Status.ContainerStatuses, named); i >= 0 {
		return pod.Status.ContainerStatuses[i], false
	}
	return corev1.ContainerStatus{}, false
}

// reportedUser returns whom a container runs as, or nil if its status does not say.
func reportedUser(status corev1.ContainerStatus) *ContainerUser {
	if status.User == nil || status.User.Linux == nil {
		return nil
	}
	user := status.User.Linux
	return &ContainerUser{UID: uint32(user.UID), GID: uint32(user.GID), Groups: ids(user.SupplementalGroups)}
}

// hashVariables hashes all that can decide the value of a subPathExpr: the container's
// envFrom, and the variables that the expression refers to, directly or through others.
func hashVariables(expr string, container *corev1.Container) uint64 {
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
