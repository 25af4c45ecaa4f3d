//go:build linux && nfs

package nfs

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/guest"
)

//go:embed server.sh
var serverScript string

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
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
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
	nodeagent := filepath.Join(dir, "nodeagent")
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s", "-o", nodeagent, "../../cmd/nodeagent")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building nodeagent: %w: %s", err, out)
	}
	return guest.Run(ctx, guest.Spec{
		Modules: []string{"nfsd", "nfsv3", "nfsv4"},
		Packages: []string{
			"nfs-kernel-server", "rpcbind", "libwrap0", "libnsl2", "libtirpc3",
			"libgssapi-krb5-2", "libkrb5-3", "libk5crypto3", "libkrb5support0", "libkeyutils1",
		},
		Programs: []string{"rpcbind", "exportfs", "rpc.mountd", "rpc.nfsd", nodeagent, self}, //nolint:misspell // the name of a program
		Script:   serverScript,
		Args: []string{
			filepath.Base(self), "-in-guest", "-test.v", "-test.timeout=12m",
			"-test.run=" + flag.Lookup("test.run").Value.String(),
		},
		Output: os.Stdout,
	})
}
