//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// cephServers starts the test bed's CephFS alone, as the first process of a PID
// namespace, so that all its daemons end with it.
const cephServers = `. "$1/lib.sh"; state=$2 gateway=127.0.0.1; . "$1/ceph.sh"
	mount -t proc proc /proc; ip link set lo up
	cd "$state"; mkdir log; start_ceph; touch ready; wait`

func (b *bench) mountCephFS(ctx context.Context, s *storage, trees []tree) error {
	for _, program := range []string{"ceph-mon", "ceph-osd", "ceph-mds", "ceph-fuse", "ceph", "ip"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("install ceph-mon, ceph-osd, ceph-mds, ceph-fuse, ceph-common and iproute2: %w", err)
		}
	}
	state := s.dir + "-servers"
	if err := os.Mkdir(state, 0o700); err != nil {
		return fmt.Errorf("starting CephFS: %w", err)
	}
	started := func() bool { return unix.Access(filepath.Join(state, "ready"), unix.F_OK) == nil }
	servers := &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS}
	if err := s.daemon(ctx, servers, started, "bash", "-ec", cephServers, "bash", b.testbed, state); err != nil {
		return fmt.Errorf("starting CephFS: %w", err)
	}
	mount := func(dir string) error {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return fmt.Errorf("mounting CephFS: %w", err)
		}
		mounted := func() bool {
			var st unix.Statfs_t
			return unix.Statfs(dir, &st) == nil && st.Type == unix.FUSE_SUPER_MAGIC
		}
		s.cleanups = append(s.cleanups, func() error {
			_ = unmount(dir) // fails if it never was mounted, or no longer is
			return nil
		})
		return s.daemon(ctx, &syscall.SysProcAttr{}, mounted, "ceph-fuse", "-f", "-c", filepath.Join(state, "ceph", "ceph.conf"), dir)
	}
	// The client that creates a file may change it without asking the server, which
	// no node that mounts an existing volume can. So that client leaves first.
	creator := s.dir + "-creator"
	if err := mount(creator); err != nil {
		return err
	}
	if err := errors.Join(createAll(ctx, creator, trees), unmount(creator)); err != nil {
		return err
	}
	s.neighbour = s.dir + "-neighbour"
	return errors.Join(mount(s.dir), mount(s.neighbour))
}

// daemon starts a program that lives as long as the storage, and waits until it is ready.
func (s *storage) daemon(ctx context.Context, attr *syscall.SysProcAttr, ready func() bool, name string, args ...string) error {
	log, err := os.CreateTemp(filepath.Dir(s.dir), name+"-*.log")
	if err != nil {
		return fmt.Errorf("making a log: %w", err)
	}
	defer func() { _ = log.Close() }()
	// It must outlive ctx, to answer the calls that are still under way.
	life, kill := context.WithCancel(context.WithoutCancel(ctx))
	cmd := exec.CommandContext(life, name, args...)
	attr.Setpgid, attr.Pdeathsig = true, syscall.SIGKILL
	cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = attr, log, log
	ended := make(chan struct{})
	var result error
	go func() {
		result = cmd.Run()
		close(ended)
	}()
	s.cleanups = append(s.cleanups, func() error {
		kill()
		<-ended
		return nil
	})

	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for !ready() {
		select {
		case <-ended:
			output, _ := os.ReadFile(log.Name())
			return errors.Join(fmt.Errorf("%s ended before it was ready: %s", name, output), result)
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", name, ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
	return nil
}
