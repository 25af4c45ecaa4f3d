package cluster

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	// AnnotationPrefix begins the names of the agent's annotations.
	AnnotationPrefix = "rwx-fsgroup/"
	// NFSDriver stands for kubelet's own NFS plugin wherever a driver is named.
	NFSDriver = "kubernetes.io/nfs"
)

// Claim is the little that the agent keeps of a PersistentVolumeClaim.
type Claim struct {
	UID             types.UID
	Namespace, Name string
	Volume          string            // Empty until it is bound.
	Annotations     map[string]string // The agent's own.
}

// NewClaim strips a claim to what the agent uses.
func NewClaim(claim *corev1.PersistentVolumeClaim) *Claim {
	return &Claim{
		UID:         claim.UID,
		Namespace:   claim.Namespace,
		Name:        claim.Name,
		Volume:      claim.Spec.VolumeName,
		Annotations: ownAnnotations(claim.Annotations),
	}
}

// Volume is a PersistentVolume as kubelet sees it, after CSI migration.
type Volume struct {
	UID         types.UID
	Name        string
	Claim       types.NamespacedName
	ClaimUID    types.UID
	Annotations map[string]string // The agent's own.

	// Driver is a CSI driver, NFSDriver, or empty for any other kind of volume.
	Driver string
	// Handle tells the driver's volumes apart. For a migrated volume only kubelet has it.
	Handle      string
	FSType      string
	AccessModes []corev1.PersistentVolumeAccessMode
	ReadOnly    bool

	// Static says that no provisioner made the volume for its claim, so that it
	// may have users outside the cluster.
	Static bool
	// ExtraGroup is a group that kubelet adds to each pod that mounts the volume.
	ExtraGroup *uint32
}

// NewVolume strips a PersistentVolume to what the agent uses.
func NewVolume(pv *corev1.PersistentVolume) *Volume {
	volume := &Volume{
		UID:         pv.UID,
		Name:        pv.Name,
		Annotations: ownAnnotations(pv.Annotations),
		AccessModes: slices.Clone(pv.Spec.AccessModes),
	}
	if claim := pv.Spec.ClaimRef; claim != nil {
		volume.Claim, volume.ClaimUID = types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}, claim.UID
	}
	// Hand-written volumes often carry the annotation too, hence the name.
	_, provisioned := pv.Annotations["pv.kubernetes.io/provisioned-by"]
	volume.Static = !provisioned || volume.ClaimUID == "" || !strings.HasSuffix(pv.Name, string(volume.ClaimUID))
	if group, err := strconv.ParseUint(pv.Annotations["pv.beta.kubernetes.io/gid"], 10, 31); err == nil {
		volume.ExtraGroup = new(uint32(group))
	}
	volume.readSource(pv.Spec.PersistentVolumeSource)
	return volume
}

func (v *Volume) readSource(s corev1.PersistentVolumeSource) {
	switch {
	case s.CSI != nil:
		v.Driver, v.Handle, v.FSType, v.ReadOnly = s.CSI.Driver, s.CSI.VolumeHandle, s.CSI.FSType, s.CSI.ReadOnly
	case s.NFS != nil:
		v.Driver, v.Handle, v.ReadOnly = NFSDriver, s.NFS.Server+":"+strings.TrimRight(s.NFS.Path, "/"), s.NFS.ReadOnly
	case s.AWSElasticBlockStore != nil:
		v.Driver, v.FSType, v.ReadOnly = "ebs.csi.aws.com", s.AWSElasticBlockStore.FSType, s.AWSElasticBlockStore.ReadOnly
	case s.AzureDisk != nil:
		v.Driver, v.FSType, v.ReadOnly = "disk.csi.azure.com", ptr.Deref(s.AzureDisk.FSType, ""), ptr.Deref(s.AzureDisk.ReadOnly, false)
	case s.AzureFile != nil:
		v.Driver, v.ReadOnly = "file.csi.azure.com", s.AzureFile.ReadOnly
	case s.Cinder != nil:
		v.Driver, v.FSType, v.ReadOnly = "cinder.csi.openstack.org", s.Cinder.FSType, s.Cinder.ReadOnly
	case s.PortworxVolume != nil:
		v.Driver, v.FSType, v.ReadOnly = "pxd.portworx.com", s.PortworxVolume.FSType, s.PortworxVolume.ReadOnly
	case s.VsphereVolume != nil:
		v.Driver, v.FSType = "csi.vsphere.vmware.com", s.VsphereVolume.FSType
	case s.GCEPersistentDisk != nil:
		v.Driver, v.FSType, v.ReadOnly = "pd.csi.storage.gke.io", s.GCEPersistentDisk.FSType, s.GCEPersistentDisk.ReadOnly
		if slices.Contains(v.AccessModes, corev1.ReadWriteMany) { // As kubelet translates it.
			v.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		}
	}
}

// DriverPolicy returns a CSIDriver's fsGroupPolicy. An absent one, nil, has the default.
func DriverPolicy(driver *storagev1.CSIDriver) storagev1.FSGroupPolicy {
	if driver == nil || driver.Spec.FSGroupPolicy == nil {
		return storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy
	}
	return *driver.Spec.FSGroupPolicy
}

func ownAnnotations(all map[string]string) map[string]string {
	// No readable value is this long, and a tenant must not fill the agent's memory.
	const maxKept, maxValue = 8, 128
	var keys []string
	for key := range all {
		if strings.HasPrefix(strings.ToLower(key), AnnotationPrefix) {
			keys = append(keys, key)
		}
	}
	if keys == nil {
		return nil
	}
	slices.Sort(keys)
	own := map[string]string{}
	for _, key := range keys[:min(len(keys), maxKept)] {
		value := strings.TrimSpace(all[key])
		if len(value) > maxValue {
			value = value[:maxValue] + "…"
		}
		own[key] = strings.Clone(value)
	}
	return own
}
