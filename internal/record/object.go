package record

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/cluster"
)

// maxStatusSize is more than a record has in which every list is full, in any release.
const maxStatusSize = 1 << 20

// Read decodes a record's status. A nil one is empty. One that cannot be decoded is
// an error, and never empty: it may hold all that keeps an undone volume from being changed again.
func Read(raw json.RawMessage) (Status, error) {
	var status Status
	if len(raw) > maxStatusSize {
		return status, fmt.Errorf("its status has %d bytes, over the limit of %d", len(raw), maxStatusSize)
	}
	if len(raw) == 0 {
		return status, nil
	}
	if err := json.Unmarshal(raw, &status); err != nil {
		return Status{}, fmt.Errorf("its status cannot be decoded: %w", err)
	}
	return status, nil
}

// stored is a record as the API had it. The zero value is none.
type stored struct {
	// object lacks its status, and is nil if there is no record of that name.
	object *cluster.RawRecord
	status Status
	// err is why the status cannot be read.
	err error
}

// decode takes a record that was made for another claim of the same name for an empty one.
func decode(ref Ref, raw *cluster.RawRecord) stored {
	if raw == nil {
		return stored{}
	}
	object := &cluster.RawRecord{ObjectMeta: raw.ObjectMeta}
	object.ManagedFields = nil // The server keeps its own.
	status, err := Read(raw.StatusFor(ref.Claim))
	if err != nil {
		err = fmt.Errorf("VolumeOwnership %s is unreadable; an admin must correct or delete it: %w", raw.Name, err)
	}
	return stored{object, status, err}
}

func (s stored) version() string {
	if s.object == nil {
		return ""
	}
	return s.object.ResourceVersion
}

func encode(status Status) []byte {
	encoded, _ := json.Marshal(status) // A Status holds nothing that JSON cannot.
	return encoded
}

// same compares as the API would, to which empty is absent and times are rounded.
func same(a, b Status) bool { return bytes.Equal(encode(a), encode(b)) }
