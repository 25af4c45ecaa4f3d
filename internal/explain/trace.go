// Package explain tells why a process is denied a path. A Trace gathers the facts
// where the volume is mounted, with no privilege, and Explain judges them anywhere.
package explain

import (
	"fmt"
	"strings"
	"time"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// Trace is what a process found on its way down a path.
type Trace struct {
	Path     string
	Observer Subject
	// Context is the observer's, and UserNamespace says that it runs in one.
	Context       Context `json:",omitempty"`
	UserNamespace bool    `json:",omitempty"`
	// Steps are the directories that were searched, in order, and the last entry that was reached.
	Steps []Step
	End   End
	// Mount holds the last step.
	Mount Mount
	// OwnerFor names a program that refuses the path unless its user owns it, if one is known to use it.
	OwnerFor Program `json:",omitempty"`
	// Survey is set if the path was not asked for, but chosen among the entries of a mount.
	Survey *Survey `json:",omitempty"`
}

// Program is one that demands to own its directory.
type Program string

// The programs whose directories can be told by a name in them.
const (
	PostgreSQL Program = "PostgreSQL"
	Git        Program = "git"
)

// Survey counts the entries that were read, and those of them that deny the observer.
type Survey struct {
	Read, Denied int
	Complete     bool
}

func (s Survey) String() string {
	all := "all"
	if !s.Complete {
		all = "the first"
	}
	return fmt.Sprintf("Of %s %d entries that the mount shows it, %d deny it. To ask about one, give its PATH.", all, s.Read, s.Denied)
}

// End says where a trace ended.
type End string

const (
	// Reached means that the last step is the path itself.
	Reached End = "Reached"
	// Missing means that the last step is a directory which lacks the next name.
	Missing End = "Missing"
	// Blocked means that the last step is a directory which the observer may not search.
	Blocked End = "Blocked"
	// Hidden means that the last step has only a path, since SELinux does not let the observer read its attributes.
	Hidden End = "Hidden"
)

// Step is one entry. Its path is absolute, and leads through no link.
type Step struct {
	Path string
	perms.Entry
	// Granted is the access that the kernel, or the server behind it, grants the observer.
	Granted   perms.Mode
	Immutable bool
	Changed   time.Time
	Label     Context `json:",omitempty"`
}

// Mount is a mount as a container sees it.
type Mount struct {
	Point, Type string
	ReadOnly    bool
	Top         perms.Top
}

// Relative returns the part of a path below the mount point, and whether it lies there at all.
func (m Mount) Relative(path string) (string, bool) { return Relative(path, m.Point) }

// Relative returns the part of a clean path below a directory, which is empty for that directory itself.
func Relative(path, dir string) (string, bool) {
	if path == dir {
		return "", true
	}
	return strings.CutPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}
