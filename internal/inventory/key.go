package inventory

import (
	"crypto/sha256"
	"encoding/hex"
)

// Volume names a volume on its storage, whichever PersistentVolumes lead to it.
type Volume struct{ Driver, Handle string }

// ID is that of the whole volume's scope.
func (v Volume) ID() string { return Key{Volume: v}.ID() }

// Key names a scope, the same on every node.
type Key struct {
	Volume  Volume
	SubPath string // Empty for the volume's root.
}

// ID is the hash of the key by which Leases and passes name the scope.
func (k Key) ID() string {
	sum := sha256.Sum256([]byte(k.Volume.Driver + "\x00" + k.Volume.Handle + "\x00" + k.SubPath))
	return hex.EncodeToString(sum[:16])
}
