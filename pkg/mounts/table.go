//go:build linux

// Package mounts reads this process's mount table and signals when it changes.
// It never touches a mounted file system, so a hung server cannot block it.
package mounts

import "path/filepath"

// Mount is one line of the mount table.
type Mount struct {
	ID     int    // The kernel uses it again after an unmount.
	Device uint64 // The file system's, which bind mounts share.
	Point  string // Where it is mounted, with no symlink on the way.
	Root   string // The directory of the file system that shows at Point.
	Source string
	FSType string // Such as "nfs4" or "fuse.ceph-fuse".

	ReadOnly bool
	// Receives says that mounts made below it in the parent namespace appear here.
	Receives bool
}

// Table is the mount table at one moment.
type Table struct {
	// Mounts holds the uppermost mount at each mount point.
	Mounts map[string]Mount
	// Unreadable counts the lines that made no sense. Each costs only its own mount.
	Unreadable int
}

// Holding returns the mount that holds path, which must be clean, absolute and
// free of symlinks.
func (t Table) Holding(path string) (Mount, bool) {
	for {
		if mount, ok := t.Mounts[path]; ok || path == "/" {
			return mount, ok
		}
		path = filepath.Dir(path)
	}
}
