//go:build linux

package harness

import (
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
)

// LoadPrograms gives every node an image of busybox with Debian's OpenSSH,
// PostgreSQL, git, make, rsync and GNU tar, and returns its name. Its users are root,
// postgres (999), ann (1000) and bob (1001). Call /usr/bin/tar by its path, since
// the shell prefers busybox's own.
func (c *Cluster) LoadPrograms() (image string) {
	c.t.Helper()
	image = "localhost/programs:test"
	_, err := run(c.ctx(), "", filepath.Join(c.Checkout, "test", "testbed", "programs.sh"), image)
	c.Must(err)
	return image
}

// WithPrograms returns an Edit that gives a pod the image of LoadPrograms.
func (c *Cluster) WithPrograms() func(*corev1.Pod) {
	c.t.Helper()
	image := c.LoadPrograms()
	return func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = image }
}

// LoadNonRootImage gives every node a busybox whose own user is 1000, and returns its name.
func (c *Cluster) LoadNonRootImage() (image string) {
	c.t.Helper()
	image, archive := "localhost/non-root:test", filepath.Join(c.t.TempDir(), "non-root.tar")
	_, err := c.Paste("RUN_AS=1000 " + quote(filepath.Join(c.Checkout, "test", "testbed", "mkimage.sh")) + " " + image + " sh >" + quote(archive))
	c.Must(err)
	_, err = c.testbedCommand("load", archive)
	c.Must(err)
	return image
}

// EnforcePodSecurity has the test's namespace refuse pods that do not meet a Pod Security Standard.
func (c *Cluster) EnforcePodSecurity(standard Standard) {
	c.t.Helper()
	c.Kubectl("label", "--overwrite", "namespace", c.Namespace, "pod-security.kubernetes.io/enforce="+string(standard))
}

// Standard is a Pod Security Standard.
type Standard string

// Baseline lets a pod run as root, and Restricted does not.
const (
	Baseline   Standard = "baseline"
	Restricted Standard = "restricted"
)

// MeetRestricted is an Edit that makes a pod meet that standard.
func MeetRestricted(pod *corev1.Pod) {
	pod.Spec.SecurityContext.RunAsNonRoot = new(true)
	pod.Spec.SecurityContext.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
}
