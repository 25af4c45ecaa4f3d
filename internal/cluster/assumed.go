package cluster

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// unknownDriver stands for the driver of a volume that no provisioner made.
const unknownDriver = "unknown"

// AssumeVolume returns what a claim tells of its volume, for a tenant, who may not
// read PersistentVolumes. It returns nil for a claim that is not bound.
func AssumeVolume(claim *corev1.PersistentVolumeClaim) *Volume {
	if claim.Spec.VolumeName == "" {
		return nil
	}
	driver := cmp.Or(claim.Annotations["volume.kubernetes.io/storage-provisioner"], unknownDriver)
	return NewVolume(&corev1.PersistentVolume{
		// A tenant cannot see whether the volume has this annotation. Assuming it lets the name decide Static.
		ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName, Annotations: map[string]string{provisionedByAnnotation: driver}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName:       ptr.Deref(claim.Spec.StorageClassName, ""),
			AccessModes:            claim.Status.AccessModes,
			ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: claim.Spec.VolumeName}},
		},
	})
}
