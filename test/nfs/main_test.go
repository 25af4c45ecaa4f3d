//go:build linux && nfs

package nfs

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// TestMain boots the guest, which runs this very binary.
func TestMain(m *testing.M) {
	inGuest := flag.Bool("in-guest", false, "set for the copy of the tests that runs in the guest")
	flag.Parse()
	if *inGuest {
		os.Exit(m.Run())
	}
	if err := runInGuest(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runInGuest() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, 25*time.Minute)
	defer cancel()
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding the test binary: %w", err)
	}
	dir, err := os.MkdirTemp("", "rwx-fsgroup-nfs-")
	if err != nil {
		return fmt.Errorf("making a work directory: %w", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	server, err := filepath.Abs("server.sh")
	if err != nil {
		return fmt.Errorf("finding the server's script: %w", err)
	}
	passOn := func(name string) string { return "-" + name + "=" + flag.Lookup(name).Value.String() }
	tests := filepath.Join(dir, "nfs.test")
	for _, command := range [][]string{
		{"cp", self, tests},
		{"go", "build", "-ldflags=-s", "-o", dir, "../../cmd/nodeagent"},
		{"../guest/boot.sh", dir, server, tests, "-in-guest", "-test.v", "-test.timeout=22m", passOn("test.run"), passOn("test.bench")},
	} {
		cmd := exec.CommandContext(ctx, command[0], command[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", command[0], err)
		}
	}
	return nil
}
