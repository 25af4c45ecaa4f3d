//go:build linux

package kubeletdir

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/mounts"
)

// Mount is a pod's mount of a volume, or of a subPath of one.
type Mount struct {
	Place
	mounts.Mount
	// Whole is the mount of the whole volume: this very one, unless it is a SubPath.
	Whole mounts.Mount
	// Plugin is the kind of Whole: CSI or NFS.
	Plugin Kind
}

// Resolve returns the pods directory as the mount table spells it.
func Resolve(podsDir string) (string, error) {
	resolved, err := filepath.Abs(podsDir)
	if err == nil {
		resolved, err = filepath.EvalSymlinks(resolved)
	}
	if err != nil {
		return "", fmt.Errorf("resolving the pods directory: %w", err)
	}
	return resolved, nil
}

// Scan picks from table the CSI and NFS volumes under a resolved pods
// directory, and their subPaths. A directory that is not mounted yet is not there.
func Scan(podsDir string, table mounts.Table) map[Place]Mount {
	found := make(map[Place]Mount, len(table.Mounts)/2) // Most pods also mount a token.
	var subPaths []Mount
	prefix := strings.TrimSuffix(podsDir, "/") + "/"
	for point, mount := range table.Mounts {
		relative, inPodsDir := strings.CutPrefix(point, prefix)
		// The kernel marks the root of a bind mount whose directory has been removed.
		if !inPodsDir || strings.HasSuffix(mount.Root, "//deleted") {
			continue
		}
		place, ok := parse(relative)
		if !ok {
			continue
		}
		if place.Kind == SubPath {
			subPaths = append(subPaths, Mount{Place: place, Mount: mount})
		} else {
			found[place] = Mount{Place: place, Mount: mount, Whole: mount, Plugin: place.Kind}
		}
	}
	// A subPath's own path does not name its plugin. It counts only if its whole volume is mounted.
	for _, sub := range subPaths {
		for _, plugin := range []Kind{NFS, CSI} {
			if whole, ok := found[Place{Kind: plugin, PodUID: sub.PodUID, Volume: sub.Volume}]; ok {
				sub.Whole, sub.Plugin = whole.Mount, plugin
				found[sub.Place] = sub
			}
		}
	}
	return found
}

// Within returns the directory of the volume that the mount shows, with
// variables and symlinks resolved as kubelet resolved them. It is empty for the
// volume's root, to which a subPath can lead too.
func (m Mount) Within() string {
	sameFileSystem := m.Device == m.Whole.Device
	if sameFileSystem && m.Root == m.Whole.Root && m.Source == m.Whole.Source {
		return ""
	}
	if path, ok := below(m.Root, m.Whole.Root); ok && sameFileSystem {
		return path
	}
	// NFS shows every root as "/", and puts the path in the source instead.
	if path, ok := below(m.Source, m.Whole.Source); ok {
		return path
	}
	return "(" + m.Source + ")" + m.Root // Another file system, mounted inside the volume.
}

// below returns path relative to dir, if it is inside dir and not dir itself.
func below(path, dir string) (string, bool) {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/")+"/")
	return rest, ok && rest != ""
}
