package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/rwx-fsgroup/rwx-fsgroup/internal/text"
	"github.com/rwx-fsgroup/rwx-fsgroup/pkg/perms"
)

// This file has the remedies that are offered without being tried out.

// byHand returns a chmod, chgrp or chown. It need not be tried: it gives the class that the pod falls in just the bits that it needs.
func (s remedySearch) byHand() Remedy {
	d := s.denial
	e, user, group := d.first(), s.runAsUser(), s.groupToPin(d.Top)
	bits := letters(e.Needs)
	if len(d.Entries) == 0 { // A top is of little use unless it can be listed.
		bits = letters(e.Needs | read)
	}
	var programs []string
	switch {
	case d.Ownership && user == nil:
		return Remedy{Kind: ByHand, For: Tenant, Action: "Set one securityContext.runAsUser for the pod, and ask again"}
	case d.Ownership:
		programs = []string{fmt.Sprint("chown -R ", *user)}
		e.UID = 0 // Only root may run it.
	case user != nil && *user == e.UID:
		programs = []string{"chmod u+" + bits}
	case e.ExtendedACL && group != nil:
		programs = []string{fmt.Sprintf("setfacl -m g:%d:%s", *group, bits)}
	case s.inGroup(e.GID):
		programs = []string{"chmod g+" + bits}
	case group != nil:
		programs = []string{fmt.Sprint("chgrp ", *group), "chmod g+" + bits}
	default:
		programs = []string{"chmod go+" + bits}
	}
	remedy := Remedy{Kind: ByHand, For: FileOwner, ID: e.UID, Command: onPath(cmp.Or(e.Path, "."), programs...)}
	remedy.Action = fmt.Sprintf("As user %d, change it from a pod that mounts it writable, or on the server", e.UID)
	if e.UID == 0 && (e.Export.Squashes() || d.Top.Export.Squashes()) {
		remedy.Action = "As root, change it on the server"
	}
	if !path.IsAbs(e.Path) {
		remedy.Action += ", in the top directory"
	}
	if len(d.Entries) > 1 {
		remedy.Effect = "Do the same for the others."
	}
	return remedy
}

// onPath runs programs on a path. It leaves out a name that is not safe to paste.
func onPath(name string, programs ...string) string {
	if strings.HasPrefix(name, "-") {
		name = "./" + name
	}
	word, safe := ShellWord(name)
	if !safe {
		word = "PATH"
	}
	return strings.Join(programs, " "+word+" && ") + " " + word
}

// letters spells the bits of one class as chmod takes them.
func letters(bits perms.Mode) (spelt string) {
	for i, bit := range []perms.Mode{read, write, search} {
		if bits&bit != 0 {
			spelt += "rwx"[i : i+1]
		}
	}
	return spelt
}

// ownSubPath offers a writer that can enter the top a directory there that it can write to already. That opens nothing.
func (r Request) ownSubPath(c Checked) []Remedy {
	entersTop := Denial{Top: c.Top, TopNeeds: search}
	if r.ReadOnly() || !r.isLetIn(entersTop) {
		return nil
	}
	for _, f := range c.Findings.Entries {
		own := entersTop
		own.Ownership, own.Entries = true, []Entry{{Attrs: f.Attrs, Needs: allAccess}}
		if f.Type.IsDir() && !strings.Contains(f.Path, "/") && r.isLetIn(own) {
			subPath := path.Join(r.SubPath, f.Path)
			return []Remedy{{
				Kind: SubPath, For: Tenant, Path: subPath, Effect: "This opens nothing.",
				Action: fmt.Sprintf("If the pod writes only in %s, mount that as a subPath, and the rest readOnly", text.Quote(subPath)),
			}}
		}
	}
	return nil
}

// exclusion lets no pod in. It ends the Warning about entries that are meant to be closed.
func (r Request) exclusion(entries []Entry) []Remedy {
	const maxNames = 5
	on, key := r.place(annotation{name: AnnotationExclude})
	annotations := r.Volume.Annotations
	if on.kind == claimKind {
		annotations = r.Claim.Annotations
	}
	var names []string
	for _, e := range entries {
		name := path.Base(e.Path)
		isLiteral := !strings.ContainsAny(name, `,*?[ `)
		if isLiteral && len(names) < maxNames && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	value := strings.Trim(annotations[key]+","+strings.Join(names, ","), ",")
	word, safe := ShellWord(value)
	if _, err := parseExclude(value); names == nil || !safe || err != nil {
		word = "NAMES"
	}
	c := candidate{kind: Exclude, action: "if that is meant to be closed, exclude it", annotations: []annotation{{AnnotationExclude, word}}}
	c.effect = "Every entry of that name, at any depth, is then neither checked nor fixed."
	return []Remedy{r.remedyOf(c, extraSteps{})}
}
