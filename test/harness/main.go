//go:build linux

// Package harness runs tests against the real cluster of test/testbed.
//
// Main starts the cluster, installs the agent from the manifest that ships, and
// runs the tests on the control plane. There they reach the API server, every
// pod's address, every volume's files and every node's processes.
//
// A test that keeps to its own namespace calls t.Parallel. One that changes
// what others share (the agent, a daemon, a node) does not, and the harness
// restores what it changed.
package harness

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
)

const (
	// Set by the caller, stateVariable names a cluster that outlives the run.
	stateVariable    = "TESTBED"
	ownerVariable    = "TESTBED_OWNER"
	insideVariable   = "TESTBED_INSIDE"
	checkoutVariable = "TESTBED_CHECKOUT"

	// Tests mostly wait, so more of them than there are cores can run at once.
	parallelTests      = "6"
	parallelGuestTests = "2"
)

// Main is for TestMain, and returns its exit status.
func Main(m *testing.M) int { return runTests(m, parallelTests, "3") }

// MainWithGuest is Main on a cluster of node1 and the Guest.
func MainWithGuest(m *testing.M) int { return runTests(m, parallelGuestTests, "1", Guest) }

// Long leaves a test to "make test-all".
func Long(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("not in the short selection")
	}
}

// runTests passes nodes to "testbed up".
func runTests(m *testing.M, parallel string, nodes ...string) int {
	err := flag.Set("test.parallel", parallel)
	flag.Parse()
	switch {
	case err != nil:
	case os.Geteuid() != 0 || flag.Lookup("test.list").Value.String() != "":
		return m.Run() // New skips each test.
	case os.Getenv(insideVariable) == "":
		err = runInCluster(nodes)
	default:
		if err = installAtStart(); err == nil {
			return m.Run()
		}
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(exit.ExitCode(), 1) // It has said why.
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		return 1
	}
	return 0
}

func installAtStart() error {
	bed, err := connect()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), bed.patience())
	defer cancel()
	return bed.install(ctx, Install{})
}

// runInCluster runs this test binary again, on the control plane.
func runInCluster(nodes []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	checkout, err := findCheckout()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	env := append(os.Environ(), checkoutVariable+"="+checkout)
	script := func(ctx context.Context, name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(ctx, filepath.Join(checkout, "test", "testbed", name), args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = env, os.Stdout, os.Stderr
		return cmd
	}

	where := script(ctx, "testbed", "dir")
	where.Stdout = nil
	line, err := where.Output()
	if err != nil {
		return err
	}
	state := string(line[:len(line)-1])
	image := state + ".image.tar"
	if os.Getenv(stateVariable) == "" {
		// The owner's end takes the cluster down even if it is killed.
		pid := strconv.Itoa(os.Getpid())
		env = append(env, stateVariable+"="+state+"-"+pid, ownerVariable+"="+pid)
		defer func() { err = errors.Join(err, script(context.WithoutCancel(ctx), "testbed", "down").Run()) }()
	}

	if err := script(ctx, "install.sh", "cluster").Run(); err != nil {
		return err
	}
	var steps errgroup.Group
	steps.Go(script(ctx, "image.sh", image).Run)
	steps.Go(script(ctx, "testbed", append([]string{"up"}, nodes...)...).Run)
	if err := steps.Wait(); err != nil {
		return err
	}
	if err := script(ctx, "testbed", "load", image).Run(); err != nil {
		return err
	}
	return script(ctx, "testbed", append([]string{"enter", controlPlane, self}, os.Args[1:]...)...).Run()
}

func findCheckout() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "testbed", "testbed")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(errors.New("the working directory is not inside the checkout"), err)
}
