//go:build linux

package kubeletdir

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
)

// ReadMappedIDs returns how many IDs, from 0, the user namespace of the pod with this directory maps. Kubelet maps
// users and groups alike. It writes the file once the pod's volumes are mounted, and before the first container.
func ReadMappedIDs(podDir string) (uint32, error) {
	path := filepath.Join(podDir, "userns")
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	var record struct {
		UIDMappings []struct{ ContainerID, Length uint32 }
	}
	if err := json.Unmarshal(text, &record); err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	if len(record.UIDMappings) != 1 || record.UIDMappings[0].ContainerID != 0 {
		return 0, fmt.Errorf("%s: want one range of IDs that begins at 0", path)
	}
	return record.UIDMappings[0].Length, nil
}
