//go:build linux

package mounts

import (
	"bytes"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

func parse(text []byte) Table {
	infos, unreadable := parseLines(text)
	stacks := make(map[string][]*mountinfo.Info, len(infos))
	for _, info := range infos {
		stacks[info.Mountpoint] = append(stacks[info.Mountpoint], info)
	}
	table := Table{Mounts: make(map[string]Mount, len(stacks)), Unreadable: unreadable}
	for point, stack := range stacks {
		if top := uppermost(stack); top != nil {
			table.Mounts[point] = newMount(top)
		}
	}
	return table
}

// parseLines falls back on one line at a time, since the library gives up on
// all of them at one that is malformed or longer than 64 KiB.
func parseLines(text []byte) (infos []*mountinfo.Info, unreadable int) {
	if all, err := mountinfo.GetMountsFromReader(bytes.NewReader(text), nil); err == nil {
		return all, 0
	}
	for line := range bytes.Lines(text) {
		one, err := mountinfo.GetMountsFromReader(bytes.NewReader(line), nil)
		if err != nil {
			unreadable++
			continue
		}
		infos = append(infos, one...)
	}
	return infos, unreadable
}

// uppermost picks, of the mounts at one point, the last that none of them covers.
func uppermost(stack []*mountinfo.Info) *mountinfo.Info {
	if len(stack) == 1 {
		return stack[0]
	}
	covered := make(map[int]bool, len(stack))
	for _, info := range stack {
		if info.Parent != info.ID {
			covered[info.Parent] = true
		}
	}
	for _, info := range slices.Backward(stack) {
		if !covered[info.ID] {
			return info
		}
	}
	return nil
}

func newMount(info *mountinfo.Info) Mount {
	return Mount{
		ID:       info.ID,
		Device:   unix.Mkdev(uint32(info.Major), uint32(info.Minor)),
		Point:    info.Mountpoint,
		Root:     info.Root,
		Source:   info.Source,
		FSType:   info.FSType,
		ReadOnly: isReadOnly(info.Options) || isReadOnly(info.VFSOptions),
		Receives: strings.Contains(info.Optional, "master:") || strings.Contains(info.Optional, "shared:"),
	}
}

// isReadOnly relies on the kernel's putting "ro" or "rw" first.
func isReadOnly(options string) bool {
	first, _, _ := strings.Cut(options, ",")
	return first == "ro"
}
