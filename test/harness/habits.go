//go:build linux

package harness

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Habits makes the test driver treat a volume as a real driver would. Modes are in octal.
type Habits struct {
	// MountPermissions is given to the top just after each mount for a pod, as by csi-driver-nfs.
	MountPermissions string
	// AttachPermissions is given to the top when no node had the volume and one takes it, as by Longhorn: "0777".
	AttachPermissions string
}

// addTo adds them to a class's parameters or a volume's attributes.
func (h Habits) addTo(attributes map[string]string) map[string]string {
	for key, mode := range map[string]string{"mountPermissions": h.MountPermissions, "attachPermissions": h.AttachPermissions} {
		if mode != "" {
			attributes[key] = mode
		}
	}
	return attributes
}

const mountNameAttribute = "mountname"

// WithHandle is an EditPV that gives the volume any handle, and names its
// directory in an attribute instead, as FSx for Lustre does.
func WithHandle(handle string) func(*corev1.PersistentVolume) {
	return func(pv *corev1.PersistentVolume) {
		csi := pv.Spec.CSI
		csi.VolumeAttributes[mountNameAttribute], csi.VolumeHandle = csi.VolumeHandle, handle
	}
}

// Provision is Volume with the test as the provisioner: the PV is made for the
// claim and named pvc-UID, and the spec's EditPV then has the last word.
func (c *Cluster) Provision(spec VolumeSpec) *Volume {
	c.t.Helper()
	spec = spec.withDefaults()
	class := c.Namespace // No such class exists, so nothing else provisions or binds the claim.
	claim := c.newClaim(spec)
	claim.Spec.StorageClassName = &class
	claim, err := c.Client.CoreV1().PersistentVolumeClaims(c.Namespace).Create(c.ctx(), claim, metav1.CreateOptions{})
	c.Must(err)

	v, pvName := &Volume{Claim: claim.Name, c: c}, "pvc-"+string(claim.UID)
	if _, isNFS := spec.Store.nfsServer(); isNFS {
		v.node = Guest
		spec, v.inGuest = c.exportInGuest(spec, pvName)
	}
	edit := spec.EditPV
	spec.EditPV = func(pv *corev1.PersistentVolume) {
		pv.Name, pv.Spec.StorageClassName = pvName, class
		pv.Annotations["pv.kubernetes.io/provisioned-by"] = spec.Driver
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		if edit != nil {
			edit(pv)
		}
	}
	c.createPV(claim.Name, spec)
	v.prepare(spec)
	return v
}

// directoryOf returns a CSI volume's path below the test bed's volumes.
func directoryOf(csi *corev1.CSIPersistentVolumeSource) string {
	return cmp.Or(csi.VolumeAttributes[mountNameAttribute], csi.VolumeHandle)
}
