package main

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"testing"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/explain"
)

func TestADeniedStateDirectoryNamesSELinux(t *testing.T) {
	const confined = "system_u:system_r:container_t:s0:c1,c2"
	for _, c := range []struct {
		cause error
		own   explain.Context
		named bool
	}{{syscall.EACCES, confined, true}, {syscall.EACCES, "", false}, {syscall.EROFS, confined, false}} {
		err := namingSELinux(&fs.PathError{Op: "open", Path: "/var/lib/rwx-fsgroup/journals", Err: c.cause}, c.own)
		named := strings.Contains(err.Error(), "SELinux may deny it to "+confined) && strings.Contains(err.Error(), "seLinuxOptions.type")
		if named != c.named || !errors.Is(err, c.cause) {
			t.Errorf("%v as %q: got %v", c.cause, c.own, err)
		}
	}
}
