package explain

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// chain is the entries from the scope's top down to a denied one. It has none for the top itself.
type chain struct {
	top      perms.Top
	entries  []perms.Entry
	paths    []string
	ownScope func(relative string) bool
}

// chain picks a denied step's ancestors. Where the path leads through links, the trace has other steps too.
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

// prediction is what a pass would make of a chain's last entry.
type prediction struct {
	perms.Verdict
	// left is the entry that Withheld is about: the last one, or a directory above it.
	left   perms.Entry
	leftAt string
}

func (c chain) predict(target perms.Target) prediction {
	if len(c.entries) == 0 {
		return prediction{Verdict: perms.Verdict{Want: c.top.Attrs}} // An unfinished top is an Obstacle.
	}
	verdicts := target.Predict(c.top, c.entries)
	last := len(c.entries) - 1
	var relative string
	for i, entry := range c.entries {
		relative = path.Join(relative, entry.Name)
		if entry.Type.IsDir() && c.ownScope != nil && c.ownScope(relative) {
			return prediction{perms.Verdict{Want: c.entries[last].Attrs, Withheld: perms.CauseOwnScope}, entry, c.paths[i]}
		}
		// Any pass enters a squashed directory. One for an owner enters a private one too, so Want is still the last entry's.
		if cause := verdicts[i].Withheld; cause != 0 && (cause != perms.CauseSquashed || i == last) {
			return prediction{perms.Verdict{Want: verdicts[last].Want, Withheld: cause}, entry, c.paths[i]}
		}
	}
	return prediction{Verdict: verdicts[last]}
}
