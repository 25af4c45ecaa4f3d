package perms

import "io/fs"

// Entry is all that the rules need to know of an entry below the top.
type Entry struct {
	Name string
	Attrs
	// Type is the type bits alone.
	Type  fs.FileMode
	Links uint32
	Traits
}

// Verdict is what a pass would make of an entry.
type Verdict struct {
	// Want is the entry's own Attrs if they would stay.
	Want Attrs
	// Withheld is why it would not get all that the target gives, or 0. If Want
	// differs all the same, it would get the owner alone, or all but the owner.
	Withheld Cause
}

// Predict returns a verdict for each entry of a path, which starts just below the
// top. It makes no call. What is in a directory that is left has that one's cause.
func (t Target) Predict(top Top, entries []Entry) []Verdict {
	r, excluded := t.rules(), t.exclusions()
	r.fitTo(top)
	verdicts := make([]Verdict, len(entries))
	d := decision{limits: r.limits}
	for i, e := range entries {
		switch {
		case d.left:
		case excluded.match(e.Name, i == 0):
			d = decision{withheld: CauseExcluded, left: true}
		default:
			s := subject{name: e.Name, inode: inode{e.Attrs, e.Type, e.Links}, Traits: e.Traits, known: allLookups, limits: d.limits}
			d, _ = r.decide(&s, r.target.ACL)
		}
		verdicts[i] = Verdict{Want: d.want, Withheld: d.withheld}
		if d.left {
			verdicts[i].Want = e.Attrs
		}
	}
	return verdicts
}
