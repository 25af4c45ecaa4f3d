package policy

import (
	"cmp"
	"path"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// Location is where a volume's data lies, as far as its PersistentVolume tells.
type Location struct {
	// Server is an NFS server, or else a driver with its name for a file system or a volume.
	Server string
	// Path begins with a slash, and is empty for the root.
	Path string
}

func (l Location) String() string { return l.Server + ":" + cmp.Or(l.Path, "/") }

// LocationOf finds a volume's data. Where a driver's attributes are not known, its handle stands for it.
func LocationOf(volume *cluster.Volume) Location {
	r := Request{Volume: volume}
	if locate := r.traits().locate; locate != nil {
		if server, directory := locate(volume); server != "" {
			return Location{strings.ToLower(server), strings.TrimSuffix(path.Clean("/"+directory), "/")}
		}
	}
	return Location{Server: volume.Driver + " " + r.StorageID(cmp.Or(volume.Handle, volume.Name))}
}

func locateInTreeNFS(v *cluster.Volume) (server, directory string) {
	server, directory, found := strings.Cut(v.Handle, ":/")
	if !found {
		server = strings.TrimSuffix(server, ":")
	}
	return server, directory
}

func locateNFS(v *cluster.Volume) (server, directory string) {
	return v.Attributes["server"], v.Attributes["share"] + "/" + v.Attributes["subdir"]
}

// locateEFS returns nothing for an access point, since only the server knows which directory it leads to.
func locateEFS(v *cluster.Volume) (server, directory string) {
	if efsAccessPoint(v) != "" {
		return "", ""
	}
	server, directory, _ = splitEFSHandle(v.Handle)
	return server, cmp.Or(directory, v.Attributes["path"])
}

// efsAccessPoint also finds one in the mount options, which the driver puts in lower case.
func efsAccessPoint(v *cluster.Volume) string {
	for _, option := range splitMountOptions(v) {
		if id, found := strings.CutPrefix(strings.ToLower(option), "accesspoint="); found {
			return id
		}
	}
	_, _, id := splitEFSHandle(v.Handle)
	return id
}

// splitEFSHandle reads [efs:|s3files:]FILESYSTEM[:PATH[:ACCESSPOINT]].
func splitEFSHandle(handle string) (fileSystem, directory, accessPoint string) {
	fileSystem, rest, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(handle, "efs:"), "s3files:"), ":")
	directory, accessPoint, _ = strings.Cut(rest, ":")
	return fileSystem, directory, accessPoint
}
