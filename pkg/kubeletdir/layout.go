//go:build linux

// Package kubeletdir knows the layout of kubelet's pods directory: which pod,
// volume and subPath a mount is. It reads kubelet's files, never a volume's.
package kubeletdir

import (
	"strconv"
	"strings"
)

// Kind is the way in which kubelet came to make a mount.
type Kind uint8

// The kinds of mount that can have a shared PersistentVolume behind them.
const (
	CSI     Kind = iota + 1 // UID/volumes/kubernetes.io~csi/VOLUME/mount
	NFS                     // UID/volumes/kubernetes.io~nfs/VOLUME
	SubPath                 // UID/volume-subpaths/VOLUME/CONTAINER/INDEX
)

// Place is what a path under the pods directory says of the mount there.
type Place struct {
	Kind   Kind
	PodUID string
	// Volume names the PersistentVolume or, if the volume is inline, the pod's
	// volume. The path alone does not say which.
	Volume string

	// Container and Index name a SubPath's entry in volumeMounts.
	Container string
	Index     int
}

// parse reads a clean path that is relative to the pods directory.
func parse(path string) (Place, bool) {
	// Scan calls this for every mount of every pod, so it allocates nothing.
	var names [5]string
	depth := 0
	for name := range strings.SplitSeq(path, "/") {
		if depth == len(names) || !isFileName(name) {
			return Place{}, false
		}
		names[depth] = name
		depth++
	}
	podUID, dir := names[0], names[1]
	switch {
	case dir == "volumes" && names[2] == "kubernetes.io~csi" && names[4] == "mount":
		return Place{Kind: CSI, PodUID: podUID, Volume: names[3]}, true
	case dir == "volumes" && names[2] == "kubernetes.io~nfs" && depth == 4:
		return Place{Kind: NFS, PodUID: podUID, Volume: names[3]}, true
	case dir == "volume-subpaths":
		// Kubelet writes the index with no sign or leading zero.
		index, err := strconv.Atoi(names[4])
		if err == nil && index >= 0 && strconv.Itoa(index) == names[4] {
			return Place{Kind: SubPath, PodUID: podUID, Volume: names[2], Container: names[3], Index: index}, true
		}
	}
	return Place{}, false
}

func isFileName(name string) bool { return name != "" && name != "." && name != ".." }

// ParseHostPath reads a path of the given pod as the container runtime has it,
// under a pods directory whose place on the host need not be known.
func ParseHostPath(path, podUID string) (Place, bool) {
	at := strings.LastIndex(path, "/"+podUID+"/volume")
	if at < 0 {
		return Place{}, false
	}
	return parse(path[at+1:])
}
