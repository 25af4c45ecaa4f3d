//go:build linux

package harness

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// StartJob creates a Job that may not fail even once, and returns its pod. The pod exits after its script.
func (c *Cluster) StartJob(spec PodSpec) *Pod {
	c.t.Helper()
	spec.Exit = true
	template := c.Build(spec)
	_, err := c.Client.BatchV1().Jobs(c.Namespace).Create(c.ctx(), &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{Name: template.Name},
		Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: template.Spec}},
	}, metav1.CreateOptions{})
	c.Must(err)
	var pods []*Pod
	c.Eventually("the Job's pod", func() error {
		pods = c.Pods("job-name=" + template.Name)
		return Unless(len(pods) > 0, "there is none")
	})
	return pods[0]
}

// RunJob is StartJob, and waits until the script has succeeded.
func (c *Cluster) RunJob(spec PodSpec) *Pod {
	c.t.Helper()
	pod := c.StartJob(spec)
	pod.AwaitSuccess()
	return pod
}
