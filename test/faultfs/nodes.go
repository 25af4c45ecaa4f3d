//go:build linux

package faultfs

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const nameCacheTime = time.Hour

// files passes calls through to the working directory. It goes by path, since a
// descriptor for each cached name would soon run out, so it serves trees no
// deeper than PATH_MAX. The server makes one call at a time.
type files struct {
	fuse.RawFileSystem
	faults  Faults
	byID    map[uint64]*node
	byInode map[inode]*node
	lastID  uint64
	listing []byte
}

type inode struct {
	dev, ino uint64
	kind     uint32
}

func inodeOf(st *syscall.Stat_t) inode { return inode{st.Dev, st.Ino, st.Mode & syscall.S_IFMT} }

// node is an inode that the kernel knows.
type node struct {
	id      uint64
	inode   inode
	lookups uint64
	parent  *node
	name    string
	pin     *os.File // keeps it reachable once its name is removed
}

func newFiles(backing string) (*files, error) {
	var st syscall.Stat_t
	if err := errors.Join(syscall.Chdir(backing), syscall.Stat(".", &st)); err != nil {
		return nil, fmt.Errorf("entering %s: %w", backing, err)
	}
	root := &node{id: fuse.FUSE_ROOT_ID, inode: inodeOf(&st), name: "."}
	return &files{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		byID:          map[uint64]*node{root.id: root}, byInode: map[inode]*node{},
		lastID: root.id, listing: make([]byte, 8<<10),
	}, nil
}

func (n *node) path() string {
	switch {
	case n.pin != nil:
		return "/proc/self/fd/" + strconv.Itoa(int(n.pin.Fd()))
	case n.parent == nil:
		return "."
	}
	return n.parent.path() + "/" + n.name
}

// atFlags makes a call on path act on the node itself, even if it is a symlink.
func (n *node) atFlags() int {
	if n.pin != nil {
		return 0
	}
	return unix.AT_SYMLINK_NOFOLLOW
}

// stat gives ESTALE if the name was removed or replaced in the backing
// directory, which makes the kernel look it up again.
func (n *node) stat(st *syscall.Stat_t) error {
	stat := syscall.Lstat
	if n.pin != nil {
		stat = syscall.Stat
	}
	err := stat(n.path(), st)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || err == nil && inodeOf(st) != n.inode {
		return unix.ESTALE
	}
	return err
}

func (n *node) unpin() {
	if n.pin != nil {
		_ = n.pin.Close()
		n.pin = nil
	}
}

func (f *files) child(parent uint64, name string) string { return f.byID[parent].path() + "/" + name }

// known returns the node that goes by this name, if the kernel has one.
func (f *files) known(parent uint64, name string) *node {
	var st syscall.Stat_t
	if syscall.Lstat(f.child(parent, name), &st) != nil {
		return nil
	}
	return f.byInode[inodeOf(&st)]
}

// pin is called before a name is removed, for whoever holds the inode open.
func (f *files) pin(parent uint64, name string) {
	if n := f.known(parent, name); n != nil && n.pin == nil {
		n.pin, _ = os.OpenFile(f.child(parent, name), unix.O_PATH|unix.O_NOFOLLOW, 0)
	}
}

func (f *files) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return fuse.ToStatus(f.enter(in.NodeId, name, out))
}

func (f *files) enter(parent uint64, name string, out *fuse.EntryOut) error {
	var st syscall.Stat_t
	if err := syscall.Lstat(f.child(parent, name), &st); err != nil {
		return err
	}
	n := f.byInode[inodeOf(&st)]
	if n == nil {
		f.lastID++
		n = &node{id: f.lastID, inode: inodeOf(&st)}
		f.byID[n.id], f.byInode[n.inode] = n, n
	}
	n.lookups++
	n.unpin()
	n.parent, n.name = f.byID[parent], name
	out.NodeId = n.id
	out.FromStat(&st)
	out.SetEntryTimeout(nameCacheTime)
	return nil
}

func (f *files) Forget(id, lookups uint64) {
	n := f.byID[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	if n.lookups -= lookups; n.lookups == 0 {
		n.unpin()
		delete(f.byID, id)
		delete(f.byInode, n.inode)
	}
}
