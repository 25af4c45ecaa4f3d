package policy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// driverTraits says how a driver differs from plain POSIX storage. Most have none.
type driverTraits struct {
	// appliesGroup is the capability VOLUME_MOUNT_GROUP, which only kubelet can ask a driver about.
	appliesGroup bool
	// nfs says that it always mounts over NFS.
	nfs bool
	// oneIdentity says that all pods reach the storage with the mount's credentials, unless it is mounted over NFS.
	oneIdentity bool
	// accessPoint returns the ID of the access point that replaces every caller's identity, or "" if there is none.
	accessPoint func(*cluster.Volume) string
	// forgetsTop says that a volume's root does not keep its group and mode.
	forgetsTop bool
	// virtualNames are listed in a volume's root, but are not its data.
	virtualNames []string
	// staticKind is StaticKind for a volume that looks newly provisioned.
	staticKind func(Request) string
	// locate returns a volume's server, or "" if that is not known, and its directory there.
	locate func(*cluster.Volume) (server, directory string)
	// sharedHandles says that PersistentVolumes for different directories may have one handle.
	sharedHandles bool
}

// traitsOf is the one table of all that is particular to a driver. The name is in lower case.
func traitsOf(driver string) driverTraits {
	switch driver {
	case "blob.csi.azure.com", "file.csi.azure.com", "gcsfuse.csi.storage.gke.io", "s3.csi.aws.com", "smb.csi.k8s.io":
		// Kubelet hands them the fsGroup, which they turn into a mount option or apply themselves.
		return driverTraits{appliesGroup: true, oneIdentity: true}

	case "lustre.csi.storage.gke.io":
		// It gives the fsGroup to the top directory.
		return driverTraits{appliesGroup: true}

	case "efs.csi.aws.com":
		// Behind an access point every pod is the owner, even of 0700 50001:50001, and root cannot chown.
		return driverTraits{nfs: true, accessPoint: efsAccessPoint, locate: locateEFS}

	case "seaweedfs-csi-driver":
		// Each mount shows its root as 0777 0:0, so a second group would take the first one's files.
		return driverTraits{forgetsTop: true}

	case "csi.juicefs.com":
		// The client makes these up, and they ignore chown and chmod. Under prefix-internal they begin with .jfs.
		virtualNames := []string{
			".accesslog", ".config", ".control", ".stats", ".trash",
			".jfs.accesslog", ".jfs.config", ".jfs.control", ".jfs.stats", ".jfs.trash",
		}
		// Under pathPattern it takes over a directory that exists: the root, if the pattern comes to nothing.
		return driverTraits{virtualNames: virtualNames, staticKind: directoryInAttribute("subpath")}

	case "csi.trident.netapp.io":
		return driverTraits{staticKind: tridentKind}

	case "spectrumscale.csi.ibm.com":
		return driverTraits{staticKind: storageScaleKind}

	case cluster.NFSDriver:
		// Under pathPattern, nfs-subdir-external-provisioner takes over a directory that exists.
		return driverTraits{nfs: true, staticKind: directoryInHandle, locate: locateInTreeNFS}

	case "nfs.csi.k8s.io":
		// So does csi-driver-nfs under subDir.
		return driverTraits{nfs: true, staticKind: directoryInAttribute("subdir"), locate: locateNFS}

	case "fsx.csi.aws.com":
		// The handle is the file system's ID. The directory is in the attributes or the mount options.
		return driverTraits{sharedHandles: true}

	default:
		return driverTraits{}
	}
}

// tridentKind goes by the claim, since each of these gets a PersistentVolume that looks like a new one's.
func tridentKind(r Request) string {
	has := func(name string) bool { return slices.Contains(r.Claim.OtherAnnotations, "trident.netapp.io/"+name) }
	switch {
	case has("importOriginalName"):
		return "an imported volume"
	case has("shareFromPVC"), has("shareToNamespace"):
		return "a volume that namespaces share"
	default:
		return ""
	}
}

// storageScaleKind goes by the StorageClass's parameters, which the driver copies into the attributes.
func storageScaleKind(r Request) string {
	switch {
	case r.Volume.Attributes["existingvolume"] == "yes":
		return "an existing fileset"
	case strings.EqualFold(r.Volume.Attributes["volumetype"], "cache"):
		return "a cache of other storage"
	default:
		return ""
	}
}

func directoryInHandle(r Request) string { return directoryKind(r.Volume, r.Volume.Handle) }

func directoryInAttribute(key string) func(Request) string {
	return func(r Request) string {
		directory, known := r.Volume.Attributes[key]
		if !known {
			return ""
		}
		return directoryKind(r.Volume, directory)
	}
}

// directoryKind takes a directory for new only if it is named for its PersistentVolume.
func directoryKind(volume *cluster.Volume, directory string) string {
	if strings.Contains(directory, volume.Name) {
		return ""
	}
	return "a volume that may reuse an existing directory"
}

func (r Request) traits() driverTraits { return traitsOf(strings.ToLower(r.Volume.Driver)) }

func (r Request) inVirtualName() bool {
	first, _, _ := strings.Cut(r.SubPath, "/")
	return slices.Contains(r.traits().virtualNames, first)
}

func (r Request) accessPoint() string {
	if find := r.traits().accessPoint; find != nil {
		return find(r.Volume)
	}
	return ""
}

// splitMountOptions splits entries such as "hard,noperm".
func splitMountOptions(volume *cluster.Volume) []string {
	return strings.Split(strings.Join(volume.MountOptions, ","), ",")
}

// Static reports whether the volume may hold data that is older than its claim,
// and so have users outside the cluster.
func (r Request) Static() bool { return r.StaticKind() != "" }

// StaticKind names what makes a volume static, such as "an imported volume". It is empty for any other.
func (r Request) StaticKind() string {
	if r.Volume.Static {
		return "a statically provisioned volume"
	}
	if source := r.Volume.PopulatedFrom; source != "" && source != r.Claim.DataSource {
		return "a volume that was populated for another claim"
	}
	if kind := r.traits().staticKind; kind != nil {
		return kind(r)
	}
	return ""
}

// StorageID tells a driver's volumes apart. It is the handle that kubelet has
// recorded, unless the driver gives one handle to several directories.
func (r Request) StorageID(handle string) string {
	// Where only a mount option names the access point, one handle leads to the directories of them all.
	if id := r.accessPoint(); id != "" && !strings.Contains(handle, id) {
		return handle + " " + id
	}
	if !r.traits().sharedHandles {
		return handle
	}
	var settings []string
	for key, value := range r.Volume.Attributes {
		settings = append(settings, key+"="+strings.Trim(value, "/"))
	}
	for _, option := range splitMountOptions(r.Volume) {
		if strings.Contains(option, "=") { // A flag, such as flock, names no directory.
			settings = append(settings, option)
		}
	}
	slices.Sort(settings)
	return fmt.Sprintf("%s %q", handle, settings)
}
