package explain

import (
	"context"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// surveySize is as many entries as the agent checks when a pod starts.
const surveySize = 10_000

// severity orders what a survey finds: a greater one is the likelier reason why someone asks.
type severity int

const (
	privateEntry severity = iota + 1
	teammatesEntry
	rootsEntry
	notOwned
)

// surveyor reads a tree breadth first, with the caller's own rights.
type surveyor struct {
	Survey
	Tracer
	caller Subject
	wanted perms.Mode
	queue  []string
	// usable says that some entry does not deny the caller.
	usable bool

	worst   severity
	path    string
	program Program
}

// FollowWorst is Follow for the entry of a directory that is most likely to trouble the caller, or else for that directory.
func (tr Tracer) FollowWorst(ctx context.Context, dir string, access Access) (Trace, error) {
	top, err := tr.Follow(ctx, dir)
	if err != nil || top.End != Reached {
		return top, err
	}
	s := surveyor{Tracer: tr, caller: top.Observer, wanted: access.bits(), queue: []string{dir}, path: dir}
	if top.Mount.ReadOnly {
		s.wanted &^= write
	}
	for len(s.queue) > 0 && s.Read < surveySize {
		if err := ctx.Err(); err != nil {
			return top, err
		}
		next := s.queue[0]
		s.queue = s.queue[1:]
		s.list(next)
	}
	s.Complete = s.Read < surveySize

	topDenies := (s.wanted|search)&^top.Steps[len(top.Steps)-1].Granted != 0
	onlyPrivateDeny := s.worst == privateEntry && s.usable // Others' private files are no fault.
	if topDenies && s.path != dir || onlyPrivateDeny {
		s.path, s.program = dir, ""
	}
	trace, err := tr.Follow(ctx, s.path)
	trace.OwnerFor, trace.Survey = s.program, &s.Survey
	return trace, err
}

// list examines a directory's entries. It ignores errors: a directory that cannot be listed
// has been counted as a denial already, or has vanished.
func (s *surveyor) list(dir string) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	entries, _ := file.ReadDir(surveySize - s.Read)
	for _, entry := range entries {
		s.Read++
		if program := map[string]Program{".git": Git, "PG_VERSION": PostgreSQL}[entry.Name()]; program != "" {
			if info, err := file.Stat(); err == nil && ownerOf(info) != *s.caller.UID {
				s.note(notOwned, dir, program)
			}
		}
		holdsData := entry.IsDir() || entry.Type().IsRegular()
		if info, err := entry.Info(); err == nil && holdsData && !slices.Contains(perms.DefaultExclude(), entry.Name()) {
			s.examine(path.Join(dir, entry.Name()), info)
		}
	}
}

func (s *surveyor) examine(name string, info fs.FileInfo) {
	needed := s.wanted & perms.Mode(info.Mode().Perm()>>6) // Nobody is meant to write to 0444.
	if info.IsDir() {
		needed |= search
		s.queue = append(s.queue, name)
	}
	err := unix.Access(name, uint32(needed))
	if err == nil || s.failedOnlyForReadOnly(err) && s.caller.has(needed, attrsOf(info)) {
		s.usable = true
		return
	}
	s.Denied++
	switch {
	case ownerOf(info) == 0:
		s.note(rootsEntry, name, "")
	case info.Mode().Perm()&0o077 != 0:
		s.note(teammatesEntry, name, "")
	default:
		s.note(privateEntry, name, "")
	}
}

func (s *surveyor) note(found severity, name string, program Program) {
	if found > s.worst {
		s.worst, s.path, s.program = found, name, program
	}
}

func ownerOf(info fs.FileInfo) uint32 { return attrsOf(info).UID }

func attrsOf(info fs.FileInfo) perms.Attrs {
	stat := info.Sys().(*syscall.Stat_t)
	return perms.Attrs{UID: stat.Uid, GID: stat.Gid, Mode: perms.Mode(info.Mode().Perm())}
}
