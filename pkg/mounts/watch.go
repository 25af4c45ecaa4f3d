//go:build linux

package mounts

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Watch calls changed once it is watching, and then after every change of the
// mount table, until ctx ends. Changes that come close together share a call.
func Watch(ctx context.Context, changed func()) error {
	table, err := openTable()
	if err != nil {
		return fmt.Errorf("opening %s: %w", tablePath, err)
	}
	defer func() { _ = unix.Close(table) }()

	// Closing this pipe interrupts the poll when ctx ends.
	var stop [2]int
	if err := unix.Pipe2(stop[:], unix.O_CLOEXEC); err != nil {
		return fmt.Errorf("watching %s: %w", tablePath, err)
	}
	defer func() { _ = unix.Close(stop[0]) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = unix.Close(stop[1]) })

	changed()
	// The table is always readable: only POLLPRI means a change.
	fds := []unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}, {Fd: int32(stop[0]), Events: unix.POLLIN}}
	for {
		_, err := unix.Poll(fds, -1)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			changed()
		case !errors.Is(err, unix.EINTR):
			return fmt.Errorf("watching %s: %w", tablePath, err)
		}
	}
}
