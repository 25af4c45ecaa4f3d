package perms

import (
	"context"
	"crypto/sha256"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	fileCapabilities = "security.capability"
	// maxSealed bounds what a tenant can make a pass read, with a sparse file say.
	maxSealed = 256 << 20
)

// sealFile returns the seal of the regular file behind an O_PATH descriptor,
// or nil if it has no privileges. Capabilities are looked for only where they
// count, on a file that can be run, as each look is a call to the storage.
func sealFile(ctx context.Context, fd int, mode uint32) *Seal {
	var seal Seal
	if mode&0o111 != 0 {
		seal.Capabilities = readCapabilities(fd)
	}
	if Mode(mode)&privileges == 0 && seal.Capabilities == nil {
		return nil
	}
	if file, err := openContents(fd); err == nil {
		seal.Digest = digest(ctx, file)
		_ = file.Close()
	}
	return &seal
}

func readCapabilities(fd int) []byte {
	var value [64]byte // They take 24 at most.
	n, err := unix.Getxattr("/proc/self/fd/"+strconv.Itoa(fd), fileCapabilities, value[:])
	if err != nil || n == 0 {
		return nil
	}
	return value[:n]
}

// openContents opens for reading the very file that fd is. It leaves the access
// time alone, and does not wait for a tenant to give up a lease.
func openContents(fd int) (*os.File, error) {
	return os.OpenFile("/proc/self/fd/"+strconv.Itoa(fd), os.O_RDONLY|unix.O_NOATIME|unix.O_NONBLOCK, 0)
}

// digest returns nil unless it has read all of the file.
func digest(ctx context.Context, file *os.File) []byte {
	if info, err := file.Stat(); err != nil || info.Size() > maxSealed {
		return nil
	}
	const step = 1 << 20
	hash := sha256.New()
	for offset := int64(0); offset <= maxSealed && ctx.Err() == nil; offset += step {
		n, err := io.Copy(hash, io.NewSectionReader(file, offset, step))
		if err != nil {
			return nil
		}
		if n < step {
			return hash.Sum(nil)
		}
	}
	return nil
}
