//go:build linux

package harness

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Can ends the test unless the script succeeds in the pod.
func (p *Pod) Can(script string) {
	p.c.t.Helper()
	_, err := p.Exec(script)
	p.c.Must(err)
}

// Cannot ends the test unless the script fails in the pod for want of permission.
func (p *Pod) Cannot(script string) {
	p.c.t.Helper()
	_, err := p.Exec(script)
	p.c.Must(Unless(err != nil && strings.Contains(err.Error(), "Permission denied"), "%s in %s: want Permission denied; got %v", script, p.Name, err))
}

// WantNoWarning fails the test if the agent has sent the pod one.
func (p *Pod) WantNoWarning() {
	p.c.t.Helper()
	if warnings := p.Events().Warnings(); len(warnings) > 0 {
		p.c.t.Errorf("%s was warned: %s", p.Name, warnings)
	}
}

// InGroups is an Edit that sets a pod's supplementalGroups.
func InGroups(groups ...int64) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.SecurityContext.SupplementalGroups = groups }
}

// AsRoot is an Edit that runs a pod as user 0 and group 0.
func AsRoot(pod *corev1.Pod) {
	pod.Spec.SecurityContext.RunAsUser, pod.Spec.SecurityContext.RunAsGroup = new(int64(0)), new(int64(0))
}

// NoRunAsGroup is an Edit that leaves a pod's primary group to the runtime, which chooses 0.
func NoRunAsGroup(pod *corev1.Pod) { pod.Spec.SecurityContext.RunAsGroup = nil }
