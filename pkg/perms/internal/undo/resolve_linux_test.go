package undo

import (
	"io/fs"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms/internal/fd"
)

func TestAnAutomountPointIsAnotherMount(t *testing.T) {
	st, c := fd.Status{Inode: fd.Inode{Kind: fs.ModeDir}, Number: 2}, Change{Inode: 2, Type: fs.ModeDir}
	plain := c.wasMadeTo(st)
	st.Automount = true
	if !plain || c.wasMadeTo(st) {
		t.Errorf("a directory is the entry: %t; an automount point with its number is: %t", plain, c.wasMadeTo(st))
	}
}

// A btrfs snapshot has the inode numbers and births of its original, on another device.
func TestARenamedDirectoryIsOnTheSameDevice(t *testing.T) {
	old := &oldDir{device: 1, recorded: true}
	m := &renames{top: new(oldDir), wanted: map[inodeKey]*oldDir{{device: 1, number: 300}: old}}
	top := m.enter("", fd.Status{Device: 1, Number: 256}, nil)
	m.enter("snapshot", fd.Status{Device: 2, Number: 300}, top)
	m.enter("renamed", fd.Status{Device: 1, Number: 300}, top)
	if old.path != "renamed" {
		t.Errorf("it is taken to be at %q", old.path)
	}
}
