// Package guest runs a shell script on Debian's kernel in QEMU, for tests that
// need another kernel than the machine's. It needs Debian's apt, but neither root
// nor KVM. The guest has no network and no disk, and nothing is installed:
// packages are unpacked under rwx-fsgroup in the user's cache directory.
package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// Spec says what the guest holds and does.
type Spec struct {
	// Modules are kernel modules to load, with those that they depend on.
	Modules []string
	// Packages are the Debian packages in which Programs and libraries are sought first.
	Packages []string
	// Programs go in /bin with their libraries. Each is a name in Packages, or an
	// absolute path on this machine. Busybox is always there.
	Programs []string
	// Script runs as root under "sh -e" with Args, once /proc, /sys, /dev and /tmp
	// are mounted and the loopback interface is up.
	Script string
	Args   []string
	// Output gets the guest's console.
	Output io.Writer
}

// ErrFailed means that the script ran to its end, with a status other than 0.
var ErrFailed = errors.New("the guest's script failed")

const qemu = "qemu-system-x86_64"

// Run boots the guest, and returns when its script has ended.
func Run(ctx context.Context, spec Spec) (err error) {
	if _, err := exec.LookPath(qemu); err != nil {
		return fmt.Errorf("install qemu-system-x86: %w", err)
	}
	work, err := os.MkdirTemp("", "rwx-fsgroup-guest-")
	if err != nil {
		return fmt.Errorf("making a work directory: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	initramfs, statusFile := filepath.Join(work, "initramfs"), filepath.Join(work, "status")
	kernel, err := buildImage(ctx, spec, initramfs)
	if err != nil {
		return err
	}

	cmd := exec.CommandContext(ctx, qemu, "-accel", "tcg", "-smp", "2", "-m", "1536", "-nic", "none",
		"-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio", "-serial", "file:"+statusFile,
		"-kernel", kernel, "-initrd", initramfs,
		"-append", "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off no_timer_check cryptomgr.notests")
	cmd.Stdout, cmd.Stderr = spec.Output, spec.Output
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%s: %w", qemu, errors.Join(err, ctx.Err()))
	}
	written, _ := os.ReadFile(statusFile)
	switch status, err := strconv.Atoi(strings.TrimSpace(string(written))); {
	case err != nil:
		return errors.New("the guest stopped before its script ended; see its console")
	case status != 0:
		return fmt.Errorf("%w with status %d", ErrFailed, status)
	}
	return nil
}

// initScript is the guest's first process. The second serial port carries the exit status.
func initScript(modules, args []string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		quoted[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	return `#!/bin/busybox sh
set -e
/bin/busybox mkdir -p /proc /sys /dev /tmp /etc /run /var
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
export PATH=/bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t tmpfs tmpfs /tmp
stty -onlcr
ip link set lo up
for module in ` + strings.Join(modules, " ") + `; do insmod "/modules/$module.ko"; done
set +e
sh -e /script ` + strings.Join(quoted, " ") + `
echo $? >/dev/ttyS1
stty onlcr # waits for the console to drain
poweroff -f
`
}
