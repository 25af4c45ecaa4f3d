//go:build linux

package kubeletdir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/mounts"
	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

func succeed(b *testing.B, errs ...error) {
	b.Helper()
	if err := errors.Join(errs...); err != nil {
		b.Fatal(err)
	}
}

// mountPods gives each pod a token and a CSI volume, and every fourth a subPath.
func mountPods(b *testing.B, pods int) string {
	testenv.NeedRoot(b)
	dir, err := Resolve(b.TempDir())
	succeed(b, err, unix.Mount("tmpfs", dir, "tmpfs", 0, ""))
	b.Cleanup(func() { succeed(b, unix.Unmount(dir, unix.MNT_DETACH)) })
	for i := range pods {
		uid := fmt.Sprintf("%08d-5b1c-4e0a-9d57-3f2a6c1e8b40", i)
		token := filepath.Join(dir, uid, "volumes/kubernetes.io~projected/kube-api-access-x7k2p")
		volume := filepath.Join(dir, uid, "volumes/kubernetes.io~csi/pvc-"+uid, "mount")
		for _, point := range []string{token, volume} {
			succeed(b, os.MkdirAll(point, 0o700), unix.Mount("tmpfs", point, "tmpfs", 0, "size=1m"))
		}
		if subPath := filepath.Join(dir, uid, "volume-subpaths/pvc-"+uid, "app/0"); i%4 == 0 {
			succeed(b, os.MkdirAll(subPath, 0o700), unix.Mount(volume, subPath, "", unix.MS_BIND, ""))
		}
	}
	return dir
}

// Each round of a read follows a real change of the table. "kernel" is the
// floor: that change, and the kernel's printing of the text.
func BenchmarkMountChange(b *testing.B) {
	for _, pods := range []int{110, 1100} {
		b.Run(fmt.Sprint(pods, "pods"), func(b *testing.B) {
			dir := mountPods(b, pods)
			afterChange := func(name string, read func() error) {
				b.Run(name, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						succeed(b, toggleReadOnly(dir), read())
					}
				})
			}
			buffer := make([]byte, 1<<16)
			afterChange("kernel", func() error { return drain("/proc/self/mountinfo", buffer) })
			var reader mounts.Reader
			afterChange("Read", func() error { _, err := reader.Read(); return err })

			table, err := reader.Read()
			succeed(b, err)
			b.Run("Scan", func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if found, want := len(Scan(dir, table)), pods+(pods+3)/4; found != want {
						b.Fatalf("found %d mounts, want %d", found, want)
					}
				}
			})
		})
	}
}

func toggleReadOnly(point string) error {
	var now unix.Statfs_t
	if err := unix.Statfs(point, &now); err != nil {
		return err
	}
	return unix.Mount("", point, "", unix.MS_REMOUNT|unix.MS_BIND|uintptr(^now.Flags&unix.MS_RDONLY), "")
}

func drain(path string, buffer []byte) error {
	fd, err := unix.Open(path, unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for {
		if n, err := unix.Read(fd, buffer); n <= 0 {
			return err
		}
	}
}
