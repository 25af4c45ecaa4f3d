package fd

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/test/testenv"
)

func TestAnIdentityThatDoesNotTakeIsAnError(t *testing.T) {
	testenv.NeedRoot(t)
	for name, capability := range map[string]uint32{"SETUID": unix.CAP_SETUID, "SETGID": unix.CAP_SETGID} {
		var dropErr, err error
		onDisposableThread(func() {
			header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
			dropErr = unix.Capget(&header, &sets[0])
			sets[0].Effective &^= 1 << capability
			dropErr = errors.Join(dropErr, unix.Capset(&header, &sets[0]))
			err = Credentials{UID: 1000, GID: 100}.assume()
		})
		if dropErr != nil || err == nil {
			t.Errorf("without %s (%v), it gives %v", name, dropErr, err)
		}
	}
}

func TestADisposableThreadIsNeverTheMainOne(t *testing.T) {
	for range 500 {
		var tid int
		onDisposableThread(func() { tid = unix.Gettid() })
		if tid == unix.Getpid() {
			t.Fatal("it is the main thread")
		}
	}
}
