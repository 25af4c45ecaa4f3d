package explain

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// chain is the way from the scope's top down to an entry.
type chain struct {
	top      perms.Top
	entries  []perms.Entry
	paths    []string
	ownScope func(relative string) bool
}

// chain is empty for the top itself. Through links, the steps may include others than the entry's ancestors.
func (q Question) chain(d denial, a Agent) chain {
	c := chain{top: q.Mount.Top, ownScope: a.OwnScope}
	add := func(name, at string) {
		// What lies above the mount cannot be seen, and is taken to be right.
		entry := perms.Entry{Attrs: perms.Attrs{GID: a.Target.Group, Mode: 0o2770}, Type: fs.ModeDir}
		if i := slices.IndexFunc(q.Steps, func(step Step) bool { return step.Path == at }); i >= 0 {
			entry = q.Steps[i].Entry
		}
		entry.Name = name
		c.entries, c.paths = append(c.entries, entry), append(c.paths, at)
	}
	if a.Below != "" {
		c.top = perms.Top{}
		for _, name := range split(path.Dir(a.Below)) {
			add(name, "")
		}
		add(path.Base(a.Below), q.Mount.Point)
	}
	relative, _ := q.Mount.Relative(d.Path)
	at := q.Mount.Point
	for _, name := range split(relative) {
		at = path.Join(at, name)
		add(name, at)
	}
	return c
}

// split returns the names in a path.
func split(p string) []string {
	if p == "." {
		return nil
	}
	return strings.FieldsFunc(p, func(r rune) bool { return r == '/' })
}

// foresight is what a pass would make of a chain's last entry.
type foresight struct {
	perms.Verdict
	// left is the entry that Withheld is about: the last one, or a directory above it.
	left   perms.Entry
	leftAt string
}

func (c chain) foresee(target perms.Target) foresight {
	if len(c.entries) == 0 {
		return foresight{Verdict: perms.Verdict{Want: c.top.Attrs}} // An unfinished top is an Obstacle.
	}
	verdicts, last, relative := target.Foresee(c.top, c.entries), len(c.entries)-1, ""
	f := foresight{Verdict: verdicts[last]}
	for i, entry := range c.entries {
		if relative = path.Join(relative, entry.Name); entry.Type.IsDir() && c.ownScope != nil && c.ownScope(relative) {
			return foresight{perms.Verdict{Want: c.entries[last].Attrs, Withheld: perms.CauseOwnScope}, entry, c.paths[i]}
		}
		// A pass for an owner enters a private directory, and keeps the group of all that is in it. Any pass enters a squashed one.
		if cause := verdicts[i].Withheld; cause != 0 && (cause != perms.CauseSquashed || i == last) {
			return foresight{perms.Verdict{Want: f.Want, Withheld: cause}, entry, c.paths[i]}
		}
	}
	return f
}
