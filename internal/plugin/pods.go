package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
	"github.com/rwx-fsgroup/rwx-fsgroup/internal/policy"
)

func (s *session) pod(ctx context.Context, arg string) (*corev1.Pod, error) {
	name, err := objectName(arg, "pod", "pods", "po")
	if err != nil {
		return nil, err
	}
	pod, err := s.core.Pods(s.namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, failed("read pod "+s.namespace+"/"+name, err)
	}
	return pod, nil
}

// writer is a running pod that mounts a claim writable.
type writer struct {
	*cluster.Pod
	object *corev1.Pod
}

// writers lists those of a claim on all nodes, without the plugin's own helpers.
func (s *session) writers(ctx context.Context, c claim) ([]writer, error) {
	pods, err := s.core.Pods(c.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running"})
	if err != nil {
		return nil, failed("list the pods in "+c.Namespace, err)
	}
	var writers []writer
	for i := range pods.Items {
		pod := cluster.NewPod(&pods.Items[i])
		if !pod.Ended && !pod.Helper && len(pod.WritableMounts(c.Name)) > 0 {
			writers = append(writers, writer{pod, &pods.Items[i]})
		}
	}
	return writers, nil
}

// scopes returns the subPaths that the agent fixes for the pod, with the empty one for the whole volume.
// One is missing, and allKnown is false, if its subPathExpr takes a value from a ConfigMap or a Secret.
func (w writer) scopes(claim string) (subPaths []string, allKnown bool) {
	scopes := policy.SubPathScopes(w.Pod, claim)
	if len(scopes) == 0 {
		return []string{""}, true
	}
	allKnown = true
	for _, mount := range claimMountsOf(w.object, containersOf(w.object)) {
		isScope := func(m cluster.ClaimMount) bool { return m.Container == mount.Container && m.Index == mount.Index }
		if !slices.ContainsFunc(scopes, isScope) {
			continue
		}
		if subPath, err := mount.expandedSubPath(); err == nil {
			subPaths = append(subPaths, subPath)
		} else {
			allKnown = false
		}
	}
	return subPaths, allKnown
}

// writesWholeVolume reports whether a pod has a writable mount of a claim without a subPath.
func writesWholeVolume(pod *cluster.Pod, claim string) bool {
	return slices.ContainsFunc(pod.WritableMounts(claim), func(m cluster.ClaimMount) bool { return m.SubPath == "" })
}

func containerStatus(pod *corev1.Pod, name string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if status.Name == name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}
