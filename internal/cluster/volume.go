package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	// GroupAnnotation on a PersistentVolume has kubelet add a group to each pod that mounts it.
	GroupAnnotation = "pv.beta.kubernetes.io/gid"
	// NFSDriver stands for kubelet's own NFS plugin wherever a driver is named.
	NFSDriver = "kubernetes.io/nfs"

	provisionedByAnnotation = "pv.kubernetes.io/provisioned-by"
	defaultDriverPolicy     = storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy
)

// Claim is what the agent keeps of a PersistentVolumeClaim.
type Claim struct {
	UID             types.UID
	Namespace, Name string
	Volume          string            // Empty until it is bound.
	Annotations     map[string]string // The agent's own.
	// OtherAnnotations are the names alone of the rest, with which drivers mark claims.
	OtherAnnotations []string
	// DataSource is the name in its dataSourceRef, if it has one.
	DataSource string
}

// NewClaim strips a claim to what the agent uses.
func NewClaim(claim *corev1.PersistentVolumeClaim) *Claim {
	return &Claim{
		UID:         claim.UID,
		Namespace:   claim.Namespace,
		Name:        claim.Name,
		Volume:      claim.Spec.VolumeName,
		Annotations: ownAnnotations(claim.Annotations),

		OtherAnnotations: otherAnnotations(claim.Annotations),
		DataSource:       ptr.Deref(claim.Spec.DataSourceRef, corev1.TypedObjectReference{}).Name,
	}
}

// Volume is a PersistentVolume as kubelet sees it, after CSI migration.
type Volume struct {
	UID         types.UID
	Name        string
	Claim       types.NamespacedName
	ClaimUID    types.UID
	Annotations map[string]string // The agent's own.
	// StorageClass is empty if the volume has none.
	StorageClass string

	// Driver is a CSI driver, NFSDriver, or empty for any other kind of volume.
	Driver string
	// Handle tells the driver's volumes apart. For a migrated volume only kubelet has it.
	Handle      string
	FSType      string
	AccessModes []corev1.PersistentVolumeAccessMode
	ReadOnly    bool
	// Attributes are a CSI volume's, with their keys in lower case.
	Attributes   map[string]string
	MountOptions []string

	// Static says that no provisioner made the PersistentVolume for its claim.
	Static bool
	// PopulatedFrom is the DataSource of the claim that a volume populator made it for. Under any other claim it is static too.
	PopulatedFrom string
	// ExtraGroup is a group that kubelet adds to each pod that mounts the volume.
	ExtraGroup *uint32
}

// NewVolume strips a PersistentVolume to what the agent uses.
func NewVolume(pv *corev1.PersistentVolume) *Volume {
	volume := &Volume{
		UID:          pv.UID,
		Name:         pv.Name,
		Annotations:  ownAnnotations(pv.Annotations),
		StorageClass: cmp.Or(pv.Annotations[corev1.BetaStorageClassAnnotation], pv.Spec.StorageClassName),
		AccessModes:  slices.Clone(pv.Spec.AccessModes),
		MountOptions: slices.Clone(pv.Spec.MountOptions),
	}
	if claim := pv.Spec.ClaimRef; claim != nil {
		volume.Claim, volume.ClaimUID = types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}, claim.UID
	}
	// Hand-written volumes are often copies, with the provisioner's annotation, so the name must fit too.
	_, provisioned := pv.Annotations[provisionedByAnnotation]
	madeForClaim := namedForClaim(pv.Name, volume.ClaimUID)
	if !madeForClaim {
		volume.PopulatedFrom = populatedFrom(volume.Claim.Namespace, pv.Annotations)
		madeForClaim = volume.PopulatedFrom != ""
	}
	volume.Static = !provisioned || !madeForClaim
	if group, err := strconv.ParseUint(pv.Annotations[GroupAnnotation], 10, 31); err == nil {
		volume.ExtraGroup = new(uint32(group))
	}
	volume.readSource(pv.Spec.PersistentVolumeSource)
	return volume
}

// namedForClaim reports whether a name ends in a claim's UID, or in the first
// digits of it, as under external-provisioner's --volume-name-uuid-length.
func namedForClaim(name string, claim types.UID) bool {
	const minDigits = 8 // Fewer could match by chance.
	if claim != "" && strings.HasSuffix(name, string(claim)) {
		return true
	}
	digits := name[strings.LastIndexByte(name, '-')+1:]
	return len(digits) >= minDigits && strings.HasPrefix(strings.ReplaceAll(string(claim), "-", ""), digits)
}

// populatedFrom returns the source in that namespace from which a volume populator filled
// the volume, or "". Such a volume is named for the populator's own temporary claim.
func populatedFrom(namespace string, annotations map[string]string) string {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if name, found := strings.CutPrefix(annotations[key], namespace+"/"); found && strings.HasSuffix(key, "/populated-from") {
			return name
		}
	}
	return ""
}

func (v *Volume) readSource(s corev1.PersistentVolumeSource) {
	switch {
	case s.CSI != nil:
		v.Driver, v.Handle, v.FSType, v.ReadOnly = s.CSI.Driver, s.CSI.VolumeHandle, s.CSI.FSType, s.CSI.ReadOnly
		v.Attributes = driverAttributes(s.CSI.VolumeAttributes)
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

// driverAttributes leaves out what external-provisioner adds about itself and the claim.
func driverAttributes(all map[string]string) map[string]string {
	var kept map[string]string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if strings.HasPrefix(key, "storage.kubernetes.io/") || strings.HasPrefix(key, "csi.storage.k8s.io/") {
			continue
		}
		if kept == nil {
			kept = map[string]string{}
		}
		kept[strings.ToLower(key)] = all[key]
	}
	return kept
}

// DriverPolicy returns a CSIDriver's fsGroupPolicy. An absent one, nil, has the default.
func DriverPolicy(driver *storagev1.CSIDriver) storagev1.FSGroupPolicy {
	if driver == nil || driver.Spec.FSGroupPolicy == nil {
		return defaultDriverPolicy
	}
	return *driver.Spec.FSGroupPolicy
}
