package plugin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podOf takes a pod's name, or a workload as kubectl logs does.
func (s *session) podOf(ctx context.Context, arg string) (*corev1.Pod, error) {
	kind, _, _ := strings.Cut(strings.ToLower(arg), "/")
	for _, workload := range []struct {
		api   string
		names []string // The kind, its resource, and other ways to write it.
	}{
		{"/apis/batch/v1", []string{"job", "jobs", "job.batch"}},
		{"/apis/apps/v1", []string{"deployment", "deployments", "deploy", "deployment.apps"}},
		{"/apis/apps/v1", []string{"statefulset", "statefulsets", "sts", "statefulset.apps"}},
	} {
		if strings.Contains(arg, "/") && slices.Contains(workload.names, kind) {
			name, err := objectName(arg, workload.names...)
			if err != nil {
				return nil, err
			}
			return s.podOfWorkload(ctx, workload.names[0]+" "+s.namespace+"/"+name, workload.api, "namespaces", s.namespace, workload.names[1], name)
		}
	}
	return s.pod(ctx, arg)
}

// podOfWorkload returns the newest of the pods that are in trouble, or else of all.
func (s *session) podOfWorkload(ctx context.Context, what string, apiPath ...string) (*corev1.Pod, error) {
	var workload struct {
		Spec struct{ Selector *metav1.LabelSelector }
	}
	result := s.core.RESTClient().Get().AbsPath(apiPath...).SetHeader("Accept", "application/json").Do(ctx)
	raw, _ := result.Raw()
	if err := cmp.Or(result.Error(), json.Unmarshal(raw, &workload)); err != nil {
		return nil, failed("read "+what, err)
	}
	selector, err := metav1.LabelSelectorAsSelector(workload.Spec.Selector)
	if err != nil || workload.Spec.Selector == nil {
		return nil, fmt.Errorf("%s has no valid selector: name one of its pods", what)
	}
	pods, err := s.core.Pods(s.namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, failed("list the pods of "+what, err)
	}
	if len(pods.Items) == 0 {
		return nil, fmt.Errorf("%s has no pod. A Job under restartPolicy OnFailure deletes its pod when it gives up", what)
	}
	candidates := pods.Items
	if troubled := slices.DeleteFunc(slices.Clone(candidates), isHealthy); len(troubled) > 0 {
		candidates = troubled
	}
	newest := slices.MaxFunc(candidates, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return &newest, nil
}

// isHealthy reports whether a pod is ready, has succeeded, or is being deleted anyway.
func isHealthy(pod corev1.Pod) bool {
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	return pod.Status.Phase == corev1.PodSucceeded || pod.DeletionTimestamp != nil || slices.ContainsFunc(pod.Status.Conditions, isReady)
}
