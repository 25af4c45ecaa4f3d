package explain

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// maxLinks is the kernel's limit for one path.
const maxLinks = 40

// Tracer gathers the facts of a Trace.
type Tracer struct {
	// AsIfWritable is for a read-only mount that stands in for a writable one.
	AsIfWritable bool
}

// Follow resolves a path name by name as the kernel does, as far as the caller
// may. It changes nothing, and reads no file's contents.
func (tr Tracer) Follow(ctx context.Context, name string) (trace Trace, err error) {
	if !path.IsAbs(name) {
		dir, err := unix.Getwd()
		if err != nil {
			return trace, fmt.Errorf("finding the working directory: %w", err)
		}
		name = strings.TrimSuffix(dir, "/") + "/" + name // Not path.Join: ".." is resolved after links.
	}
	trace.Path, trace.Context, trace.UserNamespace = name, OwnContext(), inUserNamespace()
	trace.Observer, err = caller()
	if err != nil {
		return trace, err
	}
	if err := tr.follow(ctx, &trace); err != nil {
		return trace, err
	}
	last := trace.Steps[len(trace.Steps)-1].Path
	trace.Mount, err = mountOf(last)
	if err != nil {
		return trace, err
	}
	trace.Mount.ReadOnly = trace.Mount.ReadOnly && !tr.AsIfWritable
	if topIsHidden := trace.End == Hidden && last == trace.Mount.Point; !topIsHidden {
		trace.Mount.Top, err = lookAt(ctx, trace.Mount.Point)
		trace.assumeSquash()
	}
	return trace, err
}

func (tr Tracer) follow(ctx context.Context, t *Trace) error {
	at, rest := "/", split(t.Path)
	for links := 0; ; {
		if len(t.Steps) == 0 || t.Steps[len(t.Steps)-1].Path != at {
			step, err := tr.examine(ctx, at, t.Observer)
			t.Steps = append(t.Steps, step)
			// No mode forbids a stat once the name has been looked up, so only SELinux can have denied it.
			if t.Context != "" && errors.Is(err, fs.ErrPermission) {
				t.End = Hidden
				return nil
			} else if err != nil {
				return err
			}
		}
		if len(rest) == 0 {
			t.End = Reached
			return nil
		}
		// Looked up as it is, since even "." and ".." take the right to search.
		next := strings.TrimSuffix(at, "/") + "/" + rest[0]
		switch target, err := os.Readlink(next); {
		case errors.Is(err, unix.EINVAL): // It is no link.
			at, rest = path.Clean(next), rest[1:]
		case errors.Is(err, fs.ErrPermission):
			t.End = Blocked
			return nil
		case errors.Is(err, fs.ErrNotExist):
			t.End = Missing
			return nil
		case errors.Is(err, unix.ENOTDIR):
			return fmt.Errorf("%s is not a directory", text.Quote(at))
		case err != nil:
			return err
		case links == maxLinks:
			return fmt.Errorf("%s: %w", text.Quote(t.Path), unix.ELOOP)
		default:
			links++
			if path.IsAbs(target) {
				at = "/"
			}
			rest = append(split(target), rest[1:]...)
		}
	}
}

func (tr Tracer) examine(ctx context.Context, name string, observer Subject) (Step, error) {
	step := Step{Path: name}
	tree, err := perms.Open(ctx, name)
	if err != nil {
		return step, err
	}
	defer func() { _ = tree.Close() }()
	step.Entry, err = tree.Entry(ctx)
	if err != nil {
		return step, fmt.Errorf("reading %s: %w", text.Quote(name), err)
	}
	var stat unix.Stat_t
	if err := unix.Stat(name, &stat); err != nil {
		return step, fmt.Errorf("reading %s: %w", text.Quote(name), err)
	}
	step.Changed, step.Label = time.Unix(stat.Ctim.Unix()), labelOf(name)
	for _, bit := range []perms.Mode{read, write, search} {
		switch err := unix.Access(name, uint32(bit)); {
		case err == nil:
			step.Granted |= bit
		case tr.failedOnlyForReadOnly(err) && (step.ExtendedACL || observer.has(bit, step.Attrs)):
			step.Granted |= bit
		case errors.Is(err, unix.EPERM):
			step.Immutable = true
		}
	}
	return step, nil
}

// failedOnlyForReadOnly reports whether access(2) gave EROFS on a mount that stands in for a writable one.
// A read-only bind mount gives that only once all else allows the write. A file system that is itself
// read-only, as NFS can be, gives it at once, so the caller must still look at the mode.
func (tr Tracer) failedOnlyForReadOnly(err error) bool {
	return tr.AsIfWritable && errors.Is(err, unix.EROFS)
}

func mountOf(name string) (mount Mount, err error) {
	mounts, err := mountinfo.GetMounts(mountinfo.ParentsFilter(name))
	if err != nil {
		return mount, fmt.Errorf("reading the mount table: %w", err)
	}
	mount.Point = "/" // Which the table lacks in a chroot.
	for _, m := range mounts {
		if _, holds := Relative(name, m.Mountpoint); holds && len(m.Mountpoint) >= len(mount.Point) {
			mount = Mount{Point: m.Mountpoint, Type: m.FSType, ReadOnly: slices.Contains(strings.Split(m.Options+","+m.VFSOptions, ","), "ro")}
		}
	}
	return mount, nil
}

func lookAt(ctx context.Context, mountPoint string) (perms.Top, error) {
	tree, err := perms.Open(ctx, mountPoint)
	if err != nil {
		return perms.Top{}, err
	}
	defer func() { _ = tree.Close() }()
	// Look gathers the facts that the annotation owner depends on only if the target has an owner. Any will do.
	return tree.Look(ctx, perms.Target{Exclude: perms.DefaultExclude(), Owner: &perms.Owner{UID: 1}})
}

func inUserNamespace() bool {
	mapping, err := os.ReadFile("/proc/self/uid_map")
	return err == nil && !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}

func caller() (Subject, error) {
	subject := Subject{Identity: perms.Identity{UID: new(uint32(os.Getuid())), GID: uint32(os.Getgid())}}
	groups, err := os.Getgroups()
	if err != nil {
		return subject, fmt.Errorf("reading the caller's groups: %w", err)
	}
	for _, group := range groups {
		subject.Groups = append(subject.Groups, uint32(group))
	}
	var capabilities [2]unix.CapUserData
	switch err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]); {
	case errors.Is(err, unix.EACCES): // Debian's SELinux policy forbids a container to ask.
		subject.IgnoresModes = subject.isRoot()
	case err != nil:
		return subject, fmt.Errorf("reading the caller's capabilities: %w", err)
	default:
		subject.IgnoresModes = capabilities[0].Effective&(1<<unix.CAP_DAC_OVERRIDE) != 0
	}
	return subject, nil
}
