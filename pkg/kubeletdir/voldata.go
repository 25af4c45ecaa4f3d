//go:build linux

package kubeletdir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
)

const (
	volumeDataFile = "vol_data.json"
	maxVolumeData  = 64 << 10
)

// VolumeData is kubelet's record of a CSI volume that it set up for a pod.
type VolumeData struct {
	Driver string
	Handle string
	// Inline says that the pod, not a PersistentVolume, describes the volume.
	Inline bool
}

// DataDir returns the directory of kubelet's record of a CSI volume.
func (m Mount) DataDir() string { return filepath.Dir(m.Whole.Point) }

// ReadVolumeData reads the record in a mount's DataDir. Kubelet rewrites it in
// place, so after an error, read it again.
func ReadVolumeData(dir string) (VolumeData, error) {
	path := filepath.Join(dir, volumeDataFile)
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return VolumeData{}, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, maxVolumeData))
	if err != nil {
		return VolumeData{}, err
	}
	data, err := parseVolumeData(text)
	if err != nil {
		return VolumeData{}, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

func parseVolumeData(text []byte) (VolumeData, error) {
	var record struct {
		Driver    string `json:"driverName"`
		Handle    string `json:"volumeHandle"`
		Lifecycle string `json:"volumeLifecycleMode"`
	}
	switch err := json.Unmarshal(text, &record); {
	case len(text) == 0:
		return VolumeData{}, errors.New("the file is empty")
	case err != nil:
		return VolumeData{}, err
	case record.Driver == "" || record.Handle == "":
		return VolumeData{}, errors.New("driverName or volumeHandle is missing")
	case record.Lifecycle != "Persistent" && record.Lifecycle != "Ephemeral":
		return VolumeData{}, errors.New("volumeLifecycleMode is neither Persistent nor Ephemeral")
	}
	return VolumeData{Driver: record.Driver, Handle: record.Handle, Inline: record.Lifecycle == "Ephemeral"}, nil
}
