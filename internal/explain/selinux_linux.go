package explain

import (
	"os"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"
)

// OwnContext returns the caller's. It does not tell whether SELinux enforces, which a container cannot see.
func OwnContext() Context {
	current, _ := os.ReadFile("/proc/self/attr/current") // That fails without any security module.
	return parseContext(current)
}

// labelOf is empty if the label cannot be read.
func labelOf(name string) Context {
	value := make([]byte, 4096)
	size, err := unix.Getxattr(name, "security.selinux", value)
	if err != nil {
		return ""
	}
	return parseContext(value[:size])
}

// parseContext leaves out what other modules show, such as AppArmor's "cri-containerd.apparmor.d (enforce)".
func parseContext(raw []byte) Context {
	context := strings.TrimRight(string(raw), "\x00\n")
	if isContext, _ := regexp.MatchString(`^[\w.-]+(:[\w.,-]+){2,}$`, context); !isContext {
		return ""
	}
	return Context(context)
}
