package perms

import (
	"context"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

// sealOf returns the seal of a regular file, or nil if it has no privileges.
// Capabilities are read only where they count, on a file that can be run,
// as each read is a call to the storage.
func sealOf(ctx context.Context, h fd.Handle, mode Mode) (_ *Seal, err error) {
	var seal Seal
	if mode&0o111 != 0 {
		seal.Capabilities, err = h.OptionalXattr(fd.XattrCapabilities)
		if err != nil {
			return nil, err
		}
	}
	if mode&privileges == 0 && seal.Capabilities == nil {
		return nil, nil
	}
	contents, err := h.OpenContents()
	if err == nil {
		seal.Digest, err = contents.Digest(ctx)
		contents.Close()
	}
	if err != nil && !fd.IsUnreadable(err) {
		return nil, err
	}
	return &seal, nil
}
