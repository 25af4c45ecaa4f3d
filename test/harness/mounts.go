//go:build linux

package harness

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// PodsDir is kubelet's pods directory, as a node sees it.
const PodsDir = "/var/lib/kubelet/pods"

// MountPoint is where the node mounts one of the pod's CSI volumes.
func (p *Pod) MountPoint(v *Volume) string {
	return filepath.Join(PodsDir, string(p.UID), "volumes", "kubernetes.io~csi", v.PV, "mount")
}

// Inside runs work on a thread that has the node's mounts, where it can mount
// and unmount as a driver does.
func (n Node) Inside(work func() error) {
	n.c.t.Helper()
	record, err := os.ReadFile(filepath.Join(n.c.State, n.Name, "pid"))
	n.c.Must(err)
	pid, _, _ := strings.Cut(string(record), " ")
	namespace, err := os.Open("/proc/" + pid + "/ns/mnt")
	n.c.Must(err)
	defer namespace.Close()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // For good, so that the thread ends with the goroutine.
		err := errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS))
		if err == nil {
			err = work()
		}
		result <- err
	}()
	n.c.Must(<-result)
}

// NeverStart is an Edit for a pod that kubelet mounts the volumes of, and then
// never starts, as it waits for a ConfigMap. Such a pod costs little.
func NeverStart(pod *corev1.Pod) {
	const name = "never-there"
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}},
	}})
	main := &pod.Spec.Containers[0]
	main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
}

// MountAll mounts each volume whole, at the name of its claim.
func MountAll(volumes ...*Volume) []Mount {
	mounts := make([]Mount, len(volumes))
	for i, v := range volumes {
		mounts[i] = v.At("/" + v.Claim)
	}
	return mounts
}
