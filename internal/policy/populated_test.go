package policy

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

func TestAPopulatedVolumeIsDynamicOnlyForAClaimWithItsSource(t *testing.T) {
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{ClaimRef: &corev1.ObjectReference{Namespace: "team", UID: "1a"}}}
	pv.Name, pv.Annotations = "pvc-2b", map[string]string{"pv.kubernetes.io/provisioned-by": "x", "backup.example/populated-from": "team/nightly"}
	for source, static := range map[*corev1.TypedObjectReference]bool{{Name: "nightly"}: false, {Name: "weekly"}: true, nil: true} {
		claim := &corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{DataSourceRef: source}}
		if r := (Request{Volume: cluster.NewVolume(pv), Claim: cluster.NewClaim(claim)}); r.Static() != static {
			t.Errorf("with the source %v: want static %t", source, static)
		}
	}
}
