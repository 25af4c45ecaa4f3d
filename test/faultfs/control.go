//go:build linux

package faultfs

import (
	"errors"
	"fmt"
	"maps"
	"net/rpc"
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const serverName = "faultfs-server"

// This is the main function of the server process. As an init function it lets
// any program that imports the package be that server.
func init() {
	if os.Args[0] != serverName {
		return
	}
	runtime.GOMAXPROCS(max(2, runtime.GOMAXPROCS(0))) // the loop keeps one while it waits
	if err := serveParent(); err != nil {
		fmt.Fprintln(os.Stderr, serverName+":", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serveParent obeys the socket on standard input until the parent closes it or dies.
func serveParent() error {
	if err := unix.SetNonblock(unix.Stdin, false); err != nil {
		return fmt.Errorf("control socket: %w", err)
	}
	c := &control{}
	service := rpc.NewServer()
	if err := service.RegisterName("Control", c); err != nil {
		return fmt.Errorf("control socket: %w", err)
	}
	// A dying parent sends SIGTERM once for each thread that inherits this process.
	finished := make(chan os.Signal, 1)
	signal.Notify(finished, unix.SIGTERM)
	go func() {
		service.ServeConn(os.Stdin)
		finished <- unix.SIGHUP
	}()
	<-finished
	if s := c.server.Load(); s != nil {
		return s.stop()
	}
	return nil
}

// control is the server's side of the methods of FS.
type control struct{ server atomic.Pointer[server] }

func (c *control) Mount(opts Options, _ *struct{}) error {
	s, err := startServer(opts)
	c.server.Store(s)
	return err
}

func (c *control) Set(faults Faults, _ *struct{}) error {
	return c.change(func(s *server) { s.files.faults = faults })
}

func (c *control) Hang(struct{}, *struct{}) error {
	return c.change(func(s *server) { s.hung = true })
}

func (c *control) HoldAfter(n int, _ *struct{}) error {
	if n < 0 {
		return errors.New("the number of changes is negative")
	}
	return c.change(func(s *server) { s.gated, s.changesLeft = true, n })
}

func (c *control) Resume(struct{}, *struct{}) error {
	return c.change((*server).resume)
}

func (c *control) ResetStats(struct{}, *struct{}) error {
	return c.change(func(s *server) { s.stats = Stats{Calls: map[Op]int{}} })
}

func (c *control) Stats(_ struct{}, stats *Stats) error {
	s := c.server.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	*stats = Stats{Calls: maps.Clone(s.stats.Calls), MaxInFlight: s.stats.MaxInFlight, Held: len(s.held)}
	return nil
}

func (c *control) change(apply func(*server)) error {
	s := c.server.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	apply(s)
	return s.wake()
}
