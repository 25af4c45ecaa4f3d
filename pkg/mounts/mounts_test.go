//go:build linux

package mounts

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

const sample = `20 20 8:1 / / rw - ext4 /dev/sda1 rw
21 20 8:1 /var/lib/kubelet/pods /pods rw master:1 - ext4 /dev/sda1 rw
23 22 0:41 /upper /pods/a rw - ceph mon:/ rw
22 21 0:40 /lower /pods/a rw - ceph mon:/ rw
24 21 0:42 /my\040notes /pods/b\012c ro,relatime - nfs4 server:/x rw
25 21 8:2 / /pods/broken rw - ext4 /dev/sda2 ro,errors=remount-ro
`

func TestParse(t *testing.T) {
	table := parse([]byte(sample))
	for _, want := range []Mount{
		{ID: 20, Device: unix.Mkdev(8, 1), Point: "/", Root: "/", Source: "/dev/sda1", FSType: "ext4"},
		{ID: 21, Device: unix.Mkdev(8, 1), Point: "/pods", Root: "/var/lib/kubelet/pods", Source: "/dev/sda1", FSType: "ext4", Receives: true},
		{ID: 23, Device: unix.Mkdev(0, 41), Point: "/pods/a", Root: "/upper", Source: "mon:/", FSType: "ceph"},
		{ID: 24, Device: unix.Mkdev(0, 42), Point: "/pods/b\nc", Root: "/my notes", Source: "server:/x", FSType: "nfs4", ReadOnly: true},
		{ID: 25, Device: unix.Mkdev(8, 2), Point: "/pods/broken", Root: "/", Source: "/dev/sda2", FSType: "ext4", ReadOnly: true},
	} {
		if got := table.Mounts[want.Point]; got != want {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
	for path, want := range map[string]int{"/": 20, "/podsx": 20, "/pods": 21, "/pods/new/dir": 21, "/pods/a/x": 23} {
		if got, _ := table.Holding(path); got.ID != want {
			t.Errorf("mount %d holds %s, want %d", got.ID, path, want)
		}
	}
}

func TestAnOddLineCostsOnlyItsOwnMount(t *testing.T) {
	long := "26 21 0:43 /" + strings.Repeat("deep/", 20_000) + " /pods/long rw - ceph mon:/ rw\n"
	table := parse([]byte("nonsense\n" + long + sample))
	if table.Unreadable != 2 || len(table.Mounts) != 5 {
		t.Errorf("%d unreadable lines and %d mounts, want 2 and 5", table.Unreadable, len(table.Mounts))
	}
}

func TestReadsCanTearBeforeLinux58(t *testing.T) {
	for release, want := range map[string]bool{"4.18.0-553.el8_10.x86_64": true, "5.7.19": true, "": true, "5.8.0": false, "5.15.0-91-generic": false, "6.1": false} {
		if got := readsCanTear(release); got != want {
			t.Errorf("%q: got %t, want %t", release, got, want)
		}
	}
}

func TestWatchSignalsMountAndUnmount(t *testing.T) {
	testenv.NeedRoot(t)
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(t.Context())
	signals, ended := make(chan struct{}, 100), make(chan error)
	go func() { ended <- Watch(ctx, func() { signals <- struct{}{} }) }()
	<-signals

	awaitTable := func(mounted bool) {
		for range signals {
			table, err := new(Reader).Read()
			if err != nil {
				t.Fatal(err)
			}
			if _, found := table.Mounts[dir]; found == mounted {
				return
			}
		}
	}
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, ""); err != nil {
		t.Fatal(err)
	}
	awaitTable(true)
	if err := unix.Unmount(dir, 0); err != nil {
		t.Fatal(err)
	}
	awaitTable(false)

	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}
